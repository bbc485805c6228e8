"""A grading's result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from appliance.core.grouping import grouped
from appliance.core.models import Endpoint
from appliance.core.wording import counted
from appliance.evals.common.councils import Contestant
from appliance.evals.common.digest import GRADED_ANSWER, Evidence, Grades, Remark, hash_of, pool_of
from appliance.evals.common.redaction import public_model_id
from appliance.evals.common.result import Result, Run, common_result
from appliance.evals.grading.method import CLASSES, Graded, Mark
from appliance.evals.grading.settings import Grading
from appliance.evals.judging.answers import (
    SAME_FAMILY,
    AnswerCounts,
    about_answers,
    about_thin_evidence,
    count_answers,
    jury_rule,
)
from appliance.render.figures import figure
from appliance.stats.intervals import bounded_interval
from appliance.stats.summaries import mean, order_keys, thinly_measured

_LIMITS = (
    "A value is a judge's opinion of an answer, and holds for these prompts and this judge.",
    "An interval shows the chance in the choice of prompts, not a judge's errors.",
)
_MOST_AT_ODDS = 0.2  # correct with under 50, or wrong with more
_SHIPPED = "The notes on the right answers to the shipped prompts are model-labelled."

G = TypeVar("G", bound=Grading)


@dataclass(frozen=True)
class GradingRow:
    model: str
    overall: float | None  # the mean of all graded answers, not of the categories' means
    overall_interval: tuple[float, float] | None
    n: int
    categories: dict[str, float | None]
    correct: int
    partial: int
    wrong: int
    judges: list[str]
    answers: AnswerCounts


@dataclass(frozen=True)
class CrossCheck:
    judge: str
    second_judge: str
    n: int
    mean_difference: float | None
    mean_absolute_difference: float | None
    same_class: float | None


@dataclass(frozen=True)
class GradedQuestion:
    id: str
    category: str
    text: str
    notes: str
    system: str


@dataclass(frozen=True)
class GradedAnswer:
    model: str
    question: str
    text: str | None
    cut_off: bool
    mark: Mark | None
    cross_check: Mark | None


@dataclass(frozen=True, kw_only=True, repr=False)
class GradingResult(Result):
    same_family_jury: bool
    grading: list[GradingRow]
    cross_check: list[CrossCheck]
    questions: list[GradedQuestion]
    answers: list[GradedAnswer]
    limits: list[str]


def grading_result(run: Run[G], answers: list[Graded], warnings: Iterable[str] = ()) -> GradingResult:
    settings, by_model = run.settings, grouped(answers, lambda answer: answer.model)
    numbers = {task.id: number for number, task in enumerate(settings.tasks)}
    keys = order_keys(
        {model: {numbers[a.task]: a.mark.score for a in own if a.mark} for model, own in by_model.items()}
    )
    rows = [_row(settings, model, by_model[model]) for model in sorted(by_model, key=keys.__getitem__)]
    return GradingResult(
        **vars(common_result(run, [*warnings, *(_warnings(settings, rows, answers) if rows else [])])),
        same_family_jury=settings.same_family_jury,
        grading=rows,
        cross_check=_cross_check(answers),
        questions=[GradedQuestion(*vars(task).values()) for task in settings.tasks if rows],
        answers=[GradedAnswer(*vars(answer).values()) for answer in answers],
        limits=[*_LIMITS, _SHIPPED] if settings.shipped else [*_LIMITS],
    )


def _row(settings: Grading, model: str, answers: list[Graded]) -> GradingRow:
    marks = {answer.task: answer.mark for answer in answers if answer.mark}
    categories = {
        category: mean(marks[task.id].score for task in tasks if task.id in marks)
        for category, tasks in grouped(settings.tasks, lambda task: task.category).items()
    }
    scores, classes = [mark.score for mark in marks.values()], Counter(mark.verdict for mark in marks.values())
    return GradingRow(
        *(model, mean(scores), bounded_interval(scores, 0, 100), len(scores), categories),
        *(classes["correct"], classes["partial"], classes["wrong"]),
        sorted({mark.judge for mark in marks.values()}),
        count_answers(answers),
    )


def _cross_check(answers: list[Graded]) -> list[CrossCheck]:
    pairs = ((answer.mark, answer.cross_check) for answer in answers if answer.mark and answer.cross_check)
    return [
        CrossCheck(
            *(judge, second_judge, len(marks)),
            mean(second.score - first.score for first, second in marks),
            mean(abs(second.score - first.score) for first, second in marks),
            mean(first.verdict == second.verdict for first, second in marks),
        )
        for (judge, second_judge), marks in sorted(grouped(pairs, lambda pair: (pair[0].judge, pair[1].judge)).items())
    ]


def _warnings(settings: Grading, rows: list[GradingRow], answers: list[Graded]) -> Iterator[str]:
    if settings.same_family_jury:
        yield SAME_FAMILY
    if len(judges := sorted({judge for row in rows for judge in row.judges})) > 1:
        yield f"The values come from several judges ({', '.join(judges)}), so they compare poorly. Add one for all."
    if missing := sum(answer.text is not None and answer.mark is None for answer in answers):
        yield f"{counted(missing, 'answer')} got no value from any judge, and do not count."
    yield from (f"{row.model} is unranked: it has no graded answer." for row in rows if not row.n)
    thin = thinly_measured({row.model: row.n for row in rows if row.n})
    yield from about_thin_evidence(thin, "graded answers")
    overall = [row.overall or 0 for row in rows if row.n and row.model not in thin]
    if overall != sorted(overall, reverse=True):
        yield "The overall values rest on different prompts, so the order follows those that every model was graded on."
    marks = [answer.mark for answer in answers if answer.mark]
    at_odds = sum(mark.verdict == ("correct" if mark.score < 50 else "wrong") for mark in marks)
    if at_odds > _MOST_AT_ODDS * len(marks):
        yield f"The class contradicts the value for {at_odds} of {len(marks)} answers. Take a stronger judge."
    if settings.cross_check and not any(answer.cross_check for answer in answers):
        yield "No second judge cross-checked the values. Add one of another family."
    counts = {row.model: row.answers for row in rows}
    yield from about_answers(counts, if_empty="They count as wrong, with 0.", if_failed="They do not count.")


def grading_evidence(run: Run[G], result: GradingResult) -> Iterator[Evidence]:
    yield from (Remark(row.model, f"graded {figure(row.overall)}") for row in result.grading)
    # Prompts are numbered by their content, so that the order of a file's rows changes nothing.
    contents = {each.id: (each.category, each.text, each.notes, each.system) for each in result.questions}
    prompts, models = sorted(contents.values()), {model.name: model for model in run.settings.models}
    numbers = {content: number for number, content in enumerate(prompts)}
    categories, by_judge = dict(Counter(category for category, *_ in prompts)), defaultdict(list)
    for answer in result.answers:
        if mark := answer.mark:
            text, value = int(hash_of(answer.text)[:8], 16), round(mark.score * 1e6)
            graded = numbers[contents[answer.question]], text, value, CLASSES.index(mark.verdict)
            by_judge[answer.model, models[mark.judge]].append(graded)
    for (name, judge), answers in by_judge.items():
        source, entrant = judge.source, Contestant(name, (models[name],))
        # Not by the name that the battle file gave it, which may change.
        called = public_model_id(source.model) if isinstance(source, Endpoint) else f"the file {judge.identity[:12]}"
        description = [counted(len(prompts), "prompt"), f"judged by {called}", jury_rule(result.same_family_jury)]
        pool = pool_of(description, prompts, judge.identity, judge.judging, result.method_revision)
        yield Grades(entrant.identity, entrant.settings, pool, categories, np.array(answers, GRADED_ANSWER).tobytes())
