"""Fills the page's and the Markdown summary's templates from a result."""

from collections import Counter, defaultdict
from itertools import groupby
from typing import Any

from appliance.evals.common.grids import grids_of
from appliance.evals.common.result import Result
from appliance.evals.fidelity.result import divergence_text, reference_sentence
from appliance.evals.speed.result import OTHER_LENGTH, by_pace
from appliance.render.environment import environment


def html_page(result: Result) -> str:
    by_question = {part: _by_question(result.get(part, [])) for part in ("answers", "duels", "challenges", "grades")}
    return (
        environment(html=True)
        .get_template("report.html")
        .render(result, **_lookups(result), by_question=by_question, wins=_wins(result), stretches=_stretches(result))
    )


def markdown_summary(result: Result) -> str:
    return environment(html=False).get_template("summary.md").render(result, **_lookups(result))


def _lookups(result: Result) -> dict[str, Any]:
    return {
        "model_of": {model["name"]: model for model in result["models"]},
        "speed_of": {row["model"]: row for row in result["speed"]},
        "fidelity_of": {row["model"]: row for row in result["fidelity"]},
        "peaks_of": {row["model"]: row for row in result["telemetry"]["models"]},
        "grids": grids_of(result),
        "by_pace": by_pace,
        "divergence_text": divergence_text,
        "reference_sentence": reference_sentence,
        "other_length_note": OTHER_LENGTH,
        "title": result.get("topic") or result["kind"].capitalize(),
    }


def _by_question(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["question"]].append(row)
    return grouped


def _wins(result: Result) -> Counter[tuple[str, str, str]]:
    """By (model, rival, "won" or "tied")."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for duel in result.get("duels", []):
        a, b = duel["a"], duel["b"]
        counts.update(
            {"a": [(a, b, "won")], "b": [(b, a, "won")], "tie": [(a, b, "tied"), (b, a, "tied")]}.get(duel["winner"])
        )
    return counts


def _stretches(result: Result) -> dict[str, list[tuple[float, float]]]:
    """For each model, from when to when it was loaded."""
    stretches, start = defaultdict(list), 0.0
    for model, points in groupby(result["telemetry"]["series"], lambda point: point["model"]):
        end = list(points)[-1]["t_s"]
        if model:
            stretches[model].append((start, end))
        start = end
    return stretches
