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
    # HOST:PORT of rpc-servers. A run goes on when one has moved, or is taken out of its file.
    rpc: tuple[str, ...] = field(default=(), compare=False)

    @property
    def variant(self) -> str:
        """The settings that make this another contestant than the same file with its defaults. Mostly empty."""
        marked = (each for each in fields(self) if each.metadata == _CHANGES_OUTPUT)
        return ", ".join(
            f"{each.name} {value}" for each in marked if (value := getattr(self, each.name)) != each.default
        )

    @property
    def context_params(self) -> dict[str, int]:
        """The fields of llama_context_params that these settings decide, in every context that is made or measured."""
        return {"n_threads": self.threads, "n_threads_batch": self.threads} if self.threads else {}

    @property
    def server_flags(self) -> list[str]:
        """The same for llama-server. The flags that place the weights come from the placement."""
        return ["-t", str(self.threads)] if self.threads else []
