"""What a GGUF file really holds, whatever its name says."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gguf.constants import GGMLQuantizationType, LlamaFileType

from appliance.store.header import Header, Tensor, read_model_headers, tensor_bytes
from appliance.store.identity import families_of
from appliance.store.quants import quant_of

_TYPE_NAMES = {member.value: member.name for member in GGMLQuantizationType}
_FILE_TYPES = {member.value: member.name.partition("_")[2].casefold() for member in LlamaFileType}
_SUPER_BLOCK = 256  # K and I quants need rows of a multiple of this, and fall back to larger types otherwise


@dataclass(frozen=True)
class TypeShare:
    type: str
    tensors: int
    share: float  # of the parameters


@dataclass(frozen=True)
class Contents:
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
    label_problems: list[str]
    notes: list[str]
    template_sha256: str | None


def type_name(tensor: Tensor) -> str:
    return _TYPE_NAMES.get(tensor.type_code, f"type {tensor.type_code}")


def stated_quant(header: Header) -> str | None:
    code = header.number("general.file_type")
    return None if code is None else _FILE_TYPES.get(code)


def bits_per_weight(tensors: Sequence[Tensor]) -> float | None:
    sizes, parameters = [tensor_bytes(tensor) for tensor in tensors], _parameters(tensors)
    return None if None in sizes or not parameters else 8 * sum(size or 0 for size in sizes) / parameters


def contents_of(paths: Sequence[Path], families: tuple[str, ...] = ()) -> Contents:
    headers = read_model_headers(paths)
    header, tensors = headers[0], [tensor for each in headers for tensor in each.tensors]
    label, template = quant_of(paths[0].name), header.text("tokenizer.chat_template")
    # A label speaks of the layers' matrices. Embeddings and norms are kept more precise.
    matrices = [tensor for tensor in tensors if tensor.name.startswith("blk.") and len(tensor.shape) > 1]
    odd_rows = _parameters([t for t in matrices if t.shape[0] % _SUPER_BLOCK]) > _parameters(matrices) / 4
    fell_back = odd_rows and bool(re.search(r"iq\d|_k", label or stated_quant(header) or ""))
    return Contents(
        name=header.text("general.name"),
        architecture=header.architecture,
        families=families or families_of(header, paths[0].stem),
        parameters=_parameters(tensors),
        context_length=header.number(f"{header.architecture}.context_length"),
        size_bytes=sum(path.stat().st_size for path in paths),
        shards=len(paths),
        bits_per_weight=bits_per_weight(tensors),
        tensor_types=_type_shares(tensors),
        label=label,
        stated_quant=stated_quant(header),
        label_problems=_label_problems(label, stated_quant(header), matrices, fell_back),
        notes=[f"Its rows are no multiple of {_SUPER_BLOCK}, so many tensors fell back to larger types."] * fell_back,
        template_sha256=hashlib.sha256(template.encode()).hexdigest() if template else None,
    )


def _parameters(tensors: Sequence[Tensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)


def _type_shares(tensors: Sequence[Tensor]) -> list[TypeShare]:
    counts, total = Counter(map(type_name, tensors)), _parameters(tensors) or 1
    shares = [
        TypeShare(name, count, _parameters([tensor for tensor in tensors if type_name(tensor) == name]) / total)
        for name, count in counts.items()
    ]
    return sorted(shares, key=lambda share: -share.share)


def _label_problems(named: str | None, stated: str | None, matrices: list[Tensor], fell_back: bool) -> list[str]:
    if not (label := named or stated) or not (nominal := re.search(r"(?:q|f|fp)(\d+)", label)):
        return []
    plain, problems = label.removeprefix("i1-").replace("fp16", "f16").replace("fp32", "f32"), []
    # Publishers' own mixes have no code in the metadata, and spend their bits unevenly on purpose.
    custom = plain not in _FILE_TYPES.values()
    if stated and not custom and stated != plain:
        problems.append(f"The name says {label.upper()}, but the metadata says {stated.upper()}.")
    if (bits := bits_per_weight(matrices)) is None:
        return problems
    main, spare = _type_shares(matrices)[0].type, math.inf if fell_back else 3.0 if custom else 1.35
    is_one_type = plain.upper() in _TYPE_NAMES.values() and not re.search(r"iq|_k", plain)
    if main != plain.upper() if is_one_type else not int(nominal[1]) - 0.5 * custom <= bits <= int(nominal[1]) + spare:
        problems.append(f"The label is {label.upper()}, but the layers are mostly {main}, at {bits:.2f} bits a weight.")
    return problems
