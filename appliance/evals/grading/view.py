"""A grading's tables and answers."""

from collections.abc import Iterator

from appliance.core.grouping import grouped
from appliance.evals.common.view import run_view
from appliance.evals.grading.result import GradingResult, GradingRow
from appliance.render.blocks import Block, Table, Template, View
from appliance.render.figures import figure


def grading_view(result: GradingResult, *before: Table) -> View:
    answers = {"questions": result.questions, "answers": grouped(result.answers, lambda answer: answer.question)}
    blocks: list[Block] = [*_tables(result), Template("evals/grading/answers.html", answers)] if result.grading else []
    return run_view(result, [*before, *blocks], limits=result.limits)


def _tables(result: GradingResult) -> Iterator[Table]:
    rows = result.grading
    yield Table(
        "Grading, 0 to 100",
        ["Model", ">Overall", ">n", ">Correct", ">Partial", ">Wrong", "Judge"],
        [(row.model, _overall(row), row.n, row.correct, row.partial, row.wrong, ", ".join(row.judges)) for row in rows],
        "In brackets are 95% intervals.",
    )
    yield Table(
        "By category",
        ["Model", *(f">{category.capitalize()}" for category in rows[0].categories)],
        [(row.model, *map(figure, row.categories.values())) for row in rows],
    )
    yield Table(
        "Cross-check",
        ["Judge", "Second judge", ">n", ">Second is higher by", ">Apart by", ">Same class"],
        [
            (
                *(row.judge, row.second_judge, row.n, figure(row.mean_difference, "+.1f")),
                *(figure(row.mean_absolute_difference), figure(row.same_class, ".0%")),
            )
            for row in result.cross_check
        ],
        "The second judge's values count for nothing else.",
    )


def _overall(row: GradingRow) -> str:
    interval = row.overall_interval
    return f"{row.overall:.1f} ({interval[0]:.0f}-{interval[1]:.0f})" if interval else "unranked"
