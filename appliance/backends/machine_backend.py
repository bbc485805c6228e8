"""The real backend: this machine's llama.cpp and hardware, and the endpoints that a run names."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from appliance.backends.api.client import EndpointClient
from appliance.backends.live_plan import LivePlan
from appliance.backends.llama.messages import Load
from appliance.backends.llama.placement import Placement
from appliance.backends.llama.process import DeviceFault, start_worker
from appliance.backends.machine import Survey
from appliance.backends.planning import Plan, Planner
from appliance.backends.running_model import RunningModel
from appliance.backends.telemetry.host import available_ram_bytes, describe_host, sample_host
from appliance.backends.telemetry.nvml import Nvml
from appliance.core.backend import LoadAgain
from appliance.core.calls import Call, Reply
from appliance.core.errors import ApplianceError
from appliance.core.models import Endpoint, Model, Weights
from appliance.core.observations import Gpu, GpuReading, Host, Readings, Serving
from appliance.core.settings import Settings
from appliance.core.wording import without_home
from appliance.core.workload import Workload
from appliance.gguf.header import read_model_headers
from appliance.gguf.shape import shape_of
from appliance.store.home import home
from appliance.store.integrity import watch
from appliance.store.references import kept_reply

_SETTLE_S, _SETTLE_STEPS = 0.05, 60
_SHARE_READ_AHEAD = 0.6
_CHUNK_BYTES = 64 * 2**20
_SETTLED_BYTES = 128 * 2**20


class MachineBackend:
    def __init__(self, settings: Settings, today: date, idle: Sequence[GpuReading] = ()) -> None:
        """`idle` holds readings from before llama.cpp was first asked about the cards, which wakes them."""
        self._idle_watts = {gpu.uuid: gpu.power_w for gpu in idle}
        self._settings = settings
        self._today = today
        self._clients = {
            model.name: EndpointClient(model.name, model.source)
            for model in settings.models
            if isinstance(model.source, Endpoint)
        }
        self._nvml = Nvml()
        self._engine_build = ""
        self._plans: dict[str, LivePlan] = {}
        self._placed: dict[str, Placement | None] = {}  # None while the model is being placed
        self._running: dict[str, RunningModel] = {}
        sample_host()  # a CPU reading covers the time since the one before

    def prepare(self, workloads: Mapping[str, Workload]) -> dict[str, Serving]:
        serving = {}
        with Survey() as survey:
            for model in (each for each in self._settings.models if each.is_local):
                paths = _paths(model)
                planner = Planner(model, shape_of(read_model_headers(paths)), self._settings)
                workload = workloads.get(model.name, Workload())
                self._plans[model.name] = live = LivePlan(planner, workload)
                # A resumed run may have nothing left to ask of this model. If it has, the load says what is wrong.
                with suppress(ApplianceError):
                    self._nvml.keep_to(card.uuid for card in survey.machine.cards)
                    self._engine_build = survey.build.description
                    live.replan(survey, planner.machine(survey))
                    assert live.serving
                    serving[model.name] = replace(live.serving, path=without_home(str(paths[0])))
        return serving

    def describe(self) -> Host:
        gpus = [Gpu(g.index, g.uuid, g.name, g.total_bytes, self._idle_watts.get(g.uuid)) for g in self._nvml.read()]
        return replace(describe_host(), driver=self._nvml.driver, gpus=gpus)

    def load(self, model: Model, *, timed: bool) -> AbstractAsyncContextManager[RunningModel] | None:
        beside, others = None, list(self._placed.values())
        if others:
            if not all(other and other.offload.device == "gpu" for other in others):
                return None
            taken = [card for other in others if other for card in other.offload.cards]
            if not (beside := self._plans[model.name].beside_others(taken, timed=timed)):
                return None
        self._placed[model.name] = beside.placement(timed=timed) if beside else None
        return self._loaded(model, timed, beside)

    @asynccontextmanager
    async def _loaded(self, model: Model, timed: bool, beside: Plan | None) -> AsyncIterator[RunningModel]:
        live, before, running = self._plans[model.name], [], None
        try:
            check_files = await asyncio.to_thread(watch, model)  # hours may have passed since the run checked it
            setback = None if beside else await asyncio.to_thread(live.refresh, timed=timed)
            plan = beside or live.plan
            assert plan
            plan = plan.for_one_load(timed=timed)
            self._placed[model.name] = placement = plan.loaded
            assert plan.placement(timed=timed)
            uuids = {card.uuid for card in placement.offload.cards}
            before = [gpu for gpu in self._nvml.read() if gpu.uuid in uuids]
            timed_context = plan.timed.params.n_ctx if plan.timed else 0
            load = Load(model.name, _paths(model)[0], self._today, placement.offload, placement.params, timed_context)
            async with start_worker(load) as worker:
                running = RunningModel(worker, plan, setback, live.serving, self._nvml, before, check_files)
                self._running[model.name] = running
                yield running
        except DeviceFault as fault:
            timed, progressed = (running.is_timing, running.has_replied) if running else (timed, False)
            failed = plan.placement(timed=timed) if plan else None
            assert failed
            live.note_fault(failed, fault, timed=timed, progressed=progressed)
            raise LoadAgain from fault
        finally:
            self._running.pop(model.name, None)
            await self._until_released(before)
            del self._placed[model.name]

    async def _until_released(self, before: list[GpuReading]) -> None:
        """Waits until the driver has freed the worker's VRAM, which the next placement counts on."""
        baseline = {gpu.uuid: gpu.used_bytes + _SETTLED_BYTES for gpu in before if gpu.used_bytes is not None}
        for _ in range(_SETTLE_STEPS if baseline else 0):
            if all((gpu.used_bytes or 0) <= baseline[gpu.uuid] for gpu in self._nvml.read() if gpu.uuid in baseline):
                return
            await asyncio.sleep(_SETTLE_S)

    async def read_ahead(self, model: Model) -> None:
        # Available memory counts the mapped weights of a model that runs on the CPU, and those must stay.
        spare_bytes = available_ram_bytes() - sum(each.usage.ram_bytes for each in self._placed.values() if each)
        budget = int(spare_bytes * _SHARE_READ_AHEAD)
        with suppress(OSError):  # the load will say what is wrong with the file
            for path in _paths(model):
                length = min(path.stat().st_size, budget)
                budget -= length
                for start in range(0, length, _CHUNK_BYTES):
                    await asyncio.to_thread(_into_page_cache, path, start)

    def kept_reply(self, call: Call) -> Reply | None:
        live = self._plans.get(call.model.name)
        placement = live and live.plan and live.plan.batched
        return kept_reply(call, placement.offload.computed_by(self._engine_build)) if placement else None

    async def request(self, call: Call) -> Reply:
        return await self._clients[call.model.name].request(call)

    def most_tokens(self, call: Call) -> tuple[int, int]:
        return self._clients[call.model.name].most_tokens(call)

    def sample(self) -> dict[str | None, Readings]:
        host = replace(sample_host(), gpus=self._nvml.read())
        return {name: each.readings(host) for name, each in self._running.items()} or {None: host}

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _paths(model: Model) -> list[Path]:
    assert isinstance(model.source, Weights)
    return [home() / file.path for file in model.source.files]


def _into_page_cache(path: Path, start: int) -> None:
    """It opens the file itself, because its thread may outlive a cancelled caller."""
    with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
        os.sendfile(nowhere.fileno(), file.fileno(), start, _CHUNK_BYTES)
