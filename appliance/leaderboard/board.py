"""The leaderboard as data: flat tables, whose fields are the keys of leaderboard.json and the columns of the CSVs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from statistics import median
from typing import Any, TypeVar

from pydantic import TypeAdapter

from appliance.evals.common.digest import Participant
from appliance.leaderboard import pooling
from appliance.leaderboard.pooling import AvailabilityRow, GradingRow, Row, SpeedRow, Time
from appliance.leaderboard.ratings import ArenaRow, arena_rows
from appliance.leaderboard.reading import Runs

BOARD_FORMAT = 1
P = TypeVar("P", ArenaRow, GradingRow, SpeedRow)
_Tables = Mapping[str, Sequence[ArenaRow | GradingRow | SpeedRow | AvailabilityRow]]


@dataclass(frozen=True)
class ModelRow(Row):
    """A field named TABLE_COLUMN holds that column of the model's latest row in that table."""

    kind: str
    about: str
    arena_pool: str | None
    arena_mu: float | None
    arena_sigma: float | None
    arena_conservative: float | None
    arena_games: int | None
    grading_pool: str | None
    grading_overall: float | None
    grading_correct: int | None
    grading_partial: int | None
    grading_wrong: int | None
    speed_pool: str | None
    speed_tokens_per_s: float | None
    speed_p50_s: float | None
    speed_n: int | None
    availability_recent_error_rate: float | None
    availability_high_error_rate: bool | None


@dataclass(frozen=True)
class SpeedHistoryRow:
    model: str
    run: str
    at: Time
    pool: str
    p50_s: float | None
    tokens_per_s: float | None


@dataclass(frozen=True)
class ErrorHistoryRow:
    model: str
    run: str
    at: Time
    error_count: int
    status: int | None
    error: str | None
    response_s: float | None


@dataclass(frozen=True)
class PoolRow:
    pool: str  # the label, such as A1
    measured: str


@dataclass(frozen=True)
class RunRow:
    run: str
    kind: str
    at: Time


@dataclass(frozen=True)
class SkippedRow:
    run: str
    reason: str


@dataclass(frozen=True)
class Board:
    format: int
    models: list[ModelRow]
    arena: list[ArenaRow]
    grading: list[GradingRow]
    speed: list[SpeedRow]
    availability: list[AvailabilityRow]
    pools: list[PoolRow]
    runs: list[RunRow]
    skipped: list[SkippedRow]


@dataclass(frozen=True)
class BoardWithHistory(Board):
    """History is a row for each model and run. It is slow to make, and the terminal shows none of it."""

    speed_history: list[SpeedHistoryRow]
    error_history: list[ErrorHistoryRow]

    def to_json(self) -> bytes:
        return TypeAdapter(BoardWithHistory).dump_json(self) + b"\n"


def board_of(runs: Runs) -> Board:
    digests = runs.digests.values()
    known = {who.model: who for digest in digests for who in digest.models}  # each under its latest name
    uses = Counter(who.name for who in known.values())
    names = {model: f"{who.name} ({model[:8]})" if uses[who.name] > 1 else who.name for model, who in known.items()}
    arena, arena_pools = _labelled("A", arena_rows(digests, names))
    grading, grading_pools = _labelled("G", pooling.grading_rows(digests, names))
    speed, speed_pools = _labelled("S", pooling.speed_rows(digests, names))
    availability = pooling.availability_rows(digests, names)
    tables: _Tables = {"arena": arena, "grading": grading, "speed": speed, "availability": availability}
    models, pools = _model_rows(known, names, tables), arena_pools + grading_pools + speed_pools
    counted = [RunRow(run, digest.kind, digest.started_at) for run, digest in runs.digests.items()]
    skipped = [SkippedRow(run, reason) for run, reason in runs.skipped.items()]
    return Board(BOARD_FORMAT, models, arena, grading, speed, availability, pools, counted, skipped)


def with_history(board: Board, runs: Runs) -> BoardWithHistory:
    labels = {row.measured: row.pool for row in board.pools}
    speed, errors = [], []
    for run, digest in runs.digests.items():
        for model, pool, latencies, _, tokens_per_s, _ in digest.timings:
            p50_s = median(latencies) if latencies else None
            speed.append(SpeedHistoryRow(model, run, digest.started_at, labels[pool], p50_s, tokens_per_s))
        for model, error, status, response_s in digest.pings:
            errors.append(ErrorHistoryRow(model, run, digest.started_at, 1 if error else 0, status, error, response_s))
    return BoardWithHistory(**vars(board), speed_history=speed, error_history=errors)


def _labelled(letter: str, rows: list[P]) -> tuple[list[P], list[PoolRow]]:
    """Puts a short label in place of each pool's name, and groups the rows by it. A1 was measured after A2."""
    names = dict.fromkeys(row.pool for row in sorted(rows, key=lambda row: -row.last_at))
    pools = [PoolRow(f"{letter}{number}", name) for number, name in enumerate(names, 1)]
    return [replace(row, pool=pool.pool) for pool in pools for row in rows if row.pool == pool.measured], pools


def _model_rows(known: dict[str, Participant], names: dict[str, str], tables: _Tables) -> list[ModelRow]:
    """Ordered by place in the arena, then in grading, then in speed. A model that a table lacks comes after."""
    latest = {}
    for table, rows in tables.items():
        # Of two rows from one run, the one with more data counts as the later.
        for place, row in sorted(enumerate(rows), key=lambda each: (each[1].last_at, getattr(each[1], "n", 0))):
            latest[table, row.model] = place, row
    columns = [field.name.split("_", 1) for field in fields(ModelRow) if "_" in field.name]
    absent = math.inf, None
    models = []
    for model, who in known.items():
        values: list[Any] = [getattr(latest.get((table, model), absent)[1], column, None) for table, column in columns]
        models.append(ModelRow(names[model], model, who.kind, who.about, *values))
    ranked = ("arena", "grading", "speed")
    return sorted(models, key=lambda row: ([latest.get((table, row.model), absent)[0] for table in ranked], row.name))
