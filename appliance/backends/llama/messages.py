"""What a worker and its parent say to each other."""

import pickle
import struct
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from appliance.core.calls import Reply

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Load:
    """The parent's first message. Each later one is a list of calls."""

    name: str
    path: Path
    today: date  # fixed per run, for templates that state the date
    layers: int = 0
    usual_tokens: int = 4096  # what must fit beside the weights on a GPU
    context: int | None = None
    gpu_layers: int | None = None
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
