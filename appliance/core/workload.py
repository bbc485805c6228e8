"""What a run will ask of one local model, as a rehearsal counts it. Placement is chosen to suit it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Wave:
    """The calls that a loaded model is given at once."""

    timed: bool
    calls: int
    prompt_tokens: int
    writers: int  # the calls that generate text; the others only evaluate their prompt
    output_tokens: int
    writer_tokens: int  # prompts and output of the writers: what they hold in the cache


@dataclass
class Workload:
    loads: int = 0
    switches: int = 0  # between timed and batched calls within a load; each is a load more if their offloads differ
    waves: list[Wave] = field(default_factory=list)

    def has(self, *, timed: bool) -> bool:
        return any(wave.timed == timed for wave in self.waves)
