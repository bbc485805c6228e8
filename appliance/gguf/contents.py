"""Summarizes a model's header and tensor types for `inspect`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from appliance.core.grouping import grouped
from appliance.gguf.compare import Comparison
from appliance.gguf.header import Tensor, read_model_headers, tensor_bytes
from appliance.gguf.identity import companion_kind, families_of
from appliance.gguf.labels import FalseLabel, false_label, label_notes, stated_quant, type_name
from appliance.gguf.quants import plain_label, quant_of


@dataclass(frozen=True)
class TypeShare:
    type: str
    tensors: int
    share: float  # of the parameters


@dataclass(frozen=True)
class Contents:
    model: str  # as the user named it
    name: str
    architecture: str
    families: tuple[str, ...]
    parameters: int
    context_length: int | None
    size_bytes: int
    shards: int
    bits_per_weight: float | None
    tensor_types: list[TypeShare]
    label: str | None  # in the file's name
    stated_quant: str | None  # in its metadata
    false_label: FalseLabel | None
    label_problems: list[str]
    notes: list[str]
    template_sha256: str | None
    against: Comparison | None = None


def bits_per_weight(tensors: Sequence[Tensor]) -> float | None:
    sizes, parameters = [tensor_bytes(tensor) for tensor in tensors], sum(tensor.parameters for tensor in tensors)
    return None if None in sizes or not parameters else 8 * sum(size or 0 for size in sizes) / parameters


def contents_of(model: str, paths: Sequence[Path], families: tuple[str, ...], quant: str | None) -> Contents:
    """`quant` is the label in the model's lock name."""
    headers = read_model_headers(paths)
    header, tensors = headers[0], [tensor for each in headers for tensor in each.tensors]
    label, template = quant_of(paths[0].name), header.text("tokenizer.chat_template")
    stated = stated_quant(header)
    claims = [each for each in (quant_of(quant or ""), label) if each] or [stated or ""]
    falsehood = next(filter(None, (false_label(headers, claim) for claim in claims)), None)
    notes = label_notes(headers, claims[0])
    if stated and not falsehood and stated.removesuffix("_moe") != plain_label(claims[0]).removesuffix("_moe"):
        notes.append(f"Its metadata says {stated.upper()}, which proves nothing: it has no code for most mixes.")
    if kind := companion_kind(headers):
        notes.insert(0, f"It is {kind}, not a model.")
    parameters = sum(each.parameters for each in headers)
    shares = [
        TypeShare(name, len(group), sum(tensor.parameters for tensor in group) / (parameters or 1))
        for name, group in grouped(tensors, type_name).items()
    ]
    return Contents(
        model=model,
        name=header.text("general.name"),
        architecture=header.architecture,
        families=families or families_of(header, paths[0].stem),
        parameters=parameters,
        context_length=header.number(f"{header.architecture}.context_length"),
        size_bytes=sum(path.stat().st_size for path in paths),
        shards=len(paths),
        bits_per_weight=bits_per_weight(tensors),
        tensor_types=sorted(shares, key=lambda share: -share.share),
        label=label,
        stated_quant=stated,
        false_label=falsehood,
        label_problems=[falsehood.sentence] if falsehood else [],
        notes=notes,
        template_sha256=hashlib.sha256(template.encode()).hexdigest() if template else None,
    )
