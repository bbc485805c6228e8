"""Words the results of the store's commands for the terminal."""

from typing import TYPE_CHECKING

from appliance.core.wording import counted, size_text
from appliance.gguf.contents import Contents
from appliance.store.describe import ModelList
from appliance.store.verify import Verification

if TYPE_CHECKING:
    from appliance.render.blocks import View

_STATUSES = {
    "missing": "there is no readable file at {path}",
    "unknown": "these bytes are not in {against}\n    SHA256 {sha256}",
    "mismatch": "other bytes than {against}\n    expected SHA256 {expected}\n    found    SHA256 {sha256}",
    **dict.fromkeys(("ok", "mislabelled"), "same bytes as {against}\n    SHA256 {sha256}"),
}
_MOST_TENSORS = 20
_VERDICTS = {
    "identical": "same bytes",
    "metadata": "the same weights, template and tokenizer, with other metadata",
    "template": "the same weights, but a changed chat template",
    "tokenizer": "the same weights, but a changed tokenizer",
    "tensors": "changed tensors",
}


def models_view(listed: ModelList) -> "View":
    from appliance.render.blocks import Table, Text, View
    from appliance.render.figures import NOT_MEASURED, size_figure

    if not listed.models:
        return View("", [Text("Nothing is locked in this folder. Start with: appliance pull qwen-27b --quant q4_k_m")])
    warnings = [f"{model.name}: {model.false_label.sentence}" for model in listed.models if model.false_label]
    warnings += [f"{model.name} is {model.companion}, not a model." for model in listed.models if model.companion]
    rows = [
        (
            model.name,
            ", ".join(model.families),
            size_figure(model.size_bytes),
            model.sha256[0][:12] if model.sha256 else NOT_MEASURED,
            "yes" if model.present else "no",
        )
        for model in listed.models
    ]
    return View("", [*map(Text, warnings), Table("", ["Name", "Family", ">Size", "SHA256", "In store"], rows)])


def verification_lines(checked: Verification) -> str:
    lines = [f"{file.name}: {file.false_label.sentence}" for file in checked.files if file.false_label]
    for file in checked.files:
        lines.append(f"{file.status.upper()}  {file.name}: {_STATUSES[file.status].format(**vars(file))}")
        if file.cause:
            lines.append(f"    {file.cause}")
    return "\n".join(lines)


def verification_failure(checked: Verification, *, against_lock: bool) -> str | None:
    if not (failed := [file.status for file in checked.files if file.status != "ok"]):
        return None
    if set(failed) == {"mislabelled"}:
        remedy = "Rename what is mislabelled, or download the quant that you wanted."
    elif set(failed) == {"unknown"} and against_lock:
        remedy = "Say what to compare with: --sha256, --sums or --repo."
    else:
        remedy = f"Download the right bytes again{': appliance pull' if against_lock else '.'}"
    return f"{len(failed)} of {counted(len(checked.files), 'file')} did not pass. {remedy}"


def inspection_lines(found: Contents) -> str:
    types = ", ".join(f"{t.type} {t.share:.1%} ({counted(t.tensors, 'tensor')})" for t in found.tensor_types)
    label = (found.label or found.stated_quant or "").upper()
    if falsehood := found.false_label:
        label = f"{falsehood.label.upper()}, really {falsehood.true_label.upper()}"
    facts = {
        "Name": found.name.replace("\n", " "),
        "Architecture": found.architecture.replace("\n", " "),
        "Family": ", ".join(found.families).replace("\n", " "),
        "Parameters": f"{found.parameters:,}",
        "Context": found.context_length and f"{found.context_length:,} tokens",
        "Size": f"{size_text(found.size_bytes)} in {counted(found.shards, 'file')}",
        "Bits per weight": found.bits_per_weight and f"{found.bits_per_weight:.2f}",
        "Tensor types": types,
        "Label": label,
        "Template SHA256": found.template_sha256,
    }
    lines = [f"Warning: {problem}" for problem in found.label_problems]
    lines += [f"{name:17}{value or 'none'}" for name, value in facts.items()]
    lines += found.notes
    if against := found.against:
        lines += ["", f"Against {against.model}: {_VERDICTS[against.verdict]}."]
        for kind in ("metadata", "template", "tokenizer", "tensors"):
            changes = getattr(against, kind)
            if shown := changes[:_MOST_TENSORS] if kind == "tensors" else changes:
                lines += ["", f"{kind.capitalize()}:", *(f"  {line}" for line in shown)]
            if more := len(changes) - len(shown):
                lines.append(f"  and {more:,} more")
    return "\n".join(lines)
