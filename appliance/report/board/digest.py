"""The little that the leaderboard needs of a run. Each run folder holds it, derived from the record as its result is.

A `model` is an identity, never a name. A `pool` says how something was measured, and only equal pools are merged.
"""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from appliance.core.files import write_atomically
from appliance.report.folder import DIGEST


class Who(NamedTuple):
    model: str
    name: str
    kind: Literal["file", "endpoint", "council"]
    about: str
    outcome: str  # what this run found, in a few words


class Timed(NamedTuple):
    model: str
    pool: str
    latencies_s: list[float]
    ttft_s: float | None
    tokens_per_s: float | None
    marks: list[str]


class Pinged(NamedTuple):
    model: str
    error: str | None
    status: int | None
    response_s: float | None


class Marked(NamedTuple):
    model: str
    settings: str
    pool: str
    categories: dict[str, tuple[float, int]]  # the sum of the values, and their number
    classes: tuple[int, int, int]  # correct, partial, wrong


class Player(NamedTuple):
    model: str
    settings: str
    won: bool
    panel: float  # 0 to 1
    live: float | None  # 0 to 1
    upvotes: int
    votes: int
    decisive_turns: int
    cost_usd: float | None


class Game(NamedTuple):
    pool: str
    small_panel: bool
    players: list[Player]


class Digest(NamedTuple):
    format: Literal[1]
    started_at: float
    kind: str
    result_bytes: int
    models: list[Who]
    timings: list[Timed]
    pings: list[Pinged]
    gradings: list[Marked]
    games: list[Game]


_ADAPTER = TypeAdapter(Digest, config=ConfigDict(allow_inf_nan=False))


def write_digest(folder: Path, digest: Digest) -> None:
    write_atomically(folder / DIGEST, _ADAPTER.dump_json(digest).decode())


def parse_digest(data: bytes) -> Digest:
    return _ADAPTER.validate_json(data)
