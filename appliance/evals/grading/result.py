"""A grading's part of result.json."""

from collections import defaultdict
from collections.abc import Iterator

from appliance.core.suites import Grading
from appliance.core.wording import counted
from appliance.evals.battle.caveats import about_thin_evidence
from appliance.evals.common.measurements import Row
from appliance.evals.common.result import Result, RunMetadata, common_result, extended
from appliance.evals.grading.method import CLASSES, Graded, Mark
from appliance.evals.judging.answers import SAME_FAMILY, about_answers, count_answers
from appliance.scheduler.record import Record
from appliance.stats.intervals import bounded_interval
from appliance.stats.summaries import mean, order_keys, thinly_measured

_LIMITS = (
    "A value is a judge's opinion of an answer, and holds for these prompts and this judge.",
    "An interval shows the chance in the choice of prompts, not a judge's errors.",
)
_MOST_AT_ODDS = 0.2  # correct with under 50, or wrong with more
_SHIPPED = "The notes on the right answers to the shipped prompts are model-labelled."


def grade_result(record: Record, begun: RunMetadata[Grading], answers: list[Graded]) -> Result:
    return extended(common_result(record, begun, "grade", "1.0"), grading_part(begun.settings, answers))


def grading_part(settings: Grading, answers: list[Graded]) -> Result:
    by_model = defaultdict(list)
    for answer in answers:
        by_model[answer.model].append(answer)
    numbers = {task.id: number for number, task in enumerate(settings.tasks)}
    keys = order_keys(
        {model: {numbers[a.task]: a.mark.score for a in own if a.mark} for model, own in by_model.items()}
    )
    rows = [_row(settings, model, by_model[model]) for model in sorted(by_model, key=keys.__getitem__)]
    return {
        "warnings": list(_warnings(settings, rows, answers)) if rows else [],
        "same_family_jury": settings.same_family_jury,
        "grading": rows,
        "cross_check": _cross_check(answers),
        "questions": [
            {"id": task.id, "category": task.category, "text": task.prompt, "notes": task.notes, "system": task.system}
            for task in (settings.tasks if rows else ())
        ],
        "answers": [
            {
                **{"model": each.model, "question": each.task, "text": each.text, "cut_off": each.cut_off},
                **{"mark": each.mark and vars(each.mark), "cross_check": each.cross_check and vars(each.cross_check)},
            }
            for each in answers
        ],
        "limits": [*_LIMITS, *[_SHIPPED] * settings.shipped],
    }


def _row(settings: Grading, model: str, answers: list[Graded]) -> Row:
    marks = {answer.task: answer.mark for answer in answers if answer.mark}
    categories: dict[str, list[float]] = {task.category: [] for task in settings.tasks}
    for task in settings.tasks:
        categories[task.category] += [marks[task.id].score] if task.id in marks else []
    scores = [mark.score for mark in marks.values()]
    return {
        "model": model,
        "overall": mean(scores),  # of all graded answers, not of the categories' means
        "overall_interval": bounded_interval(scores, 0, 100),
        "n": len(scores),
        "categories": {category: mean(own) for category, own in categories.items()},
        **{name: sum(mark.verdict == name for mark in marks.values()) for name in CLASSES},
        "judges": sorted({mark.judge for mark in marks.values()}),
        "answers": count_answers([(answer.text, answer.cut_off) for answer in answers]),
    }


def _cross_check(answers: list[Graded]) -> list[Row]:
    pairs: dict[tuple[str, str], list[tuple[Mark, Mark]]] = defaultdict(list)
    for answer in answers:
        if answer.mark and answer.cross_check:
            pairs[answer.mark.judge, answer.cross_check.judge].append((answer.mark, answer.cross_check))
    return [
        {
            "judge": judge,
            "second_judge": second_judge,
            "n": len(marks),
            "mean_difference": mean(second.score - first.score for first, second in marks),
            "mean_absolute_difference": mean(abs(second.score - first.score) for first, second in marks),
            "same_class": mean(first.verdict == second.verdict for first, second in marks),
        }
        for (judge, second_judge), marks in sorted(pairs.items())
    ]


def _warnings(settings: Grading, rows: list[Row], answers: list[Graded]) -> Iterator[str]:
    if settings.same_family_jury:
        yield SAME_FAMILY
    if len(judges := sorted({judge for row in rows for judge in row["judges"]})) > 1:
        yield f"The values come from several judges ({', '.join(judges)}), so they compare poorly. Add one for all."
    if missing := sum(answer.text is not None and answer.mark is None for answer in answers):
        yield f"{counted(missing, 'answer')} got no value from any judge, and do not count."
    yield from (f"{row['model']} is unranked: it has no graded answer." for row in rows if not row["n"])
    thin = thinly_measured({row["model"]: row["n"] for row in rows if row["n"]})
    yield from about_thin_evidence(thin, "graded answers")
    overall = [row["overall"] for row in rows if row["n"] and row["model"] not in thin]
    if overall != sorted(overall, reverse=True):
        yield "The overall values rest on different prompts, so the order follows those that every model was graded on."
    marks = [answer.mark for answer in answers if answer.mark]
    at_odds = sum(mark.verdict == ("correct" if mark.score < 50 else "wrong") for mark in marks)
    if at_odds > _MOST_AT_ODDS * len(marks):
        yield f"The class contradicts the value for {at_odds} of {len(marks)} answers. Take a stronger judge."
    if settings.cross_check and not any(answer.cross_check for answer in answers):
        yield "No second judge cross-checked the values. Add one of another family."
    counts = {row["model"]: row["answers"] for row in rows}
    yield from about_answers(counts, if_empty="They count as wrong, with 0.", if_failed="They do not count.")
