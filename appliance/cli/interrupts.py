"""Makes Ctrl-C a KeyboardInterrupt, wherever it strikes. A service manager's stop is handled in the same way."""

import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer

_AGAIN_AFTER_S = 0.05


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
