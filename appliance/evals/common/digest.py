"""A digest is the part of a run that the leaderboard needs. It is derived from the record, and stored beside it.

A `model` is an identity, never a name. A `pool` says how something was measured, and only equal pools are merged.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from appliance.core.calls import recorded_fields
from appliance.core.files import write_atomically
from appliance.core.run_folder import DIGEST, RECORD

# Packed, because years of monitoring hold millions. `text` is a hash, and `verdict` is correct, partial or wrong.
GRADED_ANSWER = np.dtype([("prompt", "<u2"), ("text", "<u4"), ("millionths", "<u4"), ("verdict", "u1")])


class Participant(NamedTuple):
    model: str
    name: str
    kind: Literal["file", "endpoint", "council"]
    about: str
    outcome: str  # what this run found, in a few words


class Timings(NamedTuple):
    model: str
    pool: str
    latencies_s: list[float]  # of replies that were as long as asked
    ttft_s: float | None
    tokens_per_s: float | None
    marks: list[str]


class PingOutcome(NamedTuple):
    model: str
    error: str | None
    status: int | None
    response_s: float | None


class Grades(NamedTuple):
    model: str
    settings: str
    pool: str
    categories: dict[str, int]  # how many prompts each has; prompts are numbered in this order
    answers: bytes  # an array of GRADED_ANSWER


class Player(NamedTuple):
    model: str
    settings: str
    said: str  # a hash of the scenario and its replies
    won: bool
    panel: float  # 0 to 1
    live: float | None  # 0 to 1
    upvotes: int
    votes: int
    decisive_turns: int
    cost_usd: float | None


class Game(NamedTuple):
    pool: str
    setting: str  # a hash of the scenario and the seed
    small_panel: bool
    players: list[Player]


class Remark(NamedTuple):
    """A finding that holds for one run alone, such as a battle's score. It is listed, and never pooled."""

    name: str
    text: str


Evidence = Remark | PingOutcome | Grades | Game


class Digest(NamedTuple):
    format: Literal[3]
    started_at: float
    kind: str
    calls: int
    result_bytes: int
    models: list[Participant]
    timings: list[Timings]
    pings: list[PingOutcome]
    gradings: list[Grades]
    games: list[Game]
    record_state: str | None = None  # of the finished record; without it, a reader must open the record


_ADAPTER = TypeAdapter(Digest, config=ConfigDict(allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"))


def hash_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=recorded_fields).encode()).hexdigest()


def pool_of(description: Sequence[object], *details: object) -> str:
    """A pool's name: the description in words, and a hash that also covers the details."""
    return f"{'; '.join(str(part) for part in description if part)} [{hash_of(description, details)[:8]}]"


def record_state(folder: str | Path) -> str | None:
    """Changes with every write to the folder's record. It is None while a write-ahead log may hold newer pages."""
    if os.access(f"{folder}/{RECORD}-wal", os.F_OK):
        return None
    with open(f"{folder}/{RECORD}", "rb", buffering=0) as file:  # noqa: PTH123  # a Path is slow to make
        # SQLite's change counter shows writes within one clock tick, and the time shows those that bypass SQLite.
        status, change_counter = os.fstat(file.fileno()), file.read(28)[24:].hex()
    return f"{change_counter}/{status.st_size}/{status.st_mtime_ns}"


def write_digest(folder: Path, digest: Digest) -> None:
    write_atomically(folder / DIGEST, _ADAPTER.dump_json(digest).decode())


def parse_digest(data: bytes) -> Digest:
    return _ADAPTER.validate_json(data)
