"""Before the duels, each juror shows that it can tell an intact answer from a spoiled one."""

from itertools import cycle, islice

from appliance.core.asking import together
from appliance.core.models import Model
from appliance.core.seeds import shuffled
from appliance.methods.battle.duels import judge_both_ways
from appliance.methods.battle.rules import Rules
from appliance.methods.battle.transcript import Answer, Audit, Question

CONTROLS = 16
PASS_MARK = 12  # a guesser reaches it 3.8% of the time
_FEWEST_WORDS = 6  # a shorter text, or one in a script without spaces, is scrambled by character


async def audit_jury(rules: Rules, questions: list[Question], answers: list[Answer]) -> list[Audit]:
    if rules.as_published:
        return []
    by_id = {question.id: question for question in questions}
    return await together(_audit(rules, juror, by_id, answers) for juror in rules.jury.jurors)


async def _audit(rules: Rules, juror: Model, questions: dict[str, Question], answers: list[Answer]) -> Audit:
    allowed = {model.name for model in rules.contestants if rules.jury.may_judge(juror, [model])}
    usable = [answer for answer in answers if answer.model in allowed and len(set(answer.text or "")) > 1]
    usable = shuffled(usable, rules.seed, "audit", lambda answer: f"{answer.question}/{answer.model}")
    controls = [
        (questions[intact.question], str(intact.text), _spoiled(intact, usable, number, rules.seed))
        for number, intact in enumerate(islice(cycle(usable), CONTROLS))
    ]
    outcomes = await together(
        judge_both_ways(rules, f"audit/c{number}", juror, *control) for number, control in enumerate(controls)
    )
    hits = sum(outcome is not None and outcome.winner == "a" for outcome in outcomes)
    return Audit(juror.name, hits, len(controls), passed=hits >= PASS_MARK if controls else None)


def _spoiled(intact: Answer, others: list[Answer], number: int, seed: int) -> str:
    """By turns an answer to another question, and the answer's own words in disorder."""
    text = str(intact.text)
    off_topic = [str(other.text) for other in others if other.question != intact.question and other.text != text]
    if number % 2 == 0 and off_topic:
        # The nearest in length, so that a taste for long answers earns no hit.
        return min(off_topic, key=lambda other: abs(len(other) - len(text)))
    pieces, joint = (text.split(), " ") if len(set(text.split())) >= _FEWEST_WORDS else (list(text), "")
    disordered = [pieces[place] for place in shuffled(range(len(pieces)), seed, f"scramble/{number}", str)]
    return joint.join(disordered if disordered != pieces else [*pieces[1:], pieces[0]])
