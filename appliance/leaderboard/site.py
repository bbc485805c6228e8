"""The leaderboard as files: pages, JSON and CSV. `export` writes them, and `serve` gives out the same."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from appliance.core.errors import InputError
from appliance.core.files import replacing
from appliance.core.run_folder import PAGE
from appliance.leaderboard import tables
from appliance.leaderboard.board import BoardWithHistory, ModelRow, board_of, with_history
from appliance.leaderboard.pooling import Row, time_text
from appliance.leaderboard.reading import Runs
from appliance.render.blocks import Block, Charts, Plot, Point, Table, Template, Text, View
from appliance.render.data import as_csv
from appliance.render.page import for_page

_JSON = "leaderboard.json"
_TABLES = {"arena": tables.arena, "grading": tables.grading, "speed": tables.speed, "availability": tables.availability}
_CSV_FILES = ("models", *_TABLES, "speed_history", "error_history", "pools", "runs", "skipped")
_BOARD = TypeAdapter(BoardWithHistory)
_MOST_POINTS, _MOST_CHARTS, _MOST_RUNS = 120, 12, 100
_DAY_S = 86_400


class Site:
    def __init__(self, runs: Runs, *, links_reports: bool = False) -> None:
        self.runs = runs
        self.board = with_history(board_of(runs), runs)
        self._links_reports = links_reports
        self.files: dict[str, Callable[[], bytes]] = {
            "index.html": self._index,
            _JSON: self.board.to_json,
            **{f"{name}.csv": partial(self._csv, name) for name in _CSV_FILES},
            **{_page_of(row): partial(self._model_page, row) for row in self.board.models},
        }

    def export(self, out: Path) -> None:
        if not (out / _JSON).exists() and (taken := [name for name in self.files if (out / name).exists()]):
            raise InputError(
                f"{out} holds a {taken[0]} that is from no export, and is never overwritten. Choose another --out."
            )
        (out / "models").mkdir(parents=True, exist_ok=True)
        for name in sorted(self.files, key=lambda name: name != _JSON):  # first, as it marks the folder as an export
            with replacing(out / name) as scratch:
                scratch.write_bytes(self.files[name]())
        # A model whose runs were deleted must not stay published.
        for page in out.glob(f"models/{'[0-9a-f]' * 16}.html"):
            if str(page.relative_to(out)) not in self.files:
                page.unlink()

    def _csv(self, name: str) -> bytes:
        rows = _BOARD.dump_python(self.board, include={name})[name]
        if name == "grading":
            for row in rows:
                row |= {f"mean_{category}": grade for category, grade in row.pop("categories").items()}
        headings = list(dict.fromkeys(key for row in rows for key in row))
        return as_csv(Table("", headings, [list(map(row.get, headings)) for row in rows])).encode(errors="replace")

    @cached_property
    def _charts(self) -> dict[str, list[Plot]]:
        """Each model's charts. A line never joins two pools."""
        series = defaultdict(list)
        for row in self.board.speed_history:
            value, unit = (row.tokens_per_s, "Tokens/s") if row.p50_s is None else (row.p50_s, "P50 in seconds")
            if value is not None:
                series[row.model, f"{unit}, {row.pool}"].append((row.at, value))
        for ping in self.board.error_history:
            series[ping.model, "Errors in %"].append((ping.at, 100 * ping.error_count))
        charts = defaultdict(list)
        for (model, caption), points in series.items():
            charts[model].append(_history(caption, points))
        return charts

    def _index(self) -> bytes:
        board = self.board
        blocks: list[Block] = [
            replace(table(board), links=[_page_of(row) for row in getattr(board, name)])
            for name, table in {"models": tables.models, **_TABLES}.items()
        ]
        charts = [
            replace(chart, caption=f"{row.name}: {chart.caption}")
            for row in board.models
            for chart in self._charts[row.model]
            if len(chart.points) > 1
        ]
        if not board.runs:
            blocks.append(Text("There is no finished run yet."))
        if charts:
            blocks.append(Charts("History", charts[:_MOST_CHARTS]))
        skipped = Table("Skipped folders", ["Folder", "Why"], list(self.runs.skipped.items()))
        links = Template("leaderboard/links.html", {"downloads": [_JSON, *(f"{name}.csv" for name in _CSV_FILES)]})
        return for_page(View("Leaderboard", [*blocks, tables.pools(board), skipped, links], "appliance")).encode()

    def _model_page(self, model: ModelRow) -> bytes:
        rows: dict[str, Any] = {
            name: [row for row in getattr(self.board, name) if row.model == model.model] for name in _TABLES
        }
        used = {getattr(row, "pool", None) for table in rows.values() for row in table}
        own = replace(self.board, **rows, pools=[row for row in self.board.pools if row.pool in used])
        took_part = (
            (run, time_text(digest.started_at), digest.kind, who.name, who.outcome or "judged, or sat in a council")
            for run, digest in reversed(self.runs.digests.items())
            for who in digest.models
            if who.model == model.model
        )
        runs = list(islice(took_part, _MOST_RUNS))
        links = [f"../runs/{quote(run)}/{PAGE}" for run, *_ in runs] if self._links_reports else []
        blocks: list[Block] = [Template("leaderboard/links.html", {"home": "../index.html"})]
        blocks += [table(own) for table in _TABLES.values()]
        if charts := self._charts[model.model]:
            blocks.append(Charts("History", charts))
        latest = Table("Latest runs", ["Run", "Began", "Kind", "As", "Outcome"], runs, links=links)
        return for_page(View(model.name, [*blocks, tables.pools(own), latest], model.about)).encode()


def _page_of(row: Row) -> str:
    return f"models/{row.model[:16]}.html"


def _history(caption: str, points: Sequence[tuple[float, float]]) -> Plot:
    """Plots values over the days since the first. Where they are too many, each point is the mean of several."""
    first, size = points[0][0], math.ceil(len(points) / _MOST_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    means = [Point((fmean(at for at, _ in group) - first) / _DAY_S, fmean(y for _, y in group)) for group in groups]
    covers = [0, 10] if "%" in caption else [0]
    caption += f", by days since {time_text(first)[:10]}" + (f", means of {size} runs" if size > 1 else "")
    return Plot(caption, means, joined=True, x_covers=[0], y_covers=covers)
