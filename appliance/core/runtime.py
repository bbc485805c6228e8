"""How llama.cpp is to run one file. The value goes unchanged from the battle file to the worker."""

from dataclasses import dataclass, field, fields
from typing import Literal

# Marks a setting that changes what the model writes. Such a setting is part of the model's identity.
_CHANGES_OUTPUT = {"changes_output": True}

CacheType = Literal["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]
# Each one's number in enum ggml_type, and its bits for one value, with a block's scales.
_GGML_TYPES: dict[CacheType, tuple[int, float]] = {
    "f32": (0, 32),
    "f16": (1, 16),
    "bf16": (30, 16),
    "f8_e4m3": (43, 8),
    "q8_0": (8, 8.5),
    "q5_1": (7, 6),
    "q5_0": (6, 5.5),
    "q4_1": (3, 5),
    "q4_0": (2, 4.5),
    "iq4_nl": (20, 4.5),
}


@dataclass(frozen=True)
class Runtime:
    """None leaves the choice to placement, or to llama.cpp."""

    context: int | None = None
    gpu_layers: int | None = None
    n_cpu_moe: int | None = None
    threads: int | None = None
    gpus: tuple[int, ...] | None = None  # as nvidia-smi numbers them
    # HOST:PORT of rpc-servers. Not compared, so that a run can resume with other servers.
    rpc: tuple[str, ...] = field(default=(), compare=False)
    cache_type: CacheType = field(default="f16", metadata=_CHANGES_OUTPUT)  # of keys and values alike

    @property
    def variant(self) -> str:
        """Names the marked settings that differ from their defaults, and so make this another contestant."""
        marked = (each for each in fields(self) if each.metadata == _CHANGES_OUTPUT)
        return ", ".join(
            f"{each.name} {value}" for each in marked if (value := getattr(self, each.name)) != each.default
        )

    @property
    def context_params(self) -> dict[str, int]:
        """The fields of llama_context_params that these settings decide, for every context."""
        threads = {"n_threads": self.threads, "n_threads_batch": self.threads} if self.threads else {}
        # llama.cpp turns flash attention on by itself where a quantized V cache needs it, as llama-server does.
        ggml_type, _ = _GGML_TYPES[self.cache_type]
        return {"type_k": ggml_type, "type_v": ggml_type, **threads}

    @property
    def server_flags(self) -> list[str]:
        """The same settings as llama-server flags. Those that place the weights come from the Offload."""
        flags = ["-t", str(self.threads)] if self.threads else []
        if self.cache_type != Runtime.cache_type:
            flags += ["-ctk", self.cache_type, "-ctv", self.cache_type]
        return flags

    @property
    def cache_bits(self) -> float:
        return _GGML_TYPES[self.cache_type][1]
