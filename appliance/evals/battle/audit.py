"""Before the duels, each juror shows that it can tell an intact answer from a spoiled one."""

import math
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

from appliance.core.asking import Asking, together
from appliance.core.models import Model
from appliance.core.seeds import shuffled
from appliance.evals.battle.duels import Outcome, judge_both_ways
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Audit, Question

CONTROLS = 16
_GUESSERS_PASS = 0.04  # the most often that a juror who guesses may pass; that takes 12 hits of 16
_FEWEST_WORDS = 6  # a shorter text, or one in a script without spaces, is scrambled by character


async def audit_jury(rules: Rules, questions: list[Question], answers: list[Answer]) -> list[Audit]:
    if not rules.version.audits_jury:
        return []
    by_id = {question.id: question for question in questions}
    usable = [answer for answer in answers if answer.text and answer.text.strip(answer.text[0])]
    usable = shuffled(usable, rules.seed, "audit", lambda answer: f"{answer.question}/{answer.model}")
    return await together(_audit(rules, juror, by_id, usable) for juror in rules.jury.jurors)


async def _audit(rules: Rules, juror: Model, questions: dict[str, Question], answers: list[Answer]) -> Audit:
    allowed = {model.name for model in rules.contestants if rules.jury.may_judge(juror, [model])}

    def usable() -> Iterator[Answer]:
        return (answer for answer in answers if answer.model in allowed)

    def judge(number: int) -> Asking[Outcome | None]:
        intact = controls[number]
        texts = str(intact.text), _spoiled(intact, usable(), number, rules.seed)
        return judge_both_ways(rules, f"audit/c{number}", juror, questions[intact.question], *texts)

    controls = list(islice(cycle(usable()), CONTROLS))
    outcomes = await together(map(judge, range(len(controls))))
    # A control without a verdict says nothing of the juror's judgement, and is no miss.
    winners = [outcome.winner for outcome in outcomes if outcome]
    hits, count = winners.count("a"), len(winners)
    by_chance = sum(math.comb(count, each) for each in range(hits, count + 1)) / 2**count
    return Audit(juror.name, hits, count, passed=by_chance <= _GUESSERS_PASS if controls else None)


def _spoiled(intact: Answer, others: Iterable[Answer], number: int, seed: int) -> str:
    """For even numbers an answer to another question, and for odd ones the answer's own words in disorder."""
    text = str(intact.text)
    off_topic = (str(other.text) for other in others if other.question != intact.question and other.text != text)
    # The nearest in length, so that a taste for long answers earns no hit.
    if number % 2 == 0 and (nearest := _nearest_in_length(off_topic, len(text))):
        return nearest
    pieces, joint = (text.split(), " ") if len(set(text.split())) >= _FEWEST_WORDS else (list(text), "")
    disordered = [pieces[place] for place in shuffled(range(len(pieces)), seed, f"scramble/{number}", str)]
    return joint.join(disordered if disordered != pieces else [*pieces[1:], pieces[0]])


def _nearest_in_length(texts: Iterable[str], length: int) -> str | None:
    """As `min`, but it stops at a perfect match, which saves most of the search among thousands of answers."""
    nearest = None
    for text in texts:
        if nearest is None or abs(len(text) - length) < abs(len(nearest) - length):
            nearest = text
        if len(text) == length:
            break
    return nearest
