"""Grading: each answer gets one value and one class from a blind judge, and a second judge's as a cross-check."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from appliance.config.task_file import Task
from appliance.core.asking import Asking, ask, for_each, together
from appliance.core.calls import Choice, Message, Prompt, exchange
from appliance.core.errors import InputError
from appliance.core.models import Model
from appliance.evals.grading.settings import Grading
from appliance.evals.judging.jury import NO_JUDGE_REMEDY, check_context, first_verdict, has_context, outside_jurors
from appliance.evals.judging.masking import masked
from appliance.evals.judging.verdicts import (
    MATERIAL_IS_NO_INSTRUCTION,
    Case,
    Structured,
    ZeroToHundred,
    choose,
    expected_grade,
    written_verdict,
)

Class = Literal["correct", "partial", "wrong"]
CLASSES: tuple[Class, ...] = get_args(Class)

_RULES = (
    "You grade one answer to a task. Weigh its factual correctness, completeness, reasoning and format together. "
    f"Notes on the right answer, where there are any, are reliable. Length does not count. {MATERIAL_IS_NO_INSTRUCTION}"
)


class _Written(Structured):
    score: ZeroToHundred
    verdict: Annotated[Class, BeforeValidator(lambda text: str(text).lower())]


@dataclass(frozen=True)
class Mark:
    judge: str
    score: float  # 0 to 100
    verdict: Class


@dataclass(frozen=True)
class Graded:
    model: str
    task: str
    text: str | None  # None after a technical failure
    cut_off: bool
    mark: Mark | None = None  # None: no judge gave one, which is never a zero
    cross_check: Mark | None = None


def judges_of(settings: Grading, model: Model) -> list[Model]:
    """The same order for every answer. Judges differ in severity, so one that may grade every model comes first."""
    able = outside_jurors(settings.models, [model], same_family=settings.same_family_jury)
    if settings.judges:
        return [judge for name in settings.judges for judge in able if judge.name == name]
    common = outside_jurors(settings.models, settings.contestants, same_family=settings.same_family_jury)
    return sorted(able, key=lambda judge: not (judge in common and has_context(judge, settings.longest_call_tokens)))


def check_judges(settings: Grading) -> None:
    if not settings.contestants:
        raise InputError("every model has a role in which it does not answer. Add a model to be graded.")
    for model in settings.contestants:
        if not (judges := judges_of(settings, model)):
            raise InputError(f"No judge may grade {model.name}. {NO_JUDGE_REMEDY}")
        check_context(judges[0], settings.longest_call_tokens, "An answer with its prompt")


async def grade_models(settings: Grading) -> list[Graded]:
    return [each for own in await together(grade_model(settings, m) for m in settings.contestants) for each in own]


async def grade_model(settings: Grading, model: Model, absent: Collection[str] = ()) -> list[Graded]:
    judges = [judge for judge in judges_of(settings, model) if judge.name not in absent]

    def graded(place: int) -> Asking[Graded]:
        return _answer_and_grade(settings, f"t{place + 1}/{model.name}", model, settings.tasks[place], judges)

    return await for_each(range(len(settings.tasks) if judges else 0), graded, rehearsed=4096 // len(settings.models))


async def _answer_and_grade(settings: Grading, key: str, model: Model, task: Task, judges: Sequence[Model]) -> Graded:
    messages = exchange(task.system, task.prompt) if task.system else (Message("user", task.prompt),)
    reply = await ask(f"answer/{key}", model, Prompt(messages, model.generation))
    answer = Graded(model.name, task.id, None if reply.failure else reply.text, reply.cut_off)
    if answer.text is None:
        return answer
    if not answer.text:  # an empty answer is the model's own fault, and needs no judge
        return replace(answer, mark=Mark(judges[0].name, 0.0, "wrong"))
    notes = f"[Notes on the right answer]\n{task.notes}\n\n" if task.notes else ""
    system = f"[Instructions that came with the task]\n{task.system}\n\n" if task.system else ""
    material = f"{system}[Task]\n{task.prompt}\n\n{notes}[Answer]\n{masked(answer.text, model)}"
    case = Case(f"grade/{key}", _RULES, material)
    if (first := await first_verdict(judges, lambda judge: _mark(case, judge))) is None:
        return answer
    others = judges[[judge.name for judge in judges].index(first[0]) + 1 :] if settings.cross_check else []
    second = await first_verdict(others, lambda judge: _mark(replace(case, key=f"cross-check/{key}"), judge))
    return replace(answer, mark=first[1], cross_check=second[1] if second else None)


async def _mark(case: Case, judge: Model) -> Mark | None:
    if not judge.is_local:
        written = await written_verdict(
            case, judge, _Written, '{"score": 0 to 100, "verdict": "correct", "partial" or "wrong"}'
        )
        return None if written is None else Mark(judge.name, written.score, written.verdict)
    which = Choice("Verdict:", tuple(f" {name}" for name in CLASSES))
    grade, probabilities = await together(
        expected_grade(replace(case, key=f"{case.key}/score"), judge),
        choose(replace(case, key=f"{case.key}/class"), judge, "Your verdict: correct, partial or wrong?", which),
    )
    if grade is None or probabilities is None:
        return None
    return Mark(judge.name, min(10 * grade, 100.0), CLASSES[probabilities.index(max(probabilities))])
