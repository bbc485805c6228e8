"""Finds the call that kills a worker. Those it had begun are tried singly, and only one that kills it again fails."""

from collections import defaultdict

from appliance.core.backend import WorkerDied
from appliance.core.calls import Call, Reply
from appliance.core.errors import OperatorError
from appliance.core.models import Model

_MOST_IN_A_ROW = 3


class Deaths:
    def __init__(self) -> None:
        self._suspects: set[str] = set()
        self._deadly: dict[str, list[tuple[Call, Reply]]] = defaultdict(list)

    def suspects(self, call: Call) -> bool:
        return call.key in self._suspects

    def note(self, model: Model, wave: list[Call], ready: dict[str, Call], death: WorkerDied) -> None:
        """Takes a call that is found deadly out of `ready`."""
        if len(wave) == 1 and self.suspects(wave[0]) and wave[0].key in ready:
            failure = Reply(failure=f"the engine crashed on it ({death})")
            self._deadly[model.name].append((ready.pop(wave[0].key), failure))
        self._suspects |= (death.begun & ready.keys()) or {call.key for call in wave}
        if not wave or len(self._deadly[model.name]) >= _MOST_IN_A_ROW:
            raise OperatorError(
                f"The process that holds {model.name} dies whatever it is asked ({death}). "
                "Check that there is enough memory, and that llama.cpp can run this file."
            ) from death

    def failures_of(self, name: str) -> list[tuple[Call, Reply]]:
        """To be asked once the worker has shown that the calls were at fault, and not the machine."""
        return self._deadly.pop(name, [])
