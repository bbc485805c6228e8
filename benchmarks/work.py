"""Counts a battle's work in texts: those that are written, and those that are read."""

import re
from collections import Counter
from itertools import accumulate

from appliance.core.calls import Call
from appliance.evals.battle.transcript import Transcript

# The units. Reading the answer under attack is part of a challenge's text.
ANSWER, CHALLENGE, READING, GRADE, LOAD = "answer", "challenge", "reading", "grade", "load"
WRITTEN = {"answer": ANSWER, "consistency": ANSWER, "attack": CHALLENGE, "defence": CHALLENGE}  # by phase

# In readings of one answer. An attack reads one text and a defence two.
_COSTS = {ANSWER: 1.6, CHALLENGE: 1.6 + 1.5, READING: 1.0}
_SECTION = re.compile(r"\n\n(?=\[(?:Answer|Answer [AB]|Criticism|Defence)\]\n)")


class Work:
    """A juror reads a text again only where something else came before it, as with a prompt cache."""

    def __init__(self) -> None:
        self.units: Counter[str] = Counter()
        self._read: set[tuple[str, int]] = set()

    def count(self, call: Call) -> None:
        if call.phase in WRITTEN:
            self.units[WRITTEN[call.phase]] += 1
        elif call.phase == "grade":  # it reads what seat A has read, and costs only its question
            self.units[GRADE] += 1
        elif call.phase in ("duel", "audit", "ruling"):
            sections = _SECTION.split(call.prompt.messages[-1].text.rpartition("\n\n")[0])
            _, *prefixes = accumulate(sections)
            self._read.update((call.model.name, hash(prefix)) for prefix in prefixes)
            self.units[READING] = len(self._read)


def loads_in(transcript: Transcript) -> int:
    """With one local juror, who is loaded three times in the first stage, as each contestant is."""
    return 3 * (len(transcript.self_grades) + 1) + sum(len(stage.contestants) + 1 for stage in transcript.stages[1:])


def in_readings(units: dict[str, float]) -> float:
    return sum(cost * units[unit] for unit, cost in _COSTS.items())
