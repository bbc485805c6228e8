"""What `inspect` found."""

from typing import Any

from appliance.core.wording import counted, size_text

_MOST_TENSORS = 20
_VERDICTS = {
    "identical": "same bytes",
    "metadata": "the same weights, template and tokenizer, with other metadata",
    "template": "the same weights, but a changed chat template",
    "tokenizer": "the same weights, but a changed tokenizer",
    "tensors": "changed tensors",
}


def inspection_lines(found: dict[str, Any]) -> str:
    types = ", ".join(f"{t.type} {t.share:.1%} ({counted(t.tensors, 'tensor')})" for t in found["tensor_types"])
    label = (found["label"] or found["stated_quant"] or "").upper()
    if falsehood := found["false_label"]:
        label = f"{falsehood.label.upper()}, really {falsehood.true_label.upper()}"
    facts = {
        "Name": found["name"].replace("\n", " "),
        "Architecture": found["architecture"].replace("\n", " "),
        "Family": ", ".join(found["families"]).replace("\n", " "),
        "Parameters": f"{found['parameters']:,}",
        "Context": found["context_length"] and f"{found['context_length']:,} tokens",
        "Size": f"{size_text(found['size_bytes'])} in {counted(found['shards'], 'file')}",
        "Bits per weight": found["bits_per_weight"] and f"{found['bits_per_weight']:.2f}",
        "Tensor types": types,
        "Label": label,
        "Template SHA256": found["template_sha256"],
    }
    lines = [f"Warning: {problem}" for problem in found["label_problems"]]
    lines += [f"{name:17}{value or 'none'}" for name, value in facts.items()]
    lines += found["notes"]
    if against := found["against"]:
        lines += ["", f"Against {against['model']}: {_VERDICTS[against['verdict']]}."]
        for kind in ("metadata", "template", "tokenizer", "tensors"):
            shown = against[kind][:_MOST_TENSORS] if kind == "tensors" else against[kind]
            lines += ["", f"{kind.capitalize()}:", *(f"  {line}" for line in shown)] if shown else []
            lines += [f"  and {more:,} more"] if (more := len(against[kind]) - len(shown)) else []
    return "\n".join(lines)
