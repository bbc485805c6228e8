"""Standard streams that are closed, full or gone. A lost result is an error, and lost progress stops no run."""

import io
import os
import sys
from typing import Any

from appliance.core.errors import ApplianceError


class _Results(io.FileIO):
    _failed = False

    def write(self, data: Any, /) -> int:
        if self._failed:  # Python flushes once more as it exits
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self._failed = True
            if isinstance(error, BrokenPipeError):
                raise
            raise ApplianceError(
                f"Cannot write to stdout, which is closed or full ({error.strerror}). Send it to a file or a terminal."
            ) from error


class _Messages(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def prepare_streams() -> None:
    # A closed descriptor's number would go to the next file that is opened, and output would land in that.
    for descriptor, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)):
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
            os.set_inheritable(descriptor, True)
    sys.stdin = sys.stdin or io.StringIO()
    if sys.stdout is sys.__stdout__:
        sys.stdout = _text(_Results(1, "w", closefd=False), sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _text(_Messages(2, "w", closefd=False), sys.stderr)


def _text(raw: io.FileIO, original: Any) -> io.TextIOWrapper:
    """Each line is flushed, so that a fault shows while it can be told. A model's text may not fit the encoding."""
    return io.TextIOWrapper(io.BufferedWriter(raw), original and original.encoding, "replace", line_buffering=True)
