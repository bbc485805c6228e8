"""The child process that holds one model. Its exit frees all the memory, on the GPU too."""

import os
import pickle
import queue
import sys
import threading
from typing import Any

from appliance.backends.llama.messages import LENGTH, Begun, Finished, Idle, Stopped, frame
from appliance.core.errors import OperatorError


def _listen(inbox: "queue.SimpleQueue[Any]") -> None:
    """The pipe closes when the parent ends, however it ends, and the worker goes with it mid-step."""
    try:
        with open(0, "rb") as pipe:
            while head := pipe.read(LENGTH.size):
                inbox.put(pickle.loads(pipe.read(LENGTH.unpack(head)[0])))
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

    from appliance.backends.llama.engine import Engine

    try:
        engine = Engine(inbox.get())
        while True:
            send(Idle(engine.facts))
            for replies in engine.run(inbox.get(), lambda key: send(Begun(key))):
                send(Finished(replies))
    except OperatorError as error:
        send(Stopped(str(error)))


if __name__ == "__main__":
    main()
