"""Runs llama.cpp's quantizer in a child process, so that Ctrl-C works and a crash becomes an error message."""

import ctypes
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from appliance.core.documents import did_you_mean
from appliance.core.errors import ApplianceError, InputError
from appliance.core.llama_build import load_failure
from appliance.gguf.header import read_header

_PLAIN = (
    *("f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1", "q4_0"),
    *("iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "iq3_m", "iq3_s", "q2_k"),
)
_NEED_IMATRIX = ("iq3_xs", "iq3_xxs", "q2_k_s", "iq2_m", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s")

Importances = dict[str, NDArray[np.float32]]


def check_buildable(quant: str, *, has_imatrix: bool = False) -> None:
    if quant in _NEED_IMATRIX and not has_imatrix:
        raise InputError(f"{quant} needs an importance matrix. Build it with `appliance quantize` and --imatrix.")
    if quant not in (known := _PLAIN + _NEED_IMATRIX):
        raise InputError(f"Cannot build {quant}.{did_you_mean(quant, known)} Choose from: {', '.join(known)}.")


def quantize(source: Path, target: Path, quant: str, imatrix: Path | None) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target), quant, str(imatrix or "")]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if finished.returncode:
        cause = " ".join(finished.stderr.strip().splitlines()[-1:]) or f"exit status {finished.returncode}"
        if "Failed to load shared library" in cause:
            raise ApplianceError(load_failure(cause))
        raise ApplianceError(f"llama.cpp could not build {quant}: {cause}")


def _main(source: str, target: str, quant: str, imatrix: str) -> int:
    import llama_cpp as llama

    parameters = llama.llama_model_quantize_default_params()
    parameters.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{quant.upper()}")
    parameters.allow_requantize = True  # the caller has checked that the source is precise enough
    if importances := imatrix and read_imatrix(Path(imatrix)):
        entries = (llama.llama_model_imatrix_data * (len(importances) + 1))()  # an empty entry ends the list
        for entry, (name, values) in zip(entries, importances.items(), strict=False):
            entry.name, entry.size = name.encode(), len(values)
            entry.data = values.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        parameters.imatrix = ctypes.cast(entries, ctypes.POINTER(llama.llama_model_imatrix_data))
    return int(llama.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(parameters)))


def read_imatrix(path: Path) -> Importances:
    """Returns each tensor's mean squared activations by column, from either of llama-imatrix's formats."""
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
        sums = np.frombuffer(data, np.float32, count, position)
        importances[name.decode()] = (sums / max(calls, 1)).astype(np.float32)
        position += 4 * count
    return importances


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
