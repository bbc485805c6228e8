"""The real backend: this machine's llama.cpp, and the endpoints that a run names."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import date

from appliance.backends.api.client import EndpointClient
from appliance.backends.llama.messages import Load
from appliance.backends.llama.process import Worker, start_worker
from appliance.backends.telemetry.host import HostSampler
from appliance.core.calls import Call, Reply
from appliance.core.models import Endpoint, Model, Weights
from appliance.store.guard import check_unchanged
from appliance.store.header import read_header
from appliance.store.home import home

_PROMPT_TOKENS = 1024


class Rig:
    def __init__(self, models: Sequence[Model], today: date) -> None:
        self._today = today
        self._clients = {m.name: EndpointClient(m.name, m.source) for m in models if isinstance(m.source, Endpoint)}
        self._longest_answer = max(model.generation.max_tokens for model in models)
        self._sampler = HostSampler()
        self._worker: Worker | None = None

    @asynccontextmanager
    async def load(self, model: Model) -> AsyncIterator[Worker]:
        weights = model.source
        assert isinstance(weights, Weights)
        # Hours may have passed since the run checked it.
        await asyncio.to_thread(check_unchanged, [model])
        path = home() / weights.files[0].path
        header = read_header(path)
        load = Load(
            name=model.name,
            path=path,
            today=self._today,
            layers=header.number(f"{header.architecture}.block_count") or 0,
            # The longest call holds an answer, an attack and a defence.
            usual_tokens=3 * self._longest_answer + model.generation.thinking_tokens + _PROMPT_TOKENS,
            context=weights.context,
            gpu_layers=weights.gpu_layers,
            threads=weights.threads,
        )
        try:
            async with start_worker(load) as self._worker:
                yield self._worker
        finally:
            self._worker = None

    async def request(self, call: Call) -> Reply:
        return await self._clients[call.model.name].request(call)

    def most_tokens(self, call: Call) -> tuple[int, int]:
        return self._clients[call.model.name].most_tokens(call)

    def sample(self) -> dict[str, float | None]:
        return self._sampler.sample(self._worker.pid if self._worker else None)

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()
