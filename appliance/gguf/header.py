"""Reads a GGUF header. It limits every length and count, and skips the vocabulary and other large arrays."""

import math
import mmap
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from appliance.core.errors import InputError

MAX_HEADER_BYTES = 128 * 2**20
_MAX_KEYS = 65_536
_MAX_TENSORS = 65_536
_MAX_STRINGS = 8_000_000  # in all arrays together
_MAX_TEXT_BYTES = 4 * 2**20
_MAX_KEPT_NUMBERS = 1024
_STRING, _ARRAY = 8, 9
_SCALARS = {
    code: struct.Struct(f"<{form}")
    for code, form in zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True)
}
_U32, _U64 = _SCALARS[4], _SCALARS[10]


@dataclass(frozen=True)
class SkippedArray:
    length: int
    start: int
    end: int
    numbers: tuple[int, ...] = ()  # the values of a short array, such as one for each layer


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    type_code: int
    offset: int  # from the start of the data

    @property
    def parameters(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Header:
    metadata: dict[str, str | int | float | SkippedArray]
    tensors: list[Tensor]
    data_start: int
    table_start: int = 0  # where the tensor table begins
    encoded: dict[str, bytes] = field(default_factory=dict)  # the raw bytes of each architecture key

    def text(self, key: str) -> str:
        value = self.metadata.get(key)
        return value if isinstance(value, str) else ""

    def number(self, key: str) -> int | None:
        value = self.metadata.get(key)
        return value if isinstance(value, int) else None

    def numbers(self, key: str) -> tuple[int, ...]:
        value = self.metadata.get(key)
        return value.numbers if isinstance(value, SkippedArray) else (value,) if isinstance(value, int) else ()

    @property
    def architecture(self) -> str:
        return self.text("general.architecture")

    @property
    def parameters(self) -> int:
        return sum(tensor.parameters for tensor in self.tensors)


class _Damaged(Exception):
    pass


class CutOff(Exception):
    """The header goes on beyond the part of the file that was given."""


def read_header(path: Path, name: str = "") -> Header:
    """`name` replaces the path in error messages."""
    with path.open("rb") as file:
        if not (size := path.stat().st_size):
            return parse_header(b"", 0, name or str(path))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return parse_header(data, size, name or str(path))


def parse_header(start: mmap.mmap | bytes, size: int, name: str) -> Header:
    """Parses the first bytes of a file whose whole length is `size`."""
    if start[:4] != b"GGUF":
        raise InputError(f"{name} is not a GGUF file: {_what_instead(start[:256])}. Download the model again.")
    try:
        return _Parser(start, size).header()
    except _Damaged as error:
        raise InputError(f"{name} is damaged: {error}. Download it again.") from error


def tensors_in(piece: bytes, names: Iterable[str]) -> list[Tensor]:
    """Finds the named tensors in a slice of a header. Returns an empty list if any is missing."""
    parser, starts = _Parser(piece, len(piece)), [piece.find(encoded_text(name)) for name in names]
    try:
        return [] if -1 in starts else [parser.tensor_at(start) for start in starts]
    except _Damaged:
        return []


def encoded_text(text: str) -> bytes:
    return _U64.pack(len(text.encode())) + text.encode()


def array_bytes(path: Path, array: SkippedArray) -> bytes:
    with path.open("rb") as file:
        file.seek(array.start)
        return file.read(array.end - array.start)


def array_values(data: bytes) -> list[str]:
    """Decodes each value of `array_bytes` as text. The parser has checked the lengths already."""
    [code], position, values = _U32.unpack_from(data), _U32.size + _U64.size, []
    if code != _STRING:
        return [str(value) for (value,) in _SCALARS[code].iter_unpack(data[position:])]
    while position < len(data):
        start = position + _U64.size
        position = start + _U64.unpack_from(data, position)[0]
        values.append(data[start:position].decode(errors="replace"))
    return values


def _what_instead(start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer"
    if start.lstrip().startswith(b"<"):
        return "it is a web page, probably an error page"
    return "it does not begin with GGUF" if start else "it is empty"


def tensor_bytes(tensor: Tensor) -> int | None:
    """Returns None for a type that the gguf package lacks, but that llama.cpp may know."""
    from gguf.constants import GGML_QUANT_SIZES

    sizes: dict[int, tuple[int, int]] = GGML_QUANT_SIZES  # type: ignore[assignment]
    if tensor.type_code not in sizes:
        return None
    block_weights, block_bytes = sizes[tensor.type_code]
    return tensor.parameters // block_weights * block_bytes


class _Parser:
    def __init__(self, data: mmap.mmap | bytes, size: int) -> None:
        self._data = data
        self._size = size
        self._end = min(len(data), MAX_HEADER_BYTES)
        self._position = 4
        self._strings_left = _MAX_STRINGS

    def header(self) -> Header:
        if (version := self._integer(_U32)) not in (2, 3):
            raise _Damaged(f"it claims GGUF version {version}; known are 2 and 3, little-endian")
        tensor_count = self._count(_MAX_TENSORS, "tensors")
        metadata, encoded = {}, {}
        for _ in range(self._count(_MAX_KEYS, "metadata keys")):
            start, key = self._position, self._text()
            metadata[key] = self._value()
            if not key.startswith(("general.", "tokenizer.", "split.")):
                encoded[key] = self._data[start : self._position]
        table_start = self._position
        tensors = [self.tensor_at(self._position) for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise _Damaged("its alignment is not a positive number")
        data_start = self._position + -self._position % alignment
        last = max(tensors, key=lambda tensor: tensor.offset, default=None)
        if last and self._size < (needed := data_start + last.offset + (tensor_bytes(last) or 1)):
            raise _Damaged(f"it is cut off after {self._size:,} of {needed:,} bytes")
        return Header(metadata, tensors, data_start, table_start, encoded)

    def tensor_at(self, position: int) -> Tensor:
        self._position = position
        name = self._text()
        shape = tuple(self._integer(_U64) for _ in range(self._count(4, "dimensions in a tensor", _U32)))
        return Tensor(name, shape, self._integer(_U32), self._integer(_U64))

    def _advance(self, length: int) -> int:
        start, self._position = self._position, self._position + length
        if self._position > self._end:
            if self._position <= min(self._size, MAX_HEADER_BYTES):
                raise CutOff
            too_long = self._size > MAX_HEADER_BYTES
            raise _Damaged("its header is absurdly long" if too_long else "it is cut off inside the header")
        return start

    def _integer(self, form: struct.Struct) -> int:
        return int(form.unpack_from(self._data, self._advance(form.size))[0])

    def _count(self, limit: int, what: str, form: struct.Struct = _U64) -> int:
        if (count := self._integer(form)) > limit:
            raise _Damaged(f"its header claims {count:,} {what}")
        return count

    def _text(self) -> str:
        start = self._advance(self._count(_MAX_TEXT_BYTES, "bytes in one text"))
        return self._data[start : self._position].decode(errors="replace")

    def _scalar_form(self, code: int) -> struct.Struct:
        if code not in _SCALARS:
            raise _Damaged(f"its header has a value of unknown type {code}")
        return _SCALARS[code]

    def _value(self) -> str | int | float | SkippedArray:
        code = self._integer(_U32)
        if code == _STRING:
            return self._text()
        if code == _ARRAY:
            return self._skip_array()
        form = self._scalar_form(code)
        value: int | float = form.unpack_from(self._data, self._advance(form.size))[0]
        return value

    def _skip_array(self) -> SkippedArray:
        start = self._position
        code = self._integer(_U32)
        if code != _STRING:
            length = self._count(MAX_HEADER_BYTES, "values in one array")
            form = self._scalar_form(code)
            first = self._advance(length * form.size)
            few = form.iter_unpack(self._data[first : self._position]) if length <= _MAX_KEPT_NUMBERS else ()
            return SkippedArray(length, start, self._position, tuple(n for (n,) in few if isinstance(n, int)))
        length = self._count(self._strings_left, "texts in one array")
        self._strings_left -= length
        # The hot loop: half a million strings in a large vocabulary.
        position, data, unpack, last = self._position, self._data, _U64.unpack_from, self._end - 8
        for _ in range(length):
            if position > last:
                position += 8
                break
            position += 8 + unpack(data, position)[0]
        self._advance(position - self._position)
        return SkippedArray(length, start, self._position)


def read_model_headers(paths: Sequence[Path]) -> list[Header]:
    """Reads the headers of one model's shards, and checks that none is missing."""
    if missing := [path for path in paths if not path.is_file()]:
        remedy = "Check the path, and get all shards." if len(paths) > 1 else "Check the path."
        raise InputError(f"There is no file {missing[0]}. {remedy}")
    headers = [read_header(path) for path in paths]
    if (shards := headers[0].number("split.count") or 1) != len(paths):
        raise InputError(
            f"{paths[0]} is one of {shards} shards. Give them all their names back: *-00001-of-{shards:05}.gguf."
        )
    return headers


def headers_if_readable(paths: Iterable[Path]) -> list[Header]:
    """Returns no headers for a missing or damaged model, for callers that leave that error to others."""
    try:
        return [read_header(path) for path in paths]
    except (InputError, OSError):
        return []
