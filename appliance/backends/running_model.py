"""Runs calls on a loaded model, and adds what the hardware did meanwhile."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace

from appliance.backends.llama.process import Worker
from appliance.backends.planning import Plan
from appliance.backends.telemetry.host import other_cpu_seconds, physical_cores, resident_bytes
from appliance.backends.telemetry.nvml import Nvml
from appliance.core.calls import WARM_UP, Call, Reply
from appliance.core.observations import GpuReading, LoadFacts, Readings, Serving
from appliance.stats.summaries import total
from appliance.store.references import keep_reply

_MOST_OTHER_CORES = 0.5  # the average use by other processes, beyond the cores that the model leaves idle


@dataclass
class RunningModel:
    _worker: Worker
    _plan: Plan
    _setback: str | None  # why it has less than at its last load
    _serving: Serving | None
    _nvml: Nvml
    _before: Sequence[GpuReading]  # of its cards, before the load
    _check_files: Callable[[], None]

    def __post_init__(self) -> None:
        self.is_timing = self._plan.batched is None
        self.has_replied = False
        self._offload = self._plan.loaded.offload
        self._seen: list[GpuReading] = []  # since the present wave began
        self._energy_j: list[float | None] = []

    @property
    def facts(self) -> LoadFacts:
        return replace(
            self._worker.facts,
            placement=str(self._offload),
            split=self._offload.split,
            n_cpu_moe=self._offload.n_cpu_moe,
            cpu_tensors=self._offload.cpu_tensors,
            setback=self._setback,
            for_its_user=self._serving,
            gpu_uuids=[gpu.uuid for gpu in self._before],
            vram_before_bytes=total(gpu.used_bytes for gpu in self._before),
            energy_j=total(self._energy_j),
        )

    def suits(self, call: Call) -> bool:
        return self._plan.placement(timed=call.prompt.timed) is not None

    def readings(self, host: Readings) -> Readings:
        self._seen += (own := self._own(host.gpus))
        return replace(
            host,
            model_ram_bytes=resident_bytes(self._worker.pid),
            model_vram_bytes=_growth(self._before, own, "used_bytes"),
            gpus=own,
        )

    async def run(self, calls: Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        self.is_timing = calls[0].prompt.timed
        by_key = {call.key: call for call in calls}
        start, self._seen = self._own(self._nvml.read()), []
        started_at, other_s = time.perf_counter(), other_cpu_seconds(self._worker.pid)
        async for replies in self._worker.run(calls):
            self._check_files()
            if self.is_timing:
                end = self._own(self._nvml.read())
                elapsed_s = max(time.perf_counter() - started_at, 0.2)
                other_cores = (other_cpu_seconds(self._worker.pid) - other_s) / elapsed_s
                energy_j, marks = _growth(start, end, "energy_j"), tuple(self._marks(end, other_cores))
                replies = {
                    key: replace(reply, details=replace(reply.details, energy_j=energy_j, marks=marks))
                    for key, reply in replies.items()
                }
            for key, reply in replies.items():
                keep_reply(by_key[key], reply, self._offload.computed_by(str(self._worker.facts.engine)))
            self.has_replied |= calls[0].phase != WARM_UP
            yield replies
        self._energy_j.append(_growth(start, self._own(self._nvml.read()), "energy_j"))

    def _own(self, gpus: Sequence[GpuReading]) -> list[GpuReading]:
        return [gpu for gpu in gpus if any(gpu.uuid == mine.uuid for mine in self._before)]

    def _marks(self, end: list[GpuReading], other_cores: float) -> list[str]:
        seen, device = [*self._seen, *end], self._worker.facts.device
        idle_cores = physical_cores() - (self._worker.facts.threads or 0)
        conditions = {
            "partly on the CPU": device == "gpu+cpu",
            "the GPU throttled": any(gpu.is_throttled for gpu in seen),
            "another process used the GPU": any((gpu.busy_processes or 0) > 1 for gpu in seen),
            "another process used the CPU": device != "gpu" and other_cores > idle_cores + _MOST_OTHER_CORES,
        }
        return [mark for mark, holds in conditions.items() if holds]


def _growth(before: Sequence[GpuReading], after: Sequence[GpuReading], name: str) -> float | None:
    start, end = (total(getattr(gpu, name) for gpu in gpus) for gpus in (before, after))
    return None if start is None or end is None else max(end - start, 0)
