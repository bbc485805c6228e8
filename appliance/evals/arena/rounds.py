"""What happened in the arena, as the record keeps it."""

from dataclasses import dataclass, field

Scores = dict[str, float]  # by contestant


@dataclass(frozen=True)
class Utterance:
    """A contestant's part in one turn."""

    text: str | None  # None after a technical failure, which takes it out of the round
    cut_off: bool = False
    drafts: dict[str, str | None] = field(default_factory=dict)  # of a council's members
    calls: list[str] = field(default_factory=list)  # their keys, for the cost


@dataclass(frozen=True)
class Turn:
    said: dict[str, Utterance]
    live: Scores | None = None  # 0 to 10


@dataclass(frozen=True)
class Round:
    scenario: str
    turns: list[Turn]
    ballots: dict[str, Scores]  # by judge, 0 to 100
    aspects: list[str] = field(default_factory=list)
    misses: dict[str, dict[str, list[bool]]] = field(default_factory=dict)  # by judge and contestant, for each aspect


@dataclass(frozen=True)
class TurnScored:
    """Told to whoever draws the race."""

    scenario: str
    turns: int
    scores: Scores
