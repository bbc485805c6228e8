"""Loads llama.cpp into this process, and keeps its log. Only child processes import this: it may take GPU memory."""

import ctypes
import os
import re
import sys
from typing import Any

import llama_cpp as llama

from appliance.backends.llama.messages import ERRORS_HANDLED

VERSION = f"llama-cpp-python {llama.__version__}"
_LOG_ERROR = 4
_MOST_LINES = 20_000

_log: list[tuple[int, str]] = []


class LlamaError(Exception):
    """A call to llama.cpp failed. The message comes from its log."""

    def __init__(self) -> None:
        super().__init__("; ".join(logged_errors()[:3]) or "llama.cpp gave no reason")


def clear_log() -> None:
    if logged_errors():
        print(ERRORS_HANDLED, file=sys.stderr, flush=True)
    _log.clear()


def logged(pattern: str) -> re.Match[str] | None:
    return re.search(pattern, "".join(text for _, text in _log))


def logged_errors() -> list[str]:
    return [text.strip() for level, text in _log if level == _LOG_ERROR and text.strip()]


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_log(level: int, text: bytes, _: object) -> None:
    if len(_log) < _MOST_LINES or level == _LOG_ERROR:
        _log.append((level, text.decode(errors="replace")))
    if level == _LOG_ERROR:  # a GPU backend logs its reason and then aborts, so the parent must be able to read it
        print(_log[-1][1], end="", file=sys.stderr, flush=True)


def function(name: str, result: Any, *arguments: Any) -> Any:
    """Binds a C function through libllama. The wheel holds libggml twice, each with its own device registry."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, llama.llama_cpp._lib))


def engine_build() -> str:
    return f"{VERSION}; {llama.llama_print_system_info().decode().strip(' |')}"


llama.llama_log_set(_keep_log, ctypes.c_void_p(0))
llama.llama_backend_init()
# Not ggml_backend_load_all, which would also run libraries from the working folder, and that may be untrusted.
if _plug_in := os.environ.get("GGML_BACKEND_PATH"):
    function("ggml_backend_load", ctypes.c_void_p, ctypes.c_char_p)(os.fsencode(_plug_in))
STARTUP_ERRORS = logged_errors()
