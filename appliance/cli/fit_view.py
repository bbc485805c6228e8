"""Shows which quants fit a machine."""

from appliance.backends.fit import FitResult
from appliance.core.wording import size_text
from appliance.render.blocks import Table, Text, View


def fit_view(result: FitResult) -> View:
    machine, labels, rows = result.machine, [row.quant for row in result.quants], []
    for row in result.quants:
        name = row.quant if labels.count(row.quant) == 1 else row.file
        if row.false_label:
            name += f" (really {row.false_label.true_label})"
        fits = "yes" if row.fits else "partly" if row.device == "gpu+cpu" else "no"
        sizes = size_text(row.size_bytes), size_text(row.memory_bytes)
        rows.append((name, *sizes, fits, row.placement, row.slots))
    cut = " (it was trained for no more)" if result.context < result.asked_context else ""
    too_large = [row.size_bytes for row in result.quants if row.device is None]
    remedy = "What runs nowhere needs more than the free VRAM and RAM together."
    if any(size < machine.ram_bytes + machine.vram_bytes for size in too_large):
        remedy += " A shorter --context needs less."
    heading = Text(f"{result.model} at a context of {result.context:,}{cut}, with {machine}")
    false_labels = [Text(f"{row.file}: {row.false_label.sentence}") for row in result.quants if row.false_label]
    table = Table("", ["Quant", ">Size", ">Needs", "Fits", "Runs on", ">Slots"], rows, remedy if too_large else "")
    return View("", [*false_labels, heading, table])
