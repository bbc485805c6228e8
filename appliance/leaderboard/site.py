"""The leaderboard as files: pages, JSON and CSV. `export` writes them, and `serve` gives out the same."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import islice
from statistics import fmean
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from appliance.core.run_folder import PAGE
from appliance.leaderboard import tables as grids
from appliance.leaderboard.board import Board, board_of, history_of, time_text
from appliance.leaderboard.pooling import Row
from appliance.leaderboard.reading import Runs
from appliance.render.environment import environment
from appliance.render.tables import Grid

DOCUMENT = "leaderboard.json"
_TABLES = {"arena": grids.arena, "grading": grids.grading, "speed": grids.speed, "availability": grids.availability}
_SHEETS = ("models", *_TABLES, "speed_history", "error_history", "pools", "runs", "skipped")
_MOST_POINTS, _MOST_CHARTS, _MOST_RUNS = 120, 12, 100
_DAY_S = 86_400


class Site:
    def __init__(self, runs: Runs, *, links_reports: bool = False) -> None:
        self.runs = runs
        self.board = board_of(runs)
        self._links_reports = links_reports
        self.files: dict[str, Callable[[], bytes]] = {
            "index.html": self._index,
            DOCUMENT: lambda: to_json(self.document) + b"\n",
            **{f"{name}.csv": partial(self._sheet, name) for name in _SHEETS},
            **{_page_of(row): partial(self._model_page, row) for row in self.board["models"]},
        }

    @cached_property
    def document(self) -> Board:
        return self.board | history_of(self.runs, self.board)

    def _sheet(self, name: str) -> bytes:
        rows = self.document[name]
        if name == "grading":
            rows = [
                {k: v for k, v in row.items() if k != "categories"}
                | {f"mean_{k}": v for k, v in row["categories"].items()}
                for row in rows
            ]
        headings = list(dict.fromkeys(key for row in rows for key in row))
        csv.writer(text := io.StringIO()).writerows(
            [map(_as_cell, headings), *(map(_as_cell, map(row.get, headings)) for row in rows)]
        )
        return text.getvalue().encode(errors="replace")

    @cached_property
    def _charts(self) -> dict[str, list[dict[str, Any]]]:
        """By model. Pools are never joined in one line."""
        digests, series = self.runs.digests, defaultdict(list)
        for row in self.document["speed_history"]:
            key, unit = ("tokens_per_s", "Tokens/s") if row["p50_s"] is None else ("p50_s", "P50 in seconds")
            if row[key] is not None:
                series[row["model"], f"{unit}, {row['pool']}"].append((digests[row["run"]].started_at, row[key]))
        for row in self.document["error_history"]:
            series[row["model"], "Errors in %"].append((digests[row["run"]].started_at, 100 * row["error_count"]))
        charts = defaultdict(list)
        for (model, caption), points in series.items():
            charts[model].append({"caption": caption, **_thinned(points)})
        return charts

    def _index(self) -> bytes:
        board = self.board
        listed = [
            (grids.headline(board), board["models"]),
            *((grid(board[t]), board[t]) for t, grid in _TABLES.items()),
        ]
        charts = [
            chart | {"caption": f"{row['name']}: {chart['caption']}"}
            for row in board["models"]
            for chart in self._charts[row["model"]]
            if len(chart["points"]) > 1
        ]
        skipped = [(each["run"], each["reason"]) for each in board["skipped"]]
        return _page(
            title="Leaderboard",
            tables=[(grid, list(map(_page_of, rows))) for grid, rows in listed],
            charts=charts[:_MOST_CHARTS],
            appendix=[(grids.pools(board["pools"]), None), (Grid("Skipped folders", ["Folder", "Why"], skipped), None)],
            downloads=[name for name in self.files if not name.endswith(".html")],
            empty=not board["runs"],
        )

    def _model_page(self, model: Row) -> bytes:
        own = {table: [row for row in self.board[table] if row["model"] == model["model"]] for table in _TABLES}
        used = {row.get("pool") for rows in own.values() for row in rows}
        took_part = (
            (run["run"], run["at"], run["kind"], who.name, who.outcome or "judged, or sat in a council")
            for run in reversed(self.board["runs"])
            for who in self.runs.digests[run["run"]].models
            if who.model == model["model"]
        )
        runs = list(islice(took_part, _MOST_RUNS))
        links = [f"../runs/{quote(run[0])}/{PAGE}" for run in runs]
        return _page(
            title=model["name"],
            about=model["about"],
            tables=[(grid(own[table]), None) for table, grid in _TABLES.items()],
            charts=self._charts[model["model"]],
            appendix=[
                (grids.pools([row for row in self.board["pools"] if row["pool"] in used]), None),
                (Grid("Latest runs", ["Run", "Began", "Kind", "As", "Outcome"], runs), self._links_reports and links),
            ],
        )


def _page(**values: object) -> bytes:
    return environment(html=True).get_template("leaderboard.html").render(values).encode()


def _page_of(row: Row) -> str:
    return f"models/{row['model'][:16]}.html"


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts as a formula does."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _thinned(points: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """Days since the first run, and the mean of as many runs as it takes to keep a chart readable."""
    first, size = points[0][0], -(-len(points) // _MOST_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    means = [((fmean(at for at, _ in group) - first) / _DAY_S, fmean(value for _, value in group)) for group in groups]
    return {"points": means, "since": time_text(first)[:10], "runs_each": size}
