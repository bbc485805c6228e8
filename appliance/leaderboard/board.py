"""The leaderboard as data: flat tables, which the terminal, the pages, JSON and CSV all show."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import median
from typing import Any

from appliance.leaderboard.pooling import Row, availability_rows, grading_rows, latest, speed_rows
from appliance.leaderboard.ratings import arena_rows
from appliance.leaderboard.reading import Runs

BOARD_FORMAT = 1
Board = dict[str, Any]

_HEADLINE = {
    "arena": ("pool", "mu", "sigma", "conservative", "games"),
    "grading": ("pool", "overall", "correct", "partial", "wrong"),
    "speed": ("pool", "tokens_per_s", "p50_s", "n"),
    "availability": ("recent_error_rate", "high_error_rate"),
}


def time_text(at: float) -> str:
    return datetime.fromtimestamp(int(at), UTC).isoformat().replace("+00:00", "Z")


def board_of(runs: Runs) -> Board:
    digests = list(runs.digests.values())
    known = {who.model: who for digest in digests for who in digest.models}  # under its latest name
    names = _distinct_names({model: who.name for model, who in known.items()})
    tables = {
        "arena": arena_rows(digests),
        "grading": grading_rows(digests),
        "speed": speed_rows(digests),
        "availability": availability_rows(digests),
    }
    labels = {pool: label for table, rows in tables.items() for pool, label in _labels(table, rows)}
    for rows in tables.values():
        for row in rows:
            row |= {"pool": labels[row["pool"]]} if "pool" in row else {}
        rows.sort(key=lambda row: int(row.get("pool", "P0")[1:]))
    newest = {table: dict(latest(rows)) for table, rows in tables.items()}
    models = [
        {
            **{"name": names[model], "model": model, "kind": who.kind, "about": who.about},
            **{f"{t}_{key}": newest[t].get(model, {}).get(key) for t, keys in _HEADLINE.items() for key in keys},
        }
        for model, who in known.items()
    ]
    places = {
        table: {row["model"]: place for place, row in enumerate(rows) if row is newest[table][row["model"]]}
        for table, rows in tables.items()
    }
    return {
        "format": BOARD_FORMAT,
        "models": sorted(models, key=lambda row: _headline_order(row, places)),
        **{
            table: [{"name": names[row["model"]], **row, "last_at": time_text(row["last_at"])} for row in rows]
            for table, rows in tables.items()
        },
        "pools": [{"pool": label, "measured": pool} for pool, label in labels.items()],
        "runs": [
            {"run": run, "kind": each.kind, "at": time_text(each.started_at)} for run, each in runs.digests.items()
        ],
        "skipped": [{"run": run, "reason": reason} for run, reason in runs.skipped.items()],
    }


def history_of(runs: Runs, board: Board) -> Board:
    """A row for each model and run. Apart from the board, because the terminal shows none of it."""
    labels = {each["measured"]: each["pool"] for each in board["pools"]}
    speed, errors = [], []
    for listed, digest in zip(board["runs"], runs.digests.values(), strict=True):
        run, at = listed["run"], listed["at"]
        speed += [
            {
                "model": model,
                "run": run,
                "at": at,
                "pool": labels[pool],
                "p50_s": median(latencies) if latencies else None,
                "tokens_per_s": pace,
            }
            for model, pool, latencies, _, pace, _ in digest.timings
        ]
        errors += [
            {
                "model": model,
                "run": run,
                "at": at,
                "error_count": int(bool(error)),
                "status": status,
                "error": error,
                "response_s": response_s,
            }
            for model, error, status, response_s in digest.pings
        ]
    return {"speed_history": speed, "error_history": errors}


def _distinct_names(names: dict[str, str]) -> dict[str, str]:
    """Other bytes under a known name are another model."""
    listed = list(names.values())
    return {model: f"{name} ({model[:8]})" if listed.count(name) > 1 else name for model, name in names.items()}


def _labels(table: str, rows: list[Row]) -> Iterator[tuple[str, str]]:
    """A1 is the arena pool that was measured last."""
    pools = dict.fromkeys(row["pool"] for row in sorted(rows, key=lambda row: -row["last_at"]) if "pool" in row)
    return ((pool, f"{table[0].upper()}{number}") for number, pool in enumerate(pools, 1))


def _headline_order(row: Row, places: dict[str, dict[str, int]]) -> tuple[Any, ...]:
    """By its place in the arena, then in grading, then in speed. One that is missing from a table comes after."""
    return *(places[table].get(row["model"], math.inf) for table in ("arena", "grading", "speed")), row["name"]
