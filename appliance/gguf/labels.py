"""Checks a quant label against the types of a model's tensors.

Only the layers' matrices count, since every quant keeps embeddings and norms more precise. `general.file_type` never
decides alone: anyone can edit it, and correctly labelled mixes often state a wrong one.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType

from appliance.gguf.header import Header, Tensor
from appliance.gguf.quants import plain_label, quant_of

_TYPE_NAMES = {member.value: member.name for member in GGMLQuantizationType}
_FILE_TYPES = {member.value: member.name.partition("_")[2].casefold() for member in LlamaFileType}
_BLOCK = {kind.name: weights for kind, (weights, _) in GGML_QUANT_SIZES.items()}
_BITS = {kind.name: 8 * size / weights for kind, (weights, size) in GGML_QUANT_SIZES.items()}

# llama.cpp's own labels, each with its default tensor type. If several fit a file, the first is reported.
_MAIN_TYPES = {
    **{label: label.upper() for label in ("f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")},
    **dict.fromkeys(("q2_k", "q2_k_s"), "Q2_K"),
    **dict.fromkeys(("q3_k_l", "q3_k_m", "q3_k_s", "q3_k"), "Q3_K"),
    **dict.fromkeys(("q4_k_m", "q4_k_s", "q4_k"), "Q4_K"),
    **dict.fromkeys(("q5_k_m", "q5_k_s", "q5_k"), "Q5_K"),
    **dict.fromkeys(("iq3_s", "iq3_m", "iq3_xs"), "IQ3_S"),
    **dict.fromkeys(("iq2_xs", "iq2_s"), "IQ2_XS"),
    **dict.fromkeys(("mxfp4", "mxfp4_moe"), "MXFP4"),
    "iq2_m": "IQ2_S",
    **{label: label.upper() for label in ("q6_k", "iq4_xs", "iq3_xxs", "iq2_xxs", "iq1_m", "iq1_s")},
    **{label: label.upper() for label in ("tq2_0", "tq1_0", "q1_0", "nvfp4")},
}
# The types that llama.cpp falls back to if a row is not a multiple of the block size. They vary between releases.
_FALLBACKS = {
    **dict.fromkeys(("Q2_K", "Q3_K", "TQ1_0", "TQ2_0"), ("Q4_0", "IQ4_NL", "Q4_1")),
    "Q4_K": ("Q5_0",),
    "Q5_K": ("Q5_1",),
    "Q6_K": ("Q8_0",),
}
# The larger type that a mix gives to ffn_down and some other matrices.
_RAISED_TYPES = {"q2_k": "Q3_K", "q3_k_m": "Q4_K", "q3_k_l": "Q5_K", "q4_k_m": "Q6_K", "q5_k_m": "Q6_K"}
_LEAST_MAIN_SHARE = 0.05  # the first Q2_K files had under a tenth of their weights in that type


@dataclass(frozen=True)
class FalseLabel:
    label: str
    true_label: str  # the nearest of llama.cpp's own, or "unknown"
    sentence: str  # the warning to show


@dataclass(frozen=True)
class _Matrix:
    name: str
    type: str
    row: int
    weights: int


def type_name(tensor: Tensor) -> str:
    return _TYPE_NAMES.get(tensor.type_code, f"type {tensor.type_code}")


def stated_quant(header: Header) -> str | None:
    code = header.number("general.file_type")
    return None if code is None else _FILE_TYPES.get(code)


def false_label(headers: Sequence[Header], label: str | None) -> FalseLabel | None:
    """Returns None if the tensors match the label, or if it is not a quant label, such as `latest`."""
    if not (label := quant_of(label or "")) or not (matrices := _matrices(headers)):
        return None
    stated, claim = stated_quant(headers[0]), plain_label(label)
    others = [each for each in matrices if not _is_mxfp4_expert(each)]
    if keeps_experts := 0 < len(others) < len(matrices) and "mxfp4" not in claim:
        # Experts that were trained in MXFP4 stay so in every quant, so the label describes the other matrices.
        is_false = _is_far_below(others, claim)
    elif label.startswith("ud-") or claim not in _MAIN_TYPES:
        is_false = _is_far_below(matrices, claim) or _is_far_above(matrices, claim)
    else:
        is_false = _contradicts(matrices, claim, stated)
    if not is_false:
        return None
    true_label = "mxfp4" if keeps_experts else _nearest_label(matrices, stated)
    really = "" if true_label == "unknown" else f": the file is really {true_label.upper()}"
    return FalseLabel(label, true_label, f"The label {label.upper()} is false{really}. {_described(matrices)}")


def label_notes(headers: Sequence[Header], label: str | None) -> list[str]:
    """Explains why a correctly labelled file has other tensor types than one would expect."""
    matrices, claim, notes = _matrices(headers), plain_label(label or ""), []
    if re.search(r"iq\d|_k", claim) and _mean(matrices, lambda each: each.row % _BLOCK["Q4_K"] > 0) > 1 / 4:
        notes.append(f"Its rows are no multiple of {_BLOCK['Q4_K']}, so many tensors fell back to larger types.")
    if claim and "mxfp4" not in claim and _mean(matrices, _is_mxfp4_expert) > 1 / 2:
        notes.append("Its experts are MXFP4, so the label speaks only of the other tensors.")
    return notes


def _matrices(headers: Sequence[Header]) -> list[_Matrix]:
    """Leaves out multi-token prediction layers, which publishers store in any type."""
    tensors = [tensor for header in headers for tensor in header.tensors]
    unused = tuple(
        tensor.name.partition("nextn.")[0] for tensor in tensors if re.match(r"blk\.\d+\.nextn\.", tensor.name)
    )
    return [
        _Matrix(tensor.name, type_name(tensor), tensor.shape[0], tensor.parameters)
        for tensor in tensors
        if re.fullmatch(r"blk\..*\.weight", tensor.name)
        and len(tensor.shape) > 1
        and not tensor.name.startswith(unused)
    ]


def _is_mxfp4_expert(matrix: _Matrix) -> bool:
    return matrix.type == "MXFP4" and "exps" in matrix.name


def _mean(matrices: Sequence[_Matrix], value: Callable[[_Matrix], float]) -> float:
    """Weights each matrix by its size."""
    return sum(value(each) * each.weights for each in matrices) / max(sum(each.weights for each in matrices), 1)


def _written_as(main: str, matrix: _Matrix) -> tuple[str, ...]:
    """Returns the types that llama.cpp may write for this matrix when asked for `main`."""
    if matrix.row % _BLOCK[main] == 0:
        return (main,)
    return ("F16",) if matrix.row % _BLOCK["Q4_0"] else _FALLBACKS.get(main, ("IQ4_NL",))


def _contradicts(matrices: Sequence[_Matrix], label: str, stated: str | None) -> bool:
    """llama.cpp's labels give some matrices a larger type than the main one, and only I quants give any a smaller."""
    main = _MAIN_TYPES[label]
    if _mean(matrices, lambda each: each.type in _written_as(main, each)) < _LEAST_MAIN_SHARE:
        return True
    missing_bits = _mean(matrices, lambda each: max(_BITS[_written_as(main, each)[0]] - _BITS.get(each.type, 32), 0))
    allowed = 0.75 if label.startswith("iq") else 0.3 if "_k" in label else 0.05
    return missing_bits > allowed or _is_a_smaller_mix(matrices, label, stated)


def _is_a_smaller_mix(matrices: Sequence[_Matrix], label: str, stated: str | None) -> bool:
    """The M and L mixes of a K quant differ from the smaller ones by the larger type that they give some matrices."""
    if label == "q2_k" or not (larger := _RAISED_TYPES.get(label)):
        return False
    quantized = [each for each in matrices if each.type != "F32"]
    if all(each.type in _written_as(_MAIN_TYPES[label], each) for each in quantized):
        return stated in (f"{label[:-1]}s", "q2_k")  # otherwise it may have been quantized with --pure
    # The smaller mix has a few such matrices too, but only L has them in most layers.
    raised = [each for each in quantized if _BITS.get(each.type, 32) >= _BITS[_written_as(larger, each)[0]]]
    if label == "q3_k_l" and all(_BITS.get(each.type, 32) <= _BITS["Q5_1"] for each in raised):
        return len(raised) < len({each.name.split(".")[1] for each in matrices})
    return not raised


def _nominal_bits(label: str) -> int:
    return int(re.findall(r"\d+", label)[0])


def _bits(matrices: Sequence[_Matrix]) -> float | None:
    """Returns the mean bits per weight, or None if a tenth of the weights have unknown types."""
    known = [each for each in matrices if each.type in _BITS]
    return _mean(known, lambda each: _BITS[each.type]) if _mean(matrices, lambda m: m.type in _BITS) > 0.9 else None


def _is_far_below(matrices: Sequence[_Matrix], label: str) -> bool:
    """A publisher's own mix spends its bits unevenly on purpose, so only their mean can be checked."""
    bits = _bits(matrices)
    return bits is not None and bits < _nominal_bits(label) - (0.5 if label.startswith("iq") else 0.1)


def _is_far_above(matrices: Sequence[_Matrix], label: str) -> bool:
    """The limit is generous, since some mixes keep many matrices at 8 or 16 bits."""
    bits, usual = _bits(matrices), _nominal_bits(label) + 0.5
    expected = _mean(matrices, lambda each: usual if each.row % _BLOCK["Q4_K"] == 0 else max(usual + 1, _BITS["Q4_0"]))
    return bits is not None and bits > 1.5 * expected + 1.5


def _nearest_label(matrices: Sequence[_Matrix], stated: str | None) -> str:
    def is_as_written(label: str, matrix: _Matrix) -> bool:
        # In a small model, ffn_down may be the only matrix that did not fall back.
        is_raised = "ffn_down" in matrix.name and matrix.type == _RAISED_TYPES.get(label)
        return is_raised or matrix.type in _written_as(_MAIN_TYPES[label], matrix)

    # A file with one type throughout is taken for the smallest mix.
    fitting = [label for label in _MAIN_TYPES if not _contradicts(matrices, label, f"{label[:-1]}s")]
    best = max(fitting, key=lambda label: _mean(matrices, partial(is_as_written, label)), default="unknown")
    # The mixes of an I quant are too alike for these rules, so there the metadata may choose among those that fit.
    is_sibling = stated in fitting and best.startswith("iq") and _MAIN_TYPES[str(stated)] == _MAIN_TYPES[best]
    return str(stated) if is_sibling else best


def _described(matrices: Sequence[_Matrix]) -> str:
    weights: Counter[str] = Counter()
    for matrix in matrices:
        weights[matrix.type] += matrix.weights
    shares = " and ".join(f"{count / max(weights.total(), 1):.0%} {kind}" for kind, count in weights.most_common(2))
    bits = _bits(matrices)
    return f"Its layers are {shares}{f', at {bits:.2f} bits a weight' if bits else ''}."
