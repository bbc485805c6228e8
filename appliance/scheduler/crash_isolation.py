"""Finds the call that crashes a worker. The calls in progress are retried singly, and one that crashes again fails.

It fails only once the worker has answered another call, which shows that the machine is not at fault. If none comes by
itself, a control is run: a waiting call with another text, or else a very short one.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from appliance.core.backend import LoadedModel, WorkerDied
from appliance.core.calls import CHECK, Call, Reply
from appliance.core.errors import OperatorError
from appliance.scheduler.own_calls import warm_up_for
from appliance.scheduler.record import Record

_MOST_IN_A_ROW = 3
_REMEDY = "Check that there is enough memory, and that llama.cpp can run this file."


@dataclass
class _Streak:
    """The crashes of one model since it last answered."""

    culprits: dict[str, tuple[Call, Reply]] = field(default_factory=dict)
    cause: str = ""
    control_asked: bool = False
    control_crashed: bool = False
    short_control_asked: bool = False


class CrashIsolation:
    def __init__(self, record: Record) -> None:
        self.suspects: set[str] = set()  # keys of the calls that must run singly
        self._record = record
        self._streaks: dict[str, _Streak] = defaultdict(_Streak)
        self._crashing_texts: dict[str, set[str]] = defaultdict(set)

    def note(self, name: str, wave: list[Call], ready: dict[str, Call], crash: WorkerDied) -> None:
        """Takes a call that crashed again out of `ready`, unless a control is to run in its place."""
        streak = self._streaks[name]
        if not wave or streak.short_control_asked:
            raise OperatorError(
                f"The process that holds {name} dies whatever it is asked ({crash}). {_REMEDY}"
            ) from crash
        streak.cause, streak.control_crashed = str(crash), streak.control_asked
        if len(wave) == 1 and (call := wave[0]).key in self.suspects and call.key in ready:
            streak.culprits.setdefault(call.key, (call, Reply(failure=f"the engine crashed on it ({crash})")))
            self._crashing_texts[name].add(_text_of(call))
            if len(streak.culprits) < _MOST_IN_A_ROW and len(ready) > 1:
                del ready[call.key]
        self.suspects |= (crash.begun & ready.keys()) or {call.key for call in wave}

    def awaits_control(self, call: Call) -> bool:
        return call.key in self._streaks[call.model.name].culprits

    async def run_control(self, call: Call, ready: dict[str, Call], loaded: LoadedModel, load_id: int) -> None:
        """Runs a control in place of `call`, and raises if the machine may be at fault."""
        name, stops = call.model.name, self._record.note("stopped_by_deaths") or []
        streak = self._streaks[name]
        if not streak.control_crashed and name not in stops and (control := self._safest(call, ready)):
            streak.control_asked = True
        else:
            control, streak.short_control_asked = warm_up_for(call), True
        async for replies in loaded.run([control]):
            self._record.add_own(CHECK, control, replies[control.key], load_id)
        if streak.control_crashed:
            # Another program may hold the memory that calls of a real size need. The run stops for that only once.
            self._record.add_notes(stopped_by_deaths=[*stops, name])
            raise OperatorError(
                f"The process that holds {name} dies whatever this run asks of it ({streak.cause}), though it answers "
                f"a very short call. {_REMEDY} When the run goes on, each call that still kills it fails."
            )

    def _safest(self, culprit: Call, ready: dict[str, Call]) -> Call | None:
        """Picks a short waiting call that shares the fewest lines with those that crashed."""
        known = self._crashing_texts[culprit.model.name]
        others = (c for c in reversed(ready.values()) if c.phase == culprit.phase and _text_of(c) not in known)
        shared = Counter(line for text in known for line in set(text.splitlines()))

        def risk(call: Call) -> tuple[int, int]:
            return sum(shared[line] for line in set(_text_of(call).splitlines())), len(_text_of(call))

        return min(others, key=risk, default=None)

    def take_failures(self, name: str) -> list[tuple[Call, Reply]]:
        """Ends the model's streak, once its worker has answered, and returns the calls that fail."""
        return list(self._streaks.pop(name, _Streak()).culprits.values())


def _text_of(call: Call) -> str:
    return call.prompt.messages[-1].text if call.prompt.messages else str(call.prompt.form)
