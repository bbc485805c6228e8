"""Which quants fit a machine."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group

from appliance.backends.llama.placement import Placer
from appliance.backends.machine import Survey
from appliance.core.runtime import Runtime
from appliance.core.wording import size_text
from appliance.gguf.shape import ContextParams
from appliance.render.tables import NOT_MEASURED, plain, table
from appliance.store.offers import Offer


def fit_result(model: str, offers: Sequence[Offer], survey: Survey, context: int) -> dict[str, Any]:
    asked, context = context, min(context, *(offer.shape.trained_context for offer in offers))
    rows = [_row(offer, survey, context) for offer in offers]
    return {
        "kind": "fit",
        "model": model,
        "context": context,
        "asked_context": asked,
        "machine": survey.machine,
        "quants": rows,
    }


def _row(offer: Offer, survey: Survey, context: int) -> dict[str, Any]:
    placer = Placer(offer.shape, Runtime(), survey.machine, survey.measure)
    placement = placer.single(context)
    offload = placement and placement.offload
    roomiest = offload and placer.most_slots(offload, context)
    return {
        "quant": offer.quant,
        "file": offer.file,
        "false_label": offer.false_label,
        "size_bytes": offer.size_bytes,
        "memory_bytes": offer.shape.bytes_in_one_memory(ContextParams(1, context, Runtime())),
        "fits": bool(placement and placement.fits),
        "device": offload and offload.device,
        "placement": offload and str(offload),
        "gpu_layers": offload and offload.gpu_layers,
        "n_cpu_moe": offload and offload.n_cpu_moe,
        "flags": offload and offload.flags(survey.machine),
        "vram_bytes": placement and sum(placement.usage.card_bytes.values()),
        "card_bytes": placement and {card.device: size for card, size in placement.usage.card_bytes.items()},
        "ram_bytes": placement and placement.usage.ram_bytes,
        "slots": placement and (roomiest or placement).params.slots,
    }


def fit_summary(result: dict[str, Any]) -> Group:
    quants = [row["quant"] for row in result["quants"]]
    rows = (
        (
            (row["quant"] if quants.count(row["quant"]) == 1 else row["file"])
            + (f" (really {row['false_label'].true_label})" if row["false_label"] else ""),
            *(size_text(row["size_bytes"]), size_text(row["memory_bytes"])),
            "yes" if row["fits"] else "partly" if row["device"] == "gpu+cpu" else "no",
            row["placement"] or NOT_MEASURED,
            row["slots"] or NOT_MEASURED,
        )
        for row in result["quants"]
    )
    machine, cut = result["machine"], " (it was trained for no more)" * (result["context"] < result["asked_context"])
    too_large = [row["size_bytes"] for row in result["quants"] if row["device"] is None]
    remedy = "What runs nowhere needs more than the free VRAM and RAM together."
    if any(size < machine.ram_bytes + sum(card.free_bytes for card in machine.cards) for size in too_large):
        remedy += " A shorter --context needs less."
    return Group(
        *(plain(f"{row['file']}: {row['false_label'].sentence}") for row in result["quants"] if row["false_label"]),
        plain(f"{result['model']} at a context of {result['context']:,}{cut}, with {result['machine']}"),
        "",
        table(["Quant", ">Size", ">Needs", "Fits", "Runs on", ">Slots"], rows),
        *([plain(remedy)] if too_large else []),
    )
