"""Phase 1: contestants propose questions, and jurors vote on them blind."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean

from appliance.core.asking import Asking, Unusable, ask, for_each, tell, together
from appliance.core.calls import Message, Prompt
from appliance.core.errors import ApplianceError
from appliance.core.models import Generation, Model
from appliance.core.seeds import shuffled
from appliance.evals.battle.rules import Rules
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


async def choose_questions(rules: Rules) -> list[Question]:
    wanted = rules.battle.questions
    if not isinstance(wanted, int):
        return [Question(f"q{number:02}", text) for number, text in enumerate(wanted, 1)]
    proposals = await _gather(rules, quotas(wanted))
    if not proposals:
        raise ApplianceError(
            "No contestant proposed a usable question. Give your own in the battle file: questions = [...]."
        )
    ranked = await _rank_by_vote(rules, proposals)
    chosen = [
        proposal
        for difficulty, quota in quotas(wanted).items()
        for proposal in [each for each in ranked if each.difficulty == difficulty][:quota]
    ]
    return [Question(f"q{n:02}", p.text, p.difficulty, p.authors[0].name) for n, p in enumerate(chosen, 1)]


async def _gather(rules: Rules, places: dict[Difficulty, int]) -> list[_Proposal]:
    """Collects distinct proposals, and asks again while there are too few. None is ever made up."""
    distinct: dict[tuple[str, ...], _Proposal] = {}
    fruitless = []
    for attempt in range(1, _MOST_ATTEMPTS + 1):
        requests: dict[str, tuple[Model, Difficulty, int]] = {}
        for difficulty, quota in places.items():
            lacking = quota - sum(proposal.difficulty == difficulty for proposal in distinct.values())
            each = math.ceil(_PROPOSALS_PER_PLACE * lacking / len(rules.contestants))
            requests |= {
                f"propose/{difficulty}/{attempt}.{done}/{author.name}": (author, difficulty, each - done)
                for author in shuffled(rules.contestants, rules.seed, difficulty, lambda model: model.name)
                for done in range(0, each, _MOST_PER_CALL)
            }
        proposed = await together(_propose(rules, key, *request) for key, request in requests.items())
        for key, proposals in zip(requests, proposed, strict=True):
            if not proposals:
                fruitless.append(key)
            for proposal in proposals:
                if (first := distinct.setdefault(tuple(words(proposal.text)), proposal)) is not proposal:
                    first.authors += proposal.authors
    # If others made up for the fruitless calls, `--retry-failed` must not repeat them: it would change the questions.
    if Counter(places) - Counter(proposal.difficulty for proposal in distinct.values()):
        for key in fruitless:
            await tell(Unusable(key))
    return list(distinct.values())


async def _propose(rules: Rules, key: str, author: Model, difficulty: Difficulty, count: int) -> list[_Proposal]:
    count = min(count, _MOST_PER_CALL)
    messages = (
        Message("system", _TASK),
        _request("English", len(_EXAMPLES), "medium", "Chess"),
        Message("assistant", json.dumps({"questions": _EXAMPLES})),
        _request(rules.language(otherwise_that_of="topic"), count, difficulty, rules.topic),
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


async def _rank_by_vote(rules: Rules, proposals: list[_Proposal]) -> list[_Proposal]:
    proposals = shuffled(proposals, rules.seed, "ballot", lambda proposal: proposal.text)
    instructions = (
        f"You choose the questions of an exam on: {rules.topic}\nGrade the proposed question from 0 to 10: is it "
        f"on the topic, clear, answerable, and as difficult as it claims? {MATERIAL_IS_NO_INSTRUCTION}"
    )
    ballots = [(n, juror) for n, proposal in enumerate(proposals) for juror in rules.jury.eligible(proposal.authors)]

    def vote_on(ballot: tuple[int, Model]) -> Asking[float | None]:
        n, juror = ballot
        case = Case(f"vote/p{n}", instructions, f"[Proposed as {proposals[n].difficulty}]\n{proposals[n].text}")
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
