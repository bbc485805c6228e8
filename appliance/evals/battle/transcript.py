"""What happened in a battle. Scores and ranks are derived from it, and are no part of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from appliance.stats.duels import Duels

Difficulty = Literal["easy", "medium", "hard"]
Winner = Literal["a", "b", "tie"]
Ending = Literal["decided", "max_questions", "out_of_questions", "jury", "failures"]

SHARE_OF_A: dict[Winner, float] = {"a": 1.0, "tie": 0.5, "b": 0.0}


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    difficulty: Difficulty | None = None  # None for the user's own, which have no author either
    author: str | None = None


@dataclass(frozen=True)
class Answer:
    model: str
    question: str
    text: str | None  # None after a technical failure; empty where the model itself wrote nothing
    cut_off: bool = False


@dataclass(frozen=True)
class Duel:
    question: str
    round: int
    a: str
    b: str
    juror: str | None = None
    winner: Winner | None = None  # None: no juror gave a verdict
    confidence: float | None = None
    margins: tuple[float, ...] = ()  # of each order, in favour of the answer that was shown first
    forfeit: bool = False


@dataclass(frozen=True)
class Challenge:
    attacker: str
    defender: str
    question: str
    attack: str | None = None
    defence: str | None = None
    referee: str | None = None
    points: float | None = None
    justified: bool | None = None


@dataclass(frozen=True)
class SingleGrade:
    model: str
    question: str
    juror: str
    grade: float


@dataclass(frozen=True)
class Audit:
    juror: str
    hits: int
    controls: int
    passed: bool | None  # None: no control could be made from the answers that it may judge


@dataclass(frozen=True)
class Stage:
    questions: int  # of this stage and all before it
    contestants: tuple[str, ...]  # who played in it
    spent: float  # the share of the run's error rates that the looks up to its end have used


@dataclass(frozen=True)
class Transcript:
    self_grades: dict[str, float | None]
    questions: list[Question]
    answers: list[Answer]
    repeats: list[Answer]  # the further answers of the consistency phase
    duels: list[Duel]
    challenges: list[Challenge]
    grades: list[SingleGrade]
    audits: list[Audit]
    stages: tuple[Stage, ...] = ()  # none under the methods that have no stages
    ended: Ending | None = None  # None: it was stopped, or goes on

    def duel_arrays(self, models: Sequence[str]) -> Duels:
        places = {model: place for place, model in enumerate(models)}
        numbers = {question.id: number for number, question in enumerate(self.questions)}
        rows = [(places[d.a], places[d.b], SHARE_OF_A[d.winner], numbers[d.question]) for d in self.duels if d.winner]
        a, b, share, question = map(np.array, zip(*rows, strict=True))
        return Duels(len(models), a, b, share, question)
