"""Tells how two models' files differ: not at all, or in metadata, template, tokenizer or tensors."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Literal

from appliance.core.progress import Advance, ByteProgress
from appliance.gguf.header import SkippedArray, Tensor, array_bytes, array_values, read_model_headers, tensor_bytes
from appliance.gguf.labels import type_name

_TEMPLATE_KEY = "tokenizer.chat_template"
_MOST_VALUES = 10  # shown for each array that differs
_CHUNK_BYTES = 2**20

Verdict = Literal["identical", "metadata", "template", "tokenizer", "tensors"]
Hasher = Callable[[Sequence[Path], ByteProgress], list[str]]


@dataclass(frozen=True)
class Comparison:
    model: str  # the one that was compared with
    verdict: Verdict  # the most serious kind of difference
    metadata: list[str] = field(default_factory=list)
    template: list[str] = field(default_factory=list)
    tokenizer: list[str] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Stored:
    tensor: Tensor
    path: Path
    start: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, self.size - done))


class _Model:
    def __init__(self, paths: Sequence[Path]) -> None:
        headers = read_model_headers(paths)
        self.values = {
            key: array_bytes(paths[0], value) if isinstance(value, SkippedArray) else value
            for key, value in headers[0].metadata.items()
        }
        self.tensors: dict[str, _Stored] = {}
        for path, header in zip(paths, headers, strict=True):
            ordered = sorted(header.tensors, key=lambda tensor: tensor.offset)
            ends = [*(tensor.offset for tensor in ordered[1:]), path.stat().st_size - header.data_start]
            for tensor, end in zip(ordered, ends, strict=False):
                size = min(tensor_bytes(tensor) or end, end - tensor.offset)
                self.tensors[tensor.name] = _Stored(tensor, path, header.data_start + tensor.offset, size)


def compare(
    paths: Sequence[Path], name: str, others: Sequence[Path], sha256_of: Hasher, progress: ByteProgress
) -> Comparison:
    """Describes the changes from the model `name`, whose files are `others`, to the model in `paths`."""
    this, other = _Model(paths), _Model(others)
    if [path.stat().st_size for path in paths] == [path.stat().st_size for path in others]:
        hashes = sha256_of([*paths, *others], progress)
        if hashes[: len(paths)] == hashes[len(paths) :]:
            return Comparison(name, "identical")
    metadata: list[str] = []
    template: list[str] = []
    tokenizer: list[str] = []
    for key in sorted(this.values | other.values):
        if (before := other.values.get(key)) == (after := this.values.get(key)):
            continue
        if key.startswith(_TEMPLATE_KEY):
            lines = [str(text or "").split("\n") for text in (before, after)]
            template += difflib.unified_diff(lines[0], lines[1], f"other {key}", f"this {key}", lineterm="", n=2)
        else:
            (tokenizer if key.startswith("tokenizer.") else metadata).extend(_value_changes(key, before, after))
    with progress("Comparing tensors", sum(stored.size for stored in this.tensors.values())) as advance:
        tensors = [
            f"{tensor}: {change}"
            for tensor in this.tensors | other.tensors
            if (change := _tensor_change(other.tensors.get(tensor), this.tensors.get(tensor), advance))
        ]
    verdict: Verdict = "tensors" if tensors else "tokenizer" if tokenizer else "template" if template else "metadata"
    return Comparison(name, verdict, metadata, template, tokenizer, tensors)


def _value_changes(key: str, before: object, after: object) -> list[str]:
    if not (isinstance(before, bytes) and isinstance(after, bytes)):
        return [f"{key}: {_shown(before)} -> {_shown(after)}"]
    pairs = enumerate(zip_longest(array_values(before), array_values(after)))
    changes = (f"{key}[{index}]: {_shown(old)} -> {_shown(new)}" for index, (old, new) in pairs if old != new)
    shown = list(islice(changes, _MOST_VALUES)) or [f"{key}: stored differently"]
    return shown + ([f"{key}: and {more:,} more"] if (more := sum(1 for _ in changes)) else [])


def _shown(value: object) -> str:
    return "absent" if value is None else "an array" if isinstance(value, bytes) else f"{value!r:.200}"


def _tensor_change(before: _Stored | None, after: _Stored | None, advance: Advance) -> str | None:
    if before is None or after is None:
        return "added" if after else "removed"
    advance(after.size)
    if before.tensor.shape != after.tensor.shape:
        return f"shape {before.tensor.shape} -> {after.tensor.shape}"
    if before.tensor.type_code != after.tensor.type_code:
        return f"{type_name(before.tensor)} -> {type_name(after.tensor)}"
    return None if all(old == new for old, new in zip_longest(before.chunks(), after.chunks())) else "other values"
