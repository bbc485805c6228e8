"""The leaderboard as files: pages, JSON and CSV. `export` writes them, and `serve` gives out the same."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from statistics import fmean
from urllib.parse import quote

from pydantic_core import to_json

from appliance.core.run_folder import PAGE
from appliance.leaderboard import tables as grids
from appliance.leaderboard.board import Board, board_of, history_of, time_text
from appliance.leaderboard.pooling import Row
from appliance.leaderboard.reading import Runs
from appliance.render.blocks import Block, Charts, Plot, Point, Table, Template, Text, View
from appliance.render.data import as_csv
from appliance.render.page import for_page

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
        return as_csv(Table("", headings, [list(map(row.get, headings)) for row in rows])).encode(errors="replace")

    @cached_property
    def _charts(self) -> dict[str, list[Plot]]:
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
            charts[model].append(_history(caption, points))
        return charts

    def _index(self) -> bytes:
        board = self.board
        listed = [
            (grids.headline(board), board["models"]),
            *((grid(board[t]), board[t]) for t, grid in _TABLES.items()),
        ]
        charts = [
            replace(chart, caption=f"{row['name']}: {chart.caption}")
            for row in board["models"]
            for chart in self._charts[row["model"]]
            if len(chart.points) > 1
        ]
        skipped = [(each["run"], each["reason"]) for each in board["skipped"]]
        blocks: list[Block] = [
            *(replace(table, links=list(map(_page_of, rows))) for table, rows in listed),
            *([] if board["runs"] else [Text("There is no finished run yet.")]),
            *([Charts("History", charts[:_MOST_CHARTS])] if charts else []),
            *(grids.pools(board["pools"]), Table("Skipped folders", ["Folder", "Why"], skipped)),
            Template(
                "leaderboard/links.html", {"downloads": [name for name in self.files if not name.endswith(".html")]}
            ),
        ]
        return for_page(View("Leaderboard", blocks, "appliance")).encode()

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
        blocks: list[Block] = [
            Template("leaderboard/links.html", {"home": "../index.html"}),
            *(grid(own[table]) for table, grid in _TABLES.items()),
            *([Charts("History", charts)] if (charts := self._charts[model["model"]]) else []),
            grids.pools([row for row in self.board["pools"] if row["pool"] in used]),
            Table(
                "Latest runs",
                ["Run", "Began", "Kind", "As", "Outcome"],
                runs,
                links=links if self._links_reports else (),
            ),
        ]
        return for_page(View(model["name"], blocks, model["about"])).encode()


def _page_of(row: Row) -> str:
    return f"models/{row['model'][:16]}.html"


def _history(caption: str, points: Sequence[tuple[float, float]]) -> Plot:
    """Over the days since the first run. Each point is the mean of as many runs as it takes to keep it readable."""
    first, size = points[0][0], -(-len(points) // _MOST_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    means = [Point((fmean(at for at, _ in group) - first) / _DAY_S, fmean(y for _, y in group)) for group in groups]
    covers = [0, 10] if "%" in caption else [0]
    caption += f", by days since {time_text(first)[:10]}" + (f", means of {size} runs" if size > 1 else "")
    return Plot(caption, means, joined=True, x_covers=[0], y_covers=covers)
