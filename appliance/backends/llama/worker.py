"""The child process that holds one model, or answers a probe. Its exit frees all the memory, on the GPU too."""

import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

from appliance.backends.llama.messages import (
    AskBuild,
    AskCards,
    AskUsage,
    Build,
    Load,
    Refused,
    Started,
    frame,
    read_frame,
)
from appliance.core.errors import OperatorError
from appliance.core.llama_build import load_failure


def _listen(inbox: "queue.SimpleQueue[Any]") -> None:
    """Queues messages, and ends the worker at once when the pipe closes, however the parent ended."""
    try:
        with open(0, "rb") as pipe:
            while (message := read_frame(pipe)) is not None:
                inbox.put(message)
    finally:
        os._exit(0)


def main() -> None:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    outbox = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever native code prints stays out of the messages

    def send(message: object) -> None:
        outbox.write(frame(message))
        outbox.flush()

    try:
        from appliance.backends.llama.library import LlamaError
    except (ImportError, OSError, RuntimeError) as error:
        send(OperatorError(load_failure(str(error))))
        return
    while True:
        try:
            if isinstance(message := inbox.get(), Load):
                _serve(message, inbox.get, send)
            else:
                send(_answer(message))
        except OperatorError as error:
            send(OperatorError(str(error)))
        except LlamaError as error:
            send(Refused(str(error)))


def _serve(load: Load, receive: Callable[[], Any], send: Callable[[object], None]) -> None:
    from appliance.backends.llama.model_runner import ModelRunner

    runner = ModelRunner(load)
    while True:
        send(runner.facts)
        for replies in runner.run(receive(), lambda key: send(Started(key))):
            send(replies)


def _answer(question: AskBuild | AskCards | AskUsage) -> object:
    from appliance.backends.llama import devices, library, native

    match question:
        case AskBuild():
            return Build(library.engine_build(), devices.supports_rpc(), library.STARTUP_ERRORS)
        case AskCards(server):
            return devices.cards_of(server)
        case AskUsage(skeleton, offload, params):
            return native.measure(skeleton, offload, params)


if __name__ == "__main__":
    main()
