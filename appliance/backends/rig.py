"""The real backend: this machine's llama.cpp and hardware, and the endpoints that a run names."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from datetime import date
from typing import Any

from appliance.backends.api.client import EndpointClient
from appliance.backends.llama.messages import Load
from appliance.backends.llama.placement import Machine, Placement, place
from appliance.backends.llama.process import start_worker
from appliance.backends.machine import context_of, is_blind, machine_of, placement_of
from appliance.backends.page_cache import read_ahead
from appliance.backends.resident import Resident
from appliance.backends.telemetry.host import available_ram_bytes, describe_host, physical_cores, sample_host
from appliance.backends.telemetry.nvml import GpuReading, Nvml
from appliance.core.calls import Call, Reply
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Endpoint, Model, Weights
from appliance.core.wording import without_home
from appliance.store.guard import watch
from appliance.store.header import read_model_headers
from appliance.store.home import home
from appliance.store.references import kept_reply
from appliance.store.shape import Shape, shape_of

_SETTLE_S, _SETTLE_STEPS = 0.05, 60
_SHARE_READ_AHEAD = 0.6
_SETTLED_BYTES = 128 * 2**20


class Rig:
    def __init__(self, models: Sequence[Model], today: date, longest_call_tokens: int) -> None:
        self._today = today
        self._tokens = longest_call_tokens
        self._clients = {m.name: EndpointClient(m.name, m.source) for m in models if isinstance(m.source, Endpoint)}
        self._shapes: dict[str, Shape] = {
            model.name: shape_of(read_model_headers([home() / file.path for file in model.source.files]))
            for model in models
            if isinstance(model.source, Weights) and model.source.files
        }
        self._nvml = Nvml()
        self._placed: dict[str, Placement] = {}  # loaded, or loading
        self._residents: dict[str, Resident] = {}
        sample_host()  # each reading of the processor covers the time since the one before

    def describe(self) -> dict[str, Any]:
        gpus = [
            {"index": g.index, "uuid": g.uuid, "name": g.name, "total_bytes": g.total_bytes, "idle_power_w": g.power_w}
            for g in self._nvml.read()
        ]
        return {**describe_host(), "driver": self._nvml.driver, "gpus": gpus}

    def usage_at(self, models: Sequence[Model], context: int) -> dict[str, dict[str, Any]]:
        """How each file would run here, alone, at that context."""
        machine, usage = machine_of(self._nvml.read()), {}
        for model in models:
            if isinstance(model.source, Weights):
                shape, path = self._shapes[model.name], home() / model.source.files[0].path
                placement = place(shape, machine, min(context, shape.trained_context))
                usage[model.name] = {
                    "fits": None if is_blind(machine) else machine.holds_wholly(placement),
                    "device": placement and placement.device,
                    "context": shape.trained_context,
                    "path": without_home(str(path)),
                }
        return usage

    def load(self, model: Model) -> AbstractAsyncContextManager[Resident] | None:
        # A waiting model is offered again after every reply, so NVML is asked only if a card could be free.
        if self._placed and len(self._taken_cards()) >= self._nvml.count:
            return None
        gpus = self._nvml.read()
        machine = machine_of(gpus)
        try:
            placement = self._beside_others(model, machine) if self._placed else self._alone(model, machine)
        except InputError as error:  # it fitted when the run began
            raise OperatorError(str(error)) from error
        if placement is None:
            return None
        self._placed[model.name] = placement
        return self._residence(model, placement, gpus, blind=is_blind(machine))

    def _taken_cards(self) -> set[str]:
        return {card.uuid for placement in self._placed.values() for card in placement.cards}

    def _alone(self, model: Model, machine: Machine) -> Placement:
        return placement_of(model, self._shapes[model.name], machine, self._tokens)

    def _beside_others(self, model: Model, machine: Machine) -> Placement | None:
        """Only where each has whole cards to itself, so that neither slows the other."""
        weights, shape = model.source, self._shapes[model.name]
        assert isinstance(weights, Weights)
        if weights.gpu_layers is not None or any(other.device != "gpu" for other in self._placed.values()):
            return None
        taken = self._taken_cards()
        free = [c for c in machine.cards if c.uuid not in taken and (weights.gpus is None or c.index in weights.gpus)]
        return place(shape, replace(machine, cards=tuple(free)), context_of(model, shape, self._tokens), gpu_layers=-1)

    @asynccontextmanager
    async def _residence(
        self, model: Model, placement: Placement, gpus: list[GpuReading], *, blind: bool
    ) -> AsyncIterator[Resident]:
        weights, uuids = model.source, [card.uuid for card in placement.cards]
        assert isinstance(weights, Weights)
        before = [gpu for gpu in gpus if blind or gpu.uuid in uuids]
        load = Load(
            name=model.name,
            path=home() / weights.files[0].path,
            today=self._today,
            gpus=None if blind else uuids,
            split=placement.split,
            gpu_layers=placement.gpu_layers if not blind else -1 if weights.gpu_layers is None else weights.gpu_layers,
            insists=weights.gpu_layers is not None,
            usual_tokens=context_of(model, self._shapes[model.name], self._tokens),
            room=placement.room,
            context=weights.context,
            threads=weights.threads,
        )
        try:
            check_files = await asyncio.to_thread(watch, model)  # hours may have passed since the run checked it
            async with start_worker(load) as worker:
                idle_cores = physical_cores() - worker.facts["threads"]
                self._residents[model.name] = resident = Resident(worker, self._nvml, before, idle_cores, check_files)
                yield resident
        finally:
            self._residents.pop(model.name, None)
            await self._until_released(before)
            del self._placed[model.name]

    async def _until_released(self, before: list[GpuReading]) -> None:
        """The driver frees a process's VRAM a moment after it ends, and the next placement counts on it."""
        baseline = {gpu.uuid: gpu.used_bytes + _SETTLED_BYTES for gpu in before if gpu.used_bytes is not None}
        for _ in range(_SETTLE_STEPS if baseline else 0):
            if all((gpu.used_bytes or 0) <= baseline[gpu.uuid] for gpu in self._nvml.read() if gpu.uuid in baseline):
                return
            await asyncio.sleep(_SETTLE_S)

    async def read_ahead(self, model: Model) -> None:
        assert isinstance(model.source, Weights)
        # Available memory counts the mapped weights of a model that runs on the CPU, and those must stay.
        spare_bytes = available_ram_bytes() - sum(placement.ram_bytes for placement in self._placed.values())
        await read_ahead([home() / file.path for file in model.source.files], int(spare_bytes * _SHARE_READ_AHEAD))

    def kept_reply(self, call: Call) -> Reply | None:
        return kept_reply(call)

    async def request(self, call: Call) -> Reply:
        return await self._clients[call.model.name].request(call)

    def most_tokens(self, call: Call) -> tuple[int, int]:
        return self._clients[call.model.name].most_tokens(call)

    def sample(self) -> dict[str | None, dict[str, Any]]:
        host, gpus = sample_host(), self._nvml.read()
        return {name: host | each.readings(gpus) for name, each in self._residents.items()} or {
            None: host | {"gpus": gpus}
        }

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()
