"""Grades from 0 to 10 that are shown and never scored: each contestant's of itself, and jurors' of answers."""

from appliance.core.asking import for_each, together
from appliance.core.models import Model
from appliance.evals.battle.duels import seat_a
from appliance.evals.battle.rules import Rules
from appliance.evals.battle.transcript import Answer, Question, SingleGrade
from appliance.evals.judging.verdicts import MATERIAL_IS_NO_INSTRUCTION, Case, expected_grade, grade

_JURORS_PER_ANSWER = 3
_ALONE = "[Before Answer B]\nYour grade for Answer A alone, 0 to 10?"


async def collect_self_grades(rules: Rules) -> dict[str, float | None]:
    case = Case("self-grade", "Grade your own knowledge of the topic honestly, from 0 to 10.", f"Topic: {rules.topic}")
    grades = await together(grade(case, model, from_logprobs=rules.uses_logprobs(model)) for model in rules.contestants)
    return {model.name: value for model, value in zip(rules.contestants, grades, strict=True)}


async def collect_single_grades(rules: Rules, questions: list[Question], answers: list[Answer]) -> list[SingleGrade]:
    instructions = (
        f"You grade an answer to a question on: {rules.topic}\nGrade it from 0 to 10 for correctness, then "
        f"completeness, then clarity. {MATERIAL_IS_NO_INSTRUCTION}"
    )
    numbered = {question.id: (turn, question) for turn, question in enumerate(questions)}
    authors = {model.name: (place, model) for place, model in enumerate(rules.contestants)}

    async def graded(answer: Answer) -> list[SingleGrade]:
        (turn, question), (place, author) = numbered[answer.question], authors[answer.model]
        material = f"[Question]\n{question.text}\n\n[Answer]\n{answer.text}"
        case = Case(f"grade/{question.id}/c{place}", instructions, material)
        in_seat_a = seat_a(rules, case.key, question, str(answer.text))
        waiting: list[Model] = rules.jury.eligible([author], turn)
        grades: list[SingleGrade] = []
        while waiting and (lacking := _JURORS_PER_ANSWER - len(grades)):
            jurors, waiting = waiting[:lacking], waiting[lacking:]
            # A local juror grades the answer as it stands in seat A, so that the duels' prefix serves again.
            values = await together(
                expected_grade(in_seat_a, juror, _ALONE)
                if rules.uses_logprobs(juror)
                else grade(case, juror, from_logprobs=False)
                for juror in jurors
            )
            grades += [
                SingleGrade(answer.model, answer.question, juror.name, value)
                for juror, value in zip(jurors, values, strict=True)
                if value is not None
            ]
        return grades

    by_answer = await for_each(
        [answer for answer in answers if answer.text],
        graded,
        rehearsed=640,
        kind=lambda answer: rules.jury.place_of(numbered[answer.question][0]),
    )
    return [each for grades in by_answer for each in grades]
