"""Counts and warnings that hold wherever models answer and others judge."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

SAME_FAMILY = "same_family_jury is set: jurors may judge their own family, and may favour it."
_CUT_OFF_SHARE = 0.2


class Answered(Protocol):
    @property
    def text(self) -> str | None: ...

    @property
    def cut_off(self) -> bool: ...


@dataclass(frozen=True)
class AnswerCounts:
    asked: int
    failed: int
    empty: int
    cut_off: int


def count_answers(answers: Sequence[Answered]) -> AnswerCounts:
    texts = [each.text for each in answers]
    return AnswerCounts(len(texts), texts.count(None), texts.count(""), sum(each.cut_off for each in answers))


def about_answers(counts: Mapping[str, AnswerCounts], *, if_empty: str, if_failed: str) -> Iterator[str]:
    for kind, share, what, consequence in (
        ("cut_off", _CUT_OFF_SHARE, "cut off at max_tokens", "They were judged as they stand; raise max_tokens."),
        ("empty", 0, "empty", if_empty),
        ("failed", 0, "lost to technical failures", if_failed),
    ):
        numbers = ((name, getattr(own, kind), own.asked) for name, own in counts.items())
        if hit := [f"{name} {number} of {asked}" for name, number, asked in numbers if number > share * asked]:
            yield f"Answers {what}: {', '.join(hit)}. {consequence}"


def about_thin_evidence(names: Iterable[str], cases: str) -> Iterator[str]:
    if listed := ", ".join(sorted(names)):
        yield f"Placed after the others, with fewer than half as many {cases}: {listed}."


def jury_rule(same_family_jury: bool) -> str:
    """For the name of a leaderboard's pool."""
    return "judges of any family" if same_family_jury else "judges of other families"
