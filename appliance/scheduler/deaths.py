"""Finds the call that kills a worker. Those it had begun are tried singly, and only one that kills it again fails.

A call fails only once the worker has answered another, which shows that the machine is not at fault. Where no other
comes by itself, a control is asked: a waiting call on other material, or failing that a very short one.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from appliance.core.backend import LoadedModel, WorkerDied
from appliance.core.calls import CHECK, Call, Reply
from appliance.core.errors import OperatorError
from appliance.core.models import Model
from appliance.scheduler.own_calls import warm_up_for
from appliance.scheduler.record import Record

_MOST_IN_A_ROW = 3
_REMEDY = "Check that there is enough memory, and that llama.cpp can run this file."


@dataclass
class _Streak:
    """The deaths of one model since it last answered."""

    deadly: dict[str, tuple[Call, Reply]] = field(default_factory=dict)
    cause: str = ""
    control_asked: bool = False  # a waiting call, that is
    control_died: bool = False
    short_control_asked: bool = False


class Deaths:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._suspects: set[str] = set()
        self._streaks: dict[str, _Streak] = defaultdict(_Streak)
        self._deadly_material: dict[str, set[str]] = defaultdict(set)

    def suspects(self, call: Call) -> bool:
        return call.key in self._suspects

    def note(self, model: Model, wave: list[Call], ready: dict[str, Call], death: WorkerDied) -> None:
        """Takes a call that is found deadly out of `ready`, unless a control is due: it then stays for `examine`."""
        streak = self._streaks[model.name]
        if not wave or streak.short_control_asked:
            raise OperatorError(
                f"The process that holds {model.name} dies whatever it is asked ({death}). {_REMEDY}"
            ) from death
        streak.cause, streak.control_died = str(death), streak.control_asked
        if len(wave) == 1 and self.suspects(call := wave[0]) and call.key in ready:
            streak.deadly.setdefault(call.key, (call, Reply(failure=f"the engine crashed on it ({death})")))
            self._deadly_material[model.name].add(_material(call))
            if len(streak.deadly) < _MOST_IN_A_ROW and len(ready) > 1:
                del ready[call.key]
        self._suspects |= (death.begun & ready.keys()) or {call.key for call in wave}

    def awaits_control(self, call: Call) -> bool:
        return call.key in self._streaks[call.model.name].deadly

    async def examine(self, call: Call, ready: dict[str, Call], loaded: LoadedModel, load_id: int) -> None:
        """Asks a control in the place of a deadly call. It returns if the calls were at fault."""
        name, stops = call.model.name, self._record.note("stopped_by_deaths") or []
        streak = self._streaks[name]
        if not streak.control_died and name not in stops and (control := self._other_than(call, ready)):
            streak.control_asked = True
        else:
            short = warm_up_for(call)
            control = replace(short, prompt=replace(short.prompt, timed=call.prompt.timed))
            streak.short_control_asked = True
        async for replies in loaded.run([control]):
            self._record.add_own(CHECK, control, replies[control.key], load_id)
        if streak.control_died:
            # Another program may hold the memory that calls of a real size need. The run stops for that only once.
            self._record.add_notes(stopped_by_deaths=[*stops, name])
            raise OperatorError(
                f"The process that holds {name} dies whatever this run asks of it ({streak.cause}), though it answers "
                f"a very short call. {_REMEDY} When the run goes on, each call that still kills it fails."
            )

    def _other_than(self, deadly: Call, ready: dict[str, Call]) -> Call | None:
        """The least likely to be deadly itself: it lacks the lines that the deadly calls share, and is short."""
        known = self._deadly_material[deadly.model.name]
        others = (c for c in reversed(ready.values()) if c.phase == deadly.phase and _material(c) not in known)
        shared = Counter(line for material in known for line in set(material.splitlines()))

        def risk(call: Call) -> tuple[int, int]:
            return sum(shared[line] for line in set(_material(call).splitlines())), len(_material(call))

        return min(others, key=risk, default=None)

    def failures_of(self, name: str) -> list[tuple[Call, Reply]]:
        """To be asked once the worker has shown that the calls were at fault, and not the machine."""
        return list(self._streaks.pop(name, _Streak()).deadly.values())


def _material(call: Call) -> str:
    return call.prompt.messages[-1].text if call.prompt.messages else str(call.prompt.form)
