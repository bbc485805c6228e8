"""Runs llama.cpp's quantizer. It is a program of its own, so that Ctrl-C works and a crash stays a message."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from appliance.core.documents import did_you_mean
from appliance.core.errors import ApplianceError, InputError
from appliance.core.llama_build import load_failure

_PLAIN = (
    *("f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1", "q4_0"),
    *("iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "iq3_m", "iq3_s", "q2_k"),
)
_GUIDED = ("iq3_xs", "iq3_xxs", "q2_k_s", "iq2_m", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s")


def check_buildable(quant: str, *, guided: bool = False) -> None:
    if quant in _GUIDED and not guided:
        raise InputError(f"{quant} needs an importance matrix. Build it with `appliance quantize` and --imatrix.")
    if quant not in (known := _PLAIN + _GUIDED):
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

    from appliance.gguf.imatrix import read_imatrix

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


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
