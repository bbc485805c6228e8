"""A model as a run knows it: who it is, what it may do and where it runs."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from appliance.core.runtime import Runtime

ProviderName = Literal["openai", "anthropic", "deepseek", "gemini", "openrouter", "ollama", "openai-compatible"]
FileRole = Literal["both", "answeronly", "judgeonly", "councilonly"]
Role = Literal[FileRole, "reference"]  # a reference for fidelity that neither competes nor judges

SAMPLERS = ("top_k", "top_p", "min_p", "presence_penalty", "repeat_penalty")
_EXTRAS = ("system", *SAMPLERS)
_HOME_NETWORK_SUFFIXES = (".local", ".lan", ".home.arpa", ".internal", ".localhost")


def is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def is_on_home_network(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_HOME_NETWORK_SUFFIXES)


@dataclass(frozen=True)
class Generation:
    max_tokens: int = 2048  # not counting thinking
    temperature: float = 0.0
    thinking: bool = False
    thinking_budget: int = 2048
    system: str | None = None  # put before the method's own instructions
    # llama.cpp's samplers, under its names. These values switch them off.
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    repeat_penalty: float = 1.0

    @property
    def extras(self) -> dict[str, Any]:
        """The system prompt and the samplers, where they are not neutral."""
        return {key: value for key in _EXTRAS if (value := getattr(self, key)) != getattr(Generation, key)}

    @property
    def uses_samplers(self) -> bool:
        return not self.extras.keys().isdisjoint(SAMPLERS)

    @property
    def thinking_tokens(self) -> int:
        return self.thinking_budget if self.thinking else 0


JUDGING = Generation(max_tokens=512)


@dataclass(frozen=True)
class WeightsFile:
    path: str  # relative to the store, unless the file lies outside it
    sha256: str
    size: int


@dataclass(frozen=True)
class Weights:
    """GGUF files for the local engine; the first is the one to load."""

    reference: str  # as the user named it: a lock name or a path
    files: tuple[WeightsFile, ...]  # empty until the model is pulled
    pinned: bool
    quant: str | None = None
    runtime: Runtime = Runtime()
    vocabulary: str | None = None  # a hash of its tokens
    bits_per_weight: float | None = None
    false_label: str | None = field(default=None, compare=False)  # a warning, if its name states another quant

    @property
    def nominal_bits(self) -> float:
        """Bits per weight: from the header, or guessed from the label until the file is pulled."""
        stated = re.search(r"[qf]p?(\d+)", self.quant or "")
        return self.bits_per_weight or (int(stated[1]) + 0.5 if stated else 0)


@dataclass(frozen=True)
class Price:
    """USD per million tokens."""

    input: float
    output: float

    def of(self, prompt_tokens: int, output_tokens: int) -> float:
        return (prompt_tokens * self.input + output_tokens * self.output) / 1e6


@dataclass(frozen=True)
class Endpoint:
    provider: ProviderName
    base_url: str
    model: str
    context: int | None = None
    # These change no reply, so an unfinished run still resumes after they were edited.
    api_key_env: str | None = field(default=None, compare=False)
    price: Price | None = field(default=None, compare=False)
    concurrency: int = field(default=4, compare=False)
    timeout_s: float = field(default=600.0, compare=False)

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def on_this_machine(self) -> bool:
        return is_this_machine(self.host)

    @property
    def on_home_network(self) -> bool:
        return is_on_home_network(self.host)


@dataclass(frozen=True)
class Model:
    name: str
    families: tuple[str, ...]
    base: str  # equal for several files of one model
    source: Weights | Endpoint
    role: Role = "both"
    generation: Generation = Generation()  # as a contestant
    judging: Generation = JUDGING

    @property
    def competes(self) -> bool:
        return self.role in ("both", "answeronly")

    @property
    def judges(self) -> bool:
        return self.role in ("both", "judgeonly")

    @property
    def is_local(self) -> bool:
        return isinstance(self.source, Weights)

    @property
    def context(self) -> int | None:
        return self.source.runtime.context if isinstance(self.source, Weights) else self.source.context

    @property
    def price(self) -> Price | None:
        return self.source.price if isinstance(self.source, Endpoint) else None

    @property
    def files(self) -> tuple[WeightsFile, ...]:
        return self.source.files if isinstance(self.source, Weights) else ()

    @property
    def size_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def variant(self) -> str:
        return self.source.runtime.variant if isinstance(self.source, Weights) else ""

    @property
    def cache_bits(self) -> float:
        return self.source.runtime.cache_bits if isinstance(self.source, Weights) else 0

    @property
    def bits_per_weight(self) -> float:
        """0 for an endpoint, and for a file until its header can be read."""
        return (self.source.bits_per_weight or 0) if isinstance(self.source, Weights) else 0

    @property
    def identity(self) -> str:
        """The same under any name: a local model is its bytes and its variant, and an endpoint its address."""
        if isinstance(self.source, Endpoint):
            parts = [self.source.base_url, self.source.model]
        else:
            parts = [*(file.sha256 for file in self.source.files), *filter(None, [self.variant])]
        return parts[0] if len(parts) == 1 else hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def is_related_to(self, other: "Model") -> bool:
        return not set(self.families).isdisjoint(other.families)
