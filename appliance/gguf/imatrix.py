"""Reads an importance matrix, in either of the formats that llama-imatrix has written."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from appliance.core.errors import InputError
from appliance.gguf.header import read_header

Importances = dict[str, NDArray[np.float32]]


def read_imatrix(path: Path) -> Importances:
    """For each tensor, the mean squared activation of each column."""
    try:
        with path.open("rb") as file:
            importances = _from_gguf(path) if file.read(4) == b"GGUF" else _from_dat(path)
    except (KeyError, ValueError, struct.error):
        importances = {}
    if not importances:
        raise InputError(f"{path} is no importance matrix. Give a file that llama-imatrix wrote.")
    return importances


def _from_gguf(path: Path) -> Importances:
    header = read_header(path)
    arrays = {
        tensor.name: np.fromfile(path, np.float32, int(np.prod(tensor.shape)), offset=header.data_start + tensor.offset)
        for tensor in header.tensors
        if tensor.name.endswith((".in_sum2", ".counts"))
    }
    importances = {}
    for name in (name.removesuffix(".in_sum2") for name in arrays if name.endswith(".in_sum2")):
        counts = arrays[f"{name}.counts"][:, None]  # one for each expert
        sums = arrays[f"{name}.in_sum2"].reshape(len(counts), -1)
        importances[name] = np.where(counts > 0, sums / counts.clip(1), 1).astype(np.float32).ravel()
    return importances


def _from_dat(path: Path) -> Importances:
    data, importances, position = np.memmap(path, mode="r").data, {}, 4
    for _ in range(struct.unpack_from("<I", data)[0]):
        [length] = struct.unpack_from("<H2x", data, position)
        name, calls, count = struct.unpack_from(f"<{length}sII", data, position + 4)
        position += 12 + length
        if not (length and count):
            raise ValueError
        importances[name.decode()] = (np.frombuffer(data, np.float32, count, position) / max(calls, 1)).astype(
            np.float32
        )
        position += 4 * count
    return importances
