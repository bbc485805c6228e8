"""What a run observed: the values that backends report, the record stores and results are derived from.

Their field names are part of the record's format. A field needs a default, since earlier records lack it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from appliance.core.calls import OWN_PHASES, Prompt, Reply, phase_of
from appliance.core.grouping import grouped
from appliance.core.models import Model


@dataclass(frozen=True)
class GpuReading:
    index: int
    uuid: str
    pci_id: str | None = None  # as llama.cpp writes it
    name: str | None = None
    total_bytes: int | None = None
    used_bytes: int | None = None
    free_bytes: int | None = None
    utilization_percent: float | None = None
    power_w: float | None = None
    energy_j: float | None = None  # a counter since the driver was loaded
    temperature_c: float | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    throttle_reasons: list[str] | None = None
    busy_processes: int | None = None  # counted, because a container's process ids are not NVML's

    @property
    def is_throttled(self) -> bool:
        """The power cap does not count: a busy card reaches it by design."""
        return bool(set(self.throttle_reasons or []) - {"power cap"})


@dataclass(frozen=True)
class Readings:
    """The hardware at one moment. The figures that begin with `model` are of one loaded model."""

    cpu_percent: float | None = None
    ram_used_bytes: int | None = None
    model_ram_bytes: int | None = None
    model_vram_bytes: float | None = None
    gpus: Sequence[GpuReading] = ()


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str | None
    total_bytes: int | None
    idle_power_w: float | None


@dataclass(frozen=True)
class Host:
    """The machine during one attempt at a run. Results get shared, so nothing here names it or its user."""

    appliance: str | None = None
    cpu: str | None = None
    cores: int | None = None
    ram_bytes: int | None = None
    system: str | None = None
    python: str | None = None
    driver: str | None = None
    gpus: Sequence[Gpu] = ()


@dataclass(frozen=True)
class Serving:
    """How a file would run for its user: alone, with one sequence, at `use_context`."""

    fits: bool
    device: str | None  # None: it cannot run at all
    context: int
    context_limit: str | None = None  # what keeps it under `use_context`: "trained", "key" or "memory"
    n_cpu_moe: int | None = None
    flags: Sequence[str] | None = None  # of llama-server
    path: str = ""  # with ~ for the home folder


@dataclass(frozen=True)
class WaveFacts:
    calls: int = 0
    slots: int = 0
    cells: int = 0
    flash_attention: bool | None = None
    card_bytes: Sequence[int] = ()
    batch_tokens: int = 0
    evaluated_tokens: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class LoadFacts:
    """How a model really ran during one load."""

    engine: str | None = None  # llama.cpp's version and build
    device: str | None = None  # "gpu", "gpu+cpu" or "cpu"
    placement: str | None = None
    gpus: Sequence[str] = ()
    gpu_uuids: Sequence[str] = ()
    gpu_layers: int | None = None
    layers: int | None = None
    split: Sequence[int] = ()  # layers on each card
    n_cpu_moe: int | None = None
    cpu_tensors: Sequence[str] = ()
    threads: int | None = None
    context: int | None = None
    can_reason: bool | None = None
    load_s: float | None = None
    vram_before_bytes: float | None = None
    energy_j: float | None = None
    setback: str | None = None  # why it got less of the card than at its last load
    step_downs: Sequence[str] = ()  # each change to a smaller cache, after running out of memory
    for_its_user: Serving | None = None
    waves: Sequence[WaveFacts] = ()

    @property
    def setup(self) -> str:
        """Equal for loads whose timings may be pooled."""
        return str(
            [self.engine, self.device, [*self.gpus], self.gpu_layers, self.n_cpu_moe, [*self.cpu_tensors], self.threads]
        )


@dataclass(frozen=True)
class RecordedCall:
    key: str
    model: str
    finished_at: float
    load_id: int | None
    reply: Reply

    @property
    def phase(self) -> str:
        return phase_of(self.key)


@dataclass(frozen=True)
class RecordedLoad:
    id: int
    model: str
    at: float
    facts: LoadFacts


@dataclass(frozen=True)
class Sample:
    at: float
    model: str | None
    phase: str | None
    readings: Readings


@dataclass(frozen=True)
class Observations:
    """A whole record, read once."""

    all_calls: Sequence[RecordedCall]
    loads: Sequence[RecordedLoad]
    attempts: Sequence[Host]  # one for each start and each resume
    samples: Sequence[Sample]
    serving: Mapping[str, Serving]  # by model, as planned when the run began
    attempts_at: Sequence[float]
    salvaged: bool
    stopped: str | None  # why an unfinished run is not running: "time", "budget" or "interrupted"
    prompt_of: Callable[[str], Prompt]  # by key; prompts are most of a record, so they are read on demand

    @cached_property
    def calls(self) -> list[RecordedCall]:
        """Those that the method asked."""
        return [call for call in self.all_calls if call.phase not in OWN_PHASES]

    def calls_to(self, model: Model, *phases: str) -> list[RecordedCall]:
        return [call for call in self._by_model[model.name] if not phases or call.phase in phases]

    def loads_of(self, model: Model, *phases: str) -> list[LoadFacts]:
        """With `phases`, only the loads that answered such calls."""
        used = {call.load_id for call in self.calls_to(model, *phases)} if phases else None
        return [load.facts for load in self.loads if load.model == model.name and (used is None or load.id in used)]

    @cached_property
    def _by_model(self) -> dict[str, list[RecordedCall]]:
        return grouped(self.calls, lambda call: call.model)
