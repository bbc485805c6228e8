"""A GGUF file with a model's dimensions and tensor types, but no vocabulary and no weights.

llama.cpp can lay it out in memory like the model itself, in a fraction of the time, and before any download.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from appliance.gguf.header import Header, encoded_text, tensor_bytes

_VERSION, _ALIGNMENT = 3, 32
_UINT32, _STRING = 4, 8


@dataclass(frozen=True)
class Skeleton:
    header: bytes
    file_bytes: int  # the rest is a sparse hole


def skeleton_of(headers: Sequence[Header], vocabulary: int) -> Skeleton | None:
    """Joins all shards into one file. Returns None if the size of a tensor's type is unknown here."""
    architecture = headers[0].architecture
    entries = headers[0].encoded | {
        key: encoded_text(key) + value
        for key, value in {
            "general.architecture": struct.pack("<I", _STRING) + encoded_text(architecture),
            "tokenizer.ggml.model": struct.pack("<I", _STRING) + encoded_text("none"),
            f"{architecture}.vocab_size": struct.pack("<II", _UINT32, vocabulary % 2**32),
        }.items()
    }
    table, offset = [], 0
    for tensor in (tensor for header in headers for tensor in header.tensors):
        if (size := tensor_bytes(tensor)) is None or offset + size >= 2**62:
            return None
        layout = struct.pack(f"<I{len(tensor.shape)}QIQ", len(tensor.shape), *tensor.shape, tensor.type_code, offset)
        table.append(encoded_text(tensor.name) + layout)
        offset += _padded(size)
    header = b"".join([b"GGUF", struct.pack("<IQQ", _VERSION, len(table), len(entries)), *entries.values(), *table])
    return Skeleton(header, _padded(len(header)) + offset)


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
