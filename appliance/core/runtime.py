"""How llama.cpp is to run one file. The value goes unchanged from the battle file to the worker."""

from dataclasses import dataclass, field, fields

# Marks a setting that changes what the model writes. Such a setting is part of the model's identity.
_CHANGES_OUTPUT = {"changes_output": True}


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
        return {"n_threads": self.threads, "n_threads_batch": self.threads} if self.threads else {}

    @property
    def server_flags(self) -> list[str]:
        """The same settings as llama-server flags. Those that place the weights come from the Offload."""
        return ["-t", str(self.threads)] if self.threads else []
