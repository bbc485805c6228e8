"""What a shell may do to a command: close or fill its streams, or interrupt it.

A lost result is an error, and lost progress stops no run. Ctrl-C is a KeyboardInterrupt wherever it strikes, and so is
a service manager's stop.
"""

import io
import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer
from typing import Any

from appliance.core.errors import ApplianceError

_AGAIN_AFTER_S = 0.05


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


@contextmanager
def interruptible() -> Iterator[None]:
    """During an import, extension modules and class bodies turn a KeyboardInterrupt into errors of their own."""
    with ExitStack() as restore:
        # asyncio cancels its tasks only in the place of Python's own handler, so a pipe has to tell that a signal came.
        signalled, writer = os.pipe()
        for end in (signalled, writer):
            restore.callback(os.close, end)
        os.set_blocking(writer, False)
        restore.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt))
        restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = _on_unraisable
        try:
            yield
        except Exception as error:
            if select.select([signalled], [], [], 0)[0] and signal.SIGINT in os.read(signalled, 1024):
                raise KeyboardInterrupt from error
            raise


def _interrupt(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGINT)


def _on_unraisable(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception in a finalizer or a weak reference's callback, and the command would go on."""
    if lost.exc_type is KeyboardInterrupt:
        Timer(_AGAIN_AFTER_S, _interrupt).start()
    else:
        sys.__unraisablehook__(lost)
