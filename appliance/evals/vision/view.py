"""A vision run's table, chart and mistakes."""

from appliance.evals.common.view import run_view
from appliance.evals.vision.result import VisionResult
from appliance.render.blocks import Finding, Plot, Point, Table, Template, View
from appliance.render.figures import with_range


def vision_view(result: VisionResult) -> View:
    rows = [
        (
            *(f"{row.model} (council)" if row.members else row.model, with_range(row.recall, row.recall_interval)),
            with_range(row.precision, row.precision_interval),
            *(with_range(row.false_alarm_rate, row.false_alarm_rate_interval), row.found, row.missed, row.unanswered),
        )
        for row in result.detection
    ]
    points = [
        Point(100 * row.false_alarm_rate, 100 * row.recall, row.model)
        for row in result.detection
        if row.recall is not None and row.false_alarm_rate is not None
    ]
    table = Table(
        f"Defects in {len(result.images):,} images",
        ["Contestant", ">Recall", ">Precision", ">False alarms", ">Found", ">Missed", ">No answer"],
        rows,
        "In brackets are 95% intervals.",
        charts=[Plot("Recall against false alarms, in %", points, x_covers=[0])],
    )
    blocks = table, Template("evals/vision/mistakes.html", vars(result))
    return run_view(result, blocks, finding=Finding(result.conclusion[0]) if result.gap else None, limits=result.limits)
