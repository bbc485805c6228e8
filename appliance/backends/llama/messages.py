"""What a worker and its parent say to each other."""

import pickle
import struct
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from appliance.backends.llama.placement import MOST_SLOTS
from appliance.core.calls import Reply
from appliance.store.shape import Room

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Load:
    """The parent's first message. Each later one is a list of calls."""

    name: str
    path: Path
    today: date  # fixed per run, for templates that state the date
    gpus: list[str] | None = None  # UUIDs; None leaves the choice to llama.cpp
    split: tuple[int, ...] = ()  # layers on each of them
    gpu_layers: int = -1  # all, if there is a GPU
    insists: bool = False  # the user asked for these layers, so fewer are an error
    usual_tokens: int = 4096  # what must fit beside the weights
    room: Room = Room(MOST_SLOTS, 2**16)  # the most that a wave may take  # noqa: RUF009
    context: int | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Idle:
    """The model is loaded, or a wave is done."""

    facts: dict[str, Any]


@dataclass(frozen=True)
class Begun:
    key: str


@dataclass(frozen=True)
class Finished:
    replies: dict[str, Reply]


@dataclass(frozen=True)
class Stopped:
    """The operator's problem."""

    reason: str


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body
