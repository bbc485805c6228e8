"""The messages between a worker and its parent.

A worker answers a Load with LoadFacts. It answers each later list of calls with Started and replies by key, and then
with LoadFacts again. Without a Load it answers the Ask messages. Any answer may be Refused, or an OperatorError.
"""

import pickle
import re
import struct
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import IO, Any

from appliance.backends.llama.hardware import Offload
from appliance.backends.llama.placement import MOST_SLOTS
from appliance.core.runtime import Runtime
from appliance.gguf.shape import ContextParams
from appliance.gguf.skeleton import Skeleton

LENGTH = struct.Struct("<Q")
# As llama.cpp, CUDA, cuBLAS, ROCm, Vulkan and C++ word it.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOf(Device|Host)Memory|(failed|unable) to allocate|allocation failed|ALLOC_FAILED|bad_alloc"
)
# A mark in a worker's log: the worker has survived the errors before it.
ERRORS_HANDLED = "\f"
CONNECTION_LOST = re.compile(r"Remote RPC server crashed|Failed to connect|RPC handshake failed")


@dataclass(frozen=True)
class Load:
    name: str
    path: Path
    today: date  # fixed per run, for templates that state the date
    offload: Offload = Offload()
    largest: ContextParams = ContextParams(MOST_SLOTS, 2**16, Runtime())  # no wave gets a larger context
    timed_context: int = 0  # the n_ctx of timed calls, however short they are


@dataclass(frozen=True)
class AskBuild:
    pass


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
class Started:
    key: str


@dataclass(frozen=True)
class Refused:
    reason: str  # from llama.cpp's log


def is_device_fault(reason: str) -> bool:
    return bool(OUT_OF_MEMORY.search(reason) or CONNECTION_LOST.search(reason))


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body


def read_frame(pipe: IO[bytes]) -> Any:
    """Returns None once the pipe is closed."""
    head = pipe.read(LENGTH.size)
    return pickle.loads(pipe.read(*LENGTH.unpack(head))) if len(head) == LENGTH.size else None
