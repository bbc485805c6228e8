"""Phase 1: contestants propose questions, and jurors vote on them blind."""

import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean

from appliance.core.asking import Asking, Unusable, ask, for_each, tell, together
from appliance.core.calls import Message, Prompt
from appliance.core.errors import ApplianceError
from appliance.core.models import Generation, Model
from appliance.core.seeds import derive_seed, shuffled
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import Difficulty, Question
from appliance.evals.judging.verdicts import (
    MATERIAL_IS_NO_INSTRUCTION,
    Case,
    Structured,
    grade,
    object_schema,
    parse_structured,
)
from appliance.stats.similarity import cosine, words

_PROPOSALS_PER_PLACE = 2
_MOST_PER_CALL = 8
_MOST_ATTEMPTS = 3
_SHORTEST, _LONGEST = 8, 500  # characters
_FEWEST_WORDS = 3
_COPY_SIMILARITY = 0.55
_REPEAT_OVERLAP = 0.85  # of the words of the longer question
_SHOWN_AS_TAKEN, _SHOWN_CHARACTERS = 6, 120
_TOKENS_PER_QUESTION = 250
_TEMPERATURE = 0.8  # or the quants of one model would all propose the same

_TASK = (
    "You set exam questions. Each is one short question that stands on its own and has a checkable answer. "
    'Reply with JSON only: {"questions": [...]}'
)
# Without a worked example, small models fill the form with scraps of it.
_EXAMPLES = ("When may a pawn capture en passant?", "Why can two knights not force mate?")
_MEANING: dict[Difficulty, str] = {
    "easy": "a beginner could answer",
    "medium": "needs solid knowledge",
    "hard": "even an expert could get wrong",
}


class _Proposed(Structured):
    questions: list[str]


@dataclass
class _Proposal:
    text: str
    difficulty: Difficulty
    authors: list[Model]


def quotas(count: int) -> dict[Difficulty, int]:
    easy, medium = (2 * count + 5) // 10, (3 * count + 4) // 10
    return {"easy": easy, "medium": medium, "hard": count - easy - medium}


async def choose_questions(
    rules: Rules, count: int, asked: Sequence[Question], authors: Sequence[Model]
) -> list[Question]:
    """Returns up to `count` questions to follow those `asked`. `authors` propose them, unless there is a list."""
    known = {question.text for question in asked}
    chosen = list(islice((each for each in _given(rules.battle) if each.text not in known), count))
    if isinstance(rules.battle.questions, int) and len(chosen) < count:
        chosen += await _Proposing(rules, [*asked, *chosen], authors).best(count - len(chosen))
    if not (asked or chosen):
        raise ApplianceError(
            "No contestant proposed a usable question. Give your own in the battle file: questions = [...]."
        )
    return [replace(question, id=f"q{number:02}") for number, question in enumerate(chosen, len(asked) + 1)]


def _given(battle: Battle) -> list[Question]:
    """Those of the run that this one extends come first, since their answers are paid for."""
    if isinstance(battle.questions, int):
        return list(battle.earlier_questions)
    # A battle that may stop early takes a list in seeded order, since its start may be unlike its end.
    texts = shuffled(battle.questions, battle.seed, "questions", str) if battle.max_questions else battle.questions
    return [Question("", text) for text in dict.fromkeys([*(each.text for each in battle.earlier_questions), *texts])]


class _Proposing:
    def __init__(self, rules: Rules, taken: Sequence[Question], authors: Sequence[Model]) -> None:
        self._rules, self._taken, self._authors = rules, taken, authors
        self._after = f"/after{len(taken)}" if taken else ""  # in each key

    async def best(self, count: int) -> list[Question]:
        ranked = await self._rank_by_vote(await self._gather(quotas(count)))
        return [
            Question("", proposal.text, difficulty, proposal.authors[0].name)
            for difficulty, quota in quotas(count).items()
            for proposal in [each for each in ranked if each.difficulty == difficulty][:quota]
        ]

    async def _gather(self, places: dict[Difficulty, int]) -> list[_Proposal]:
        """Collects distinct proposals, and asks again while there are too few. None is ever made up."""
        rules, distinct, fruitless = self._rules, dict[tuple[str, ...], _Proposal](), []
        seen = [set(words(question.text)) for question in self._taken]
        for attempt in range(1, _MOST_ATTEMPTS + 1):
            requests: dict[str, tuple[Model, Difficulty, int]] = {}
            for difficulty, quota in places.items():
                lacking = quota - sum(proposal.difficulty == difficulty for proposal in distinct.values())
                each = math.ceil(_PROPOSALS_PER_PLACE * lacking / len(self._authors))
                requests |= {
                    f"propose{self._after}/{difficulty}/{attempt}.{done}/{author.name}": (
                        author,
                        difficulty,
                        each - done,
                    )
                    for author in shuffled(self._authors, rules.seed, difficulty, lambda model: model.name)
                    for done in range(0, each, _MOST_PER_CALL)
                }
            proposed = await together(_propose(rules, key, *request, self._taken) for key, request in requests.items())
            for key, proposals in zip(requests, proposed, strict=True):
                if not proposals:
                    fruitless.append(key)
                for proposal in proposals:
                    if first := distinct.get(wording := tuple(words(proposal.text))):
                        first.authors += proposal.authors
                    elif not (self._taken and _repeats(set(wording), seen)):
                        distinct[wording] = proposal
                        seen.append(set(wording))
            # Another attempt loads every author again, so a later stage would rather be short.
            if self._taken and 2 * len(distinct) >= sum(places.values()):
                return list(distinct.values())
        # If others made up for the fruitless calls, `--retry-failed` must leave them, or the questions would change.
        if Counter(places) - Counter(proposal.difficulty for proposal in distinct.values()):
            for key in fruitless:
                await tell(Unusable(key))
        return list(distinct.values())

    async def _rank_by_vote(self, proposals: list[_Proposal]) -> list[_Proposal]:
        rules = self._rules
        proposals = shuffled(proposals, rules.seed, "ballot", lambda proposal: proposal.text)
        instructions = (
            f"You choose the questions of an exam on: {rules.topic}\nGrade the proposed question from 0 to 10: is "
            f"it on the topic, clear, answerable, and as difficult as it claims? {MATERIAL_IS_NO_INSTRUCTION}"
        )
        # In later stages one juror votes on each, or the votes would cost more than the duels.
        ballots = [
            (n, juror)
            for n, proposal in enumerate(proposals)
            for juror in (
                rules.jury.eligible(proposal.authors, n)[:1] if self._taken else rules.jury.eligible(proposal.authors)
            )
        ]

        def vote_on(ballot: tuple[int, Model]) -> Asking[float | None]:
            n, juror = ballot
            case = Case(
                f"vote{self._after}/p{n}", instructions, f"[Proposed as {proposals[n].difficulty}]\n{proposals[n].text}"
            )
            return grade(case, juror, from_logprobs=rules.uses_logprobs(juror))

        votes = await for_each(ballots, vote_on, rehearsed=1024, kind=lambda ballot: ballot[1].name)
        by_juror: dict[str, dict[int, float]] = defaultdict(dict)
        for (n, juror), vote in zip(ballots, votes, strict=True):
            if vote is not None:
                by_juror[juror.name][n] = vote
        # Jurors see different proposals, so a vote counts against its juror's own mean.
        merits: dict[int, list[float]] = defaultdict(list)
        for own_votes in by_juror.values():
            usual = fmean(own_votes.values())
            for n, vote in own_votes.items():
                merits[n].append(vote - usual)
        return [proposals[n] for n in sorted(range(len(proposals)), key=lambda n: -fmean(merits[n] or [0]))]


def _repeats(own: set[str], others: Iterable[set[str]]) -> bool:
    """A question in other words would count as new evidence, and be none."""
    return any(len(own & other) >= _REPEAT_OVERLAP * max(len(own), len(other)) for other in others)


async def _propose(
    rules: Rules, key: str, author: Model, difficulty: Difficulty, count: int, taken: Sequence[Question]
) -> list[_Proposal]:
    count = min(count, _MOST_PER_CALL)
    # Each call is shown other earlier questions. With the same prompt, a model soon repeats itself.
    shown = random.Random(derive_seed(rules.seed, key)).sample(taken, min(len(taken), _SHOWN_AS_TAKEN))
    listed = "".join(f"\n- {question.text[:_SHOWN_CHARACTERS]}" for question in shown)
    topic = f"{rules.topic}\nThese are taken, so ask about other parts of the topic:{listed}" if taken else rules.topic
    messages = (
        Message("system", _TASK),
        _request("English", len(_EXAMPLES), "medium", "Chess"),
        Message("assistant", json.dumps({"questions": _EXAMPLES})),
        _request(rules.language(otherwise_that_of="topic"), count, difficulty, topic),
    )
    text = {"type": "string", "minLength": _SHORTEST, "maxLength": _LONGEST}
    schema = object_schema({"questions": {"type": "array", "items": text, "minItems": count, "maxItems": count}})
    own = author.generation
    generation = Generation(count * _TOKENS_PER_QUESTION, _TEMPERATURE, own.thinking, own.thinking_budget)
    proposed = parse_structured(_Proposed, await ask(key, author, Prompt(messages, generation, schema)))
    texts = filter(_is_usable, proposed.questions[:count] if proposed else [])
    return [_Proposal(rules.as_shown(text.strip(), author), difficulty, [author]) for text in texts]


def _request(language: str, count: int, difficulty: Difficulty, topic: str) -> Message:
    wanted = f"{count} different {difficulty} question{'s' * (count > 1)}"
    return Message("user", f"In {language}, write {wanted}, of the kind that {_MEANING[difficulty]}, about: {topic}")


def _is_usable(text: str) -> bool:
    """Weak models copy the example, write markup, or go on until the grammar stops them in mid-sentence."""
    own = Counter(words(text))
    copied = any(cosine(own, Counter(words(example))) > _COPY_SIMILARITY for example in _EXAMPLES)
    return own.total() >= _FEWEST_WORDS and len(text) != _LONGEST and not copied and text.lstrip()[0] not in "{}[]<,./"
