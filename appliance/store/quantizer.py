"""Runs llama.cpp's quantizer. It is a program of its own, so that Ctrl-C works and a crash stays a message."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from appliance.core.documents import did_you_mean
from appliance.core.errors import ApplianceError, InputError

# Those that need no importance matrix.
BUILDABLE = (
    *("f16", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1", "q4_0"),
    *("iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "q2_k"),
)


def check_buildable(quant: str) -> None:
    if quant not in BUILDABLE:
        raise InputError(f"Cannot build {quant}.{did_you_mean(quant, BUILDABLE)} Choose from: {', '.join(BUILDABLE)}.")


def quantize(source: Path, target: Path, quant: str) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target), quant]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if finished.returncode:
        cause = " ".join(finished.stderr.strip().splitlines()[-1:]) or f"exit status {finished.returncode}"
        raise ApplianceError(f"llama.cpp could not build {quant}: {cause}")


def _main(source: str, target: str, quant: str) -> int:
    import llama_cpp

    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant.upper()}")
    return int(llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(parameters)))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
