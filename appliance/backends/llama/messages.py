"""What a worker and its parent say to each other."""

import pickle
import re
import struct
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from appliance.backends.llama.hardware import Offload
from appliance.backends.llama.placement import MOST_SLOTS
from appliance.core.calls import Reply
from appliance.core.observations import LoadFacts
from appliance.core.runtime import Runtime
from appliance.gguf.shape import ContextParams
from appliance.gguf.skeleton import Skeleton

LENGTH = struct.Struct("<Q")
# In the words of llama.cpp, CUDA, cuBLAS, ROCm, Vulkan and C++.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOf(Device|Host)Memory|(failed|unable) to allocate|allocation failed|ALLOC_FAILED|bad_alloc"
)
OUT_OF_RAM = re.compile(r"OutOfHostMemory|bad_alloc|insufficient memory|allocate (CPU|\w+_Host)\w* buffer")
# In a worker's log, it ends the errors that the worker has got over.
ERRORS_HANDLED = "\f"
CONNECTION_LOST = re.compile(r"Remote RPC server crashed|Failed to connect|RPC handshake failed")


@dataclass(frozen=True)
class Load:
    """The first message to a worker that is to hold a model. Each later one is a list of calls."""

    name: str
    path: Path
    today: date  # fixed per run, for templates that state the date
    offload: Offload = Offload()
    largest: ContextParams = ContextParams(MOST_SLOTS, 2**16, Runtime())  # no wave gets a larger context
    timed_context: int = 0  # the n_ctx of timed calls, however short they are


@dataclass(frozen=True)
class AskBuild:
    """For a worker that holds no model, as are the next two. Answered with a Build."""


@dataclass(frozen=True)
class AskCards:
    server: str | None


@dataclass(frozen=True)
class AskUsage:
    skeleton: Skeleton
    offload: Offload
    params: ContextParams


@dataclass(frozen=True)
class Build:
    description: str
    supports_rpc: bool
    errors: list[str]  # logged while its backends started


@dataclass(frozen=True)
class Idle:
    """The model is loaded, or a wave is done."""

    facts: LoadFacts


@dataclass(frozen=True)
class Started:
    key: str


@dataclass(frozen=True)
class Finished:
    replies: dict[str, Reply]


@dataclass(frozen=True)
class Refused:
    """llama.cpp could not do it."""

    reason: str


@dataclass(frozen=True)
class Stopped:
    """The operator's problem."""

    reason: str


def is_device_fault(reason: str) -> bool:
    return bool(OUT_OF_MEMORY.search(reason) or CONNECTION_LOST.search(reason))


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body
