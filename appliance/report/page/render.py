"""Fills the page's and the Markdown summary's templates from a result. Every value is escaped for its format."""

import re
from collections import Counter, defaultdict
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from appliance.core.wording import counted, printable, size_text, usd_text
from appliance.report.page.scales import linear, logarithmic
from appliance.report.result import Result
from appliance.report.tables import figure, with_margin


def _as_markdown_text(value: object) -> str:
    text = " ".join(printable(str(value)).split())
    # Also what forums would turn into a link, a mention or an emoji.
    text = re.sub(r"[\\`*\[\]|#~$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?=.)", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _as_page_text(value: object) -> object:
    return printable(value) if type(value) is str else value


@cache
def _environment(*, html: bool) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=html,
        finalize=_as_page_text if html else _as_markdown_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure, size=size_text, usd=usd_text, counted=counted)
    environment.globals.update(linear=linear, logarithmic=logarithmic, with_margin=with_margin)
    return environment


def html_page(result: Result) -> str:
    by_question = {part: _by_question(result.get(part, [])) for part in ("answers", "duels", "challenges", "grades")}
    return (
        _environment(html=True)
        .get_template("report.html")
        .render(result, **_lookups(result), by_question=by_question, wins=_wins(result), stretches=_stretches(result))
    )


def markdown_summary(result: Result) -> str:
    return _environment(html=False).get_template("summary.md").render(result, **_lookups(result))


def _lookups(result: Result) -> dict[str, Any]:
    return {
        "model_of": {model["name"]: model for model in result["models"]},
        "speed_of": {row["model"]: row for row in result["speed"]},
        "fidelity_of": {row["model"]: row for row in result["fidelity"]},
        "peaks_of": {row["model"]: row for row in result["telemetry"]["models"]},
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
