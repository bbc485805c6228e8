"""Whether a juror can be believed.

Before the duels, each shows that it can tell an intact answer from a spoiled one. Afterwards its biases are measured.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice

from appliance.core.asking import Asking, together
from appliance.core.models import Model
from appliance.core.seeds import shuffled
from appliance.evals.battle.duels import Outcome, judge_both_ways
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Audit, Duel, Question, Transcript
from appliance.stats.summaries import mean

CONTROLS = 16
_FALSE_PASS_RATE = 0.04  # the most often that a juror who guesses may pass; that takes 12 hits of 16
_FEWEST_WORDS = 6  # a shorter text, or one in a script without spaces, is scrambled by character
_MOST_DOUBTFUL = 0.1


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
    return Audit(juror.name, hits, count, passed=by_chance <= _FALSE_PASS_RATE if controls else None)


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


@dataclass(frozen=True)
class Conduct:
    juror: str
    hits: int | None
    controls: int | None
    passed: bool | None  # None: not audited
    duels: int
    rulings: int
    grades: int
    seat_bias: float | None  # the mean margin for whichever answer it read first, from -1 to 1
    prefers_longer: float | None  # the share of its decided duels that the longer answer won
    agreement: float | None  # the share of its decided duels in which the other jurors' single grades agree


def conduct_of(transcript: Transcript, juror: str) -> Conduct:
    audit = next((audit for audit in transcript.audits if audit.juror == juror), None)
    duels = [duel for duel in transcript.duels if duel.juror == juror]
    lengths = {(answer.model, answer.question): float(len(answer.text or "")) for answer in transcript.answers}
    by_others = defaultdict(list)
    for grade in transcript.grades:
        if grade.juror != juror:
            by_others[grade.model, grade.question].append(grade.grade)
    return Conduct(
        juror=juror,
        hits=audit.hits if audit else None,
        controls=audit.controls if audit else None,
        passed=audit.passed if audit else None,
        duels=len(duels),
        rulings=sum(challenge.referee == juror for challenge in transcript.challenges),
        grades=sum(grade.juror == juror for grade in transcript.grades),
        seat_bias=mean(margin for duel in duels for margin in duel.margins),
        prefers_longer=_share_won_by_higher(duels, lengths),
        agreement=_share_won_by_higher(duels, {answer: sum(each) / len(each) for answer, each in by_others.items()}),
    )


def _share_won_by_higher(duels: list[Duel], values: dict[tuple[str, str], float]) -> float | None:
    compared = ((duel, values.get((duel.a, duel.question)), values.get((duel.b, duel.question))) for duel in duels)
    return mean(
        (duel.winner == "a") == (a > b)
        for duel, a, b in compared
        if duel.winner in ("a", "b") and a is not None and b is not None and a != b
    )


def doubt_about(transcript: Transcript) -> str | None:
    """Why the duels cannot name a winner, if they cannot."""
    failed = {audit.juror: audit for audit in transcript.audits if audit.passed is False}
    missing = sum(duel.winner is None for duel in transcript.duels)
    unsound = [duel.juror for duel in transcript.duels if duel.juror in failed]
    if missing + len(unsound) <= _MOST_DOUBTFUL * len(transcript.duels):
        return None
    jurors = ", ".join(f"{a.juror} with {a.hits} of {a.controls}" for a in failed.values() if a.juror in unsound)
    reasons = [f"{missing} got no verdict"] if missing else []
    if unsound:
        reasons.append(f"{len(unsound)} rest on a juror that failed the audit ({jurors})")
    remedy = "Add a stronger juror." if unsound else "Mend the juror, then: appliance resume --retry-failed"
    return f"No winner is named: of {len(transcript.duels)} duels, {' and '.join(reasons)}. {remedy}"
