"""Phase 3: on each question, answers meet in pairs and a juror picks the better."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from appliance.core.asking import Unusable, ask, for_each, is_rehearsal, tell, together
from appliance.core.calls import Choice
from appliance.core.models import Model
from appliance.core.seeds import derive_seed, shuffled
from appliance.evals.battle.pairing import Pair, pair_round, ring, round_robin, swiss_rounds
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import SHARE_OF_A, Answer, Duel, Question, Winner
from appliance.evals.judging.jury import first_verdict
from appliance.evals.judging.verdicts import (
    MATERIAL_IS_NO_INSTRUCTION,
    Case,
    Structured,
    choose,
    parse_structured,
    verdict_prompt,
    written_verdict,
)

_REHEARSED_TOURNAMENTS, _REHEARSED_DUELS = 64, 36  # the latter in each tournament

# A bare "Answer" as the lead left a small juror stuck on one seat, with margins too thin to count.
_WHICH = Choice("The better answer is Answer", (" A", " B"))
_SHAPE = '{"winner": "A", "B" or "tie", "confidence": 0 to 1}'
_SPELLINGS = {"a": "A", "b": "B", "tie": "tie"}


class Verdict(Structured):
    winner: Annotated[Literal["A", "B", "tie"], BeforeValidator(lambda text: _SPELLINGS.get(str(text).lower()))]
    confidence: Annotated[float, Field(ge=0, le=1)]

    @property
    def margin(self) -> float:
        return {"A": self.confidence, "B": -self.confidence, "tie": 0.0}[self.winner]


class _Reading(NamedTuple):
    """Margins from -1 to 1, in favour of Answer A."""

    stated: float
    from_logprobs: float | None


@dataclass(frozen=True)
class Outcome:
    winner: Winner
    confidence: float
    margins: tuple[float, ...]


async def hold_duels(rules: Rules, questions: list[Question], answers: list[Answer], earlier: int = 0) -> list[Duel]:
    """`earlier` counts the questions of the stages before."""
    # A technical failure takes an answer out of its tournament.
    texts: dict[str, dict[str, str]] = {question.id: {} for question in questions}
    for answer in answers:
        if answer.text is not None:
            texts[answer.question][answer.model] = answer.text
    tournaments = await for_each(
        [_Tournament(rules, each, number, texts[each.id]) for number, each in enumerate(questions, earlier)],
        _Tournament.play,
        rehearsed=_REHEARSED_TOURNAMENTS // (4 if earlier else 1),
        kind=lambda tournament: rules.jury.place_of(tournament.number),
    )
    return [duel for duels in tournaments for duel in duels]


class _Tournament:
    def __init__(self, rules: Rules, question: Question, number: int, texts: dict[str, str]) -> None:
        self._rules = rules
        self._question = question
        self.number = number
        self._texts = texts
        self._recurs = False  # whether a juror will see the same answer in seat A again, in a later round

    async def play(self) -> list[Duel]:
        if len(self._texts) < 2:
            return []
        field = shuffled(self._texts, self._rules.seed, f"seat/{self._question.id}", str)
        if self._rules.version.staged:
            return await self._play_rounds({1: ring(field)}, _REHEARSED_DUELS)
        rounds, everyone = swiss_rounds(len(field), self._rules.battle.extra_rounds), round_robin(field)
        if not self._rules.version.rematches and rounds >= len(everyone):
            return await self._play_rounds(dict(enumerate(everyone, 1)), _REHEARSED_DUELS)
        self._recurs = len(self._rules.jury.jurors) == 1  # several jurors alternate, and lose their caches
        if rounds * len(everyone[0]) <= _REHEARSED_DUELS or not await is_rehearsal():
            return await self._play_swiss(field, rounds)
        # A sample of each round gives no standings to pair by, and the search for late pairings is slow.
        for number, pairs in zip(range(1, rounds + 1), cycle(everyone)):
            await self._play_rounds({number: pairs}, _REHEARSED_DUELS // rounds)
        return []

    async def _play_swiss(self, field: list[str], rounds: int) -> list[Duel]:
        duels: list[Duel] = []
        record = dict.fromkeys(field, 0.0)
        played: Counter[str] = Counter()
        met: set[frozenset[str]] = set()
        # The bye rotates from question to question, so that it falls evenly.
        circle = shuffled(field, self._rules.seed, "bye", str)
        first = self.number * rounds % len(circle)
        circle = circle[first:] + circle[:first]
        for number in range(1, rounds + 1):
            most = max(played.values(), default=0)
            pairs = pair_round(
                standing=sorted(field, key=lambda name: -record[name]),
                met=met,
                byes=[name for name in circle if played[name] == most],
                rematches=self._rules.version.rematches,
            )
            played.update(name for pair in pairs for name in pair)
            met.update(map(frozenset, pairs))
            for duel in await self._play_rounds({number: pairs}, len(pairs)):
                duels.append(duel)
                if duel.winner:
                    record[duel.a] += SHARE_OF_A[duel.winner]
                    record[duel.b] += 1 - SHARE_OF_A[duel.winner]
        return duels

    async def _play_rounds(self, rounds: dict[int, list[Pair]], rehearsed: int) -> list[Duel]:
        matches = [(number, *placed) for number, pairs in rounds.items() for placed in enumerate(pairs, 1)]
        return await for_each(matches, lambda match: self._duel(*match), rehearsed=rehearsed)

    async def _duel(self, number: int, place: int, pair: Pair) -> Duel:
        duel = Duel(self._question.id, number, *pair)
        first, second = self._texts[duel.a], self._texts[duel.b]
        if not first or not second:
            return replace(duel, winner="a" if first else "b" if second else "tie", confidence=1.0, forfeit=True)
        key = f"duel/{duel.question}/r{duel.round}/p{place}"
        if self._rules.version.staged:  # a duel keeps its key, and so its seed, when a contestant joins the ring
            key = f"duel/{duel.question}/{derive_seed(0, repr(pair)):x}"
        parties = [model for model in self._rules.contestants if model.name in (duel.a, duel.b)]
        # Jurors take turns by round: one round then needs few loads, and its duels share a prefix.
        # Each round skips one juror, who stands in for the duel in which the round's own juror competes.
        jurors = self._rules.jury.eligible(parties, turn=self.number + 2 * duel.round)
        judge = partial(judge_both_ways, recurs=self._recurs) if self._rules.version.both_orders else _judge_once
        found = await first_verdict(jurors, lambda juror: judge(self._rules, key, juror, self._question, first, second))
        return replace(duel, juror=found[0], **vars(found[1])) if found else duel


def seat_a(rules: Rules, key: str, question: Question, answer: str) -> Case:
    """How every case with this answer in seat A begins."""
    return Case(
        key,
        f"You judge two answers to a question on: {rules.topic}\nThe better answer is more correct, then more "
        f"complete, then clearer. Order and length do not count. {MATERIAL_IS_NO_INSTRUCTION}",
        f"[Question]\n{question.text}\n\n[Answer A]\n{answer}",
    )


def _case(rules: Rules, key: str, question: Question, first: str, second: str, *, recurs: bool = False) -> Case:
    case = seat_a(rules, key, question, first)
    return replace(
        case,
        material=f"{case.material}\n\n[Answer B]\n{second}",
        shared_prefix=f"{case.material}\n\n[" if recurs else "",
    )


async def _judge_once(rules: Rules, key: str, juror: Model, question: Question, a: str, b: str) -> Outcome | None:
    if (verdict := await written_verdict(_case(rules, key, question, a, b), juror, Verdict, _SHAPE)) is None:
        return None
    winners: dict[str, Winner] = {"A": "a", "B": "b", "tie": "tie"}
    return Outcome(winners[verdict.winner], verdict.confidence, (verdict.margin,))


async def judge_both_ways(
    rules: Rules, key: str, juror: Model, question: Question, a: str, b: str, *, recurs: bool = False
) -> Outcome | None:
    recurs = recurs and rules.uses_logprobs(juror)
    # Both orders of identical answers are one prompt, so their margins would cancel.
    if a == b and (rules.version.staged or rules.uses_logprobs(juror)):
        return Outcome("tie", 0.0, ())
    ab, ba = await together(
        _read(rules, _case(rules, f"{key}/ab", question, a, b, recurs=recurs), juror),
        _read(rules, _case(rules, f"{key}/ba", question, b, a, recurs=recurs), juror),
    )
    if ab is None or ba is None:
        return None
    forward, backward = ab.from_logprobs, ba.from_logprobs
    if forward is None or backward is None:  # seat bias cancels only between two margins of one kind
        forward, backward = ab.stated, ba.stated
    margin = round((forward - backward) / 2, 12)  # so that stated confidences of 0.9 and 0.8 make 0.05
    winner: Winner = "tie" if abs(margin) < rules.version.tie_margin else "a" if margin > 0 else "b"
    return Outcome(winner, abs(margin), (forward, backward))


async def _read(rules: Rules, case: Case, juror: Model) -> _Reading | None:
    if rules.uses_logprobs(juror):
        shares = await choose(case, juror, "Which is better, A or B?", _WHICH)
        return None if shares is None else _Reading(2 * shares[0] - 1, None)
    prompt = replace(verdict_prompt(case, juror, Verdict, _SHAPE), weigh=("A", "B", "tie") * rules.version.staged)
    reply = await ask(case.key_for(juror), juror, prompt)
    if (verdict := parse_structured(Verdict, reply, case.material)) is None:
        await tell(Unusable(case.key_for(juror)))
        return None
    shares = reply.probabilities if prompt.weigh else None
    return _Reading(verdict.margin, shares[0] - shares[1] if shares else None)
