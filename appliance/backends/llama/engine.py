"""One loaded model, answering waves of calls."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from appliance.backends.llama import native
from appliance.backends.llama.batching import Batcher
from appliance.backends.llama.chat import TemplateError
from appliance.backends.llama.messages import Load
from appliance.backends.llama.native import Context, EngineError, NativeModel
from appliance.backends.llama.placement import device_name
from appliance.backends.llama.recall import Recall
from appliance.backends.llama.room import least_room, room_for, smaller
from appliance.backends.llama.scoring import Scorer
from appliance.backends.llama.turn import TooLong, Turn, speaker_of
from appliance.backends.telemetry.host import physical_cores
from appliance.core.calls import Call, Reply, Scoring
from appliance.core.errors import OperatorError
from appliance.store.header import read_header
from appliance.store.shape import Room, shape_of


class Engine:
    def __init__(self, load: Load) -> None:
        started_at = time.perf_counter()
        self._name = load.name
        self._threads = load.threads or physical_cores()
        self._context: Context | None = None
        self._most = load.room
        step_downs: list[str] = []
        self._model = _load(load, self._threads, step_downs)
        self._speaker = speaker_of(self._model, load.name, load.today, load.context)
        self._recall = Recall(can_rewind=self._model.can_rewind)
        gpu_layers, layers = self._model.gpu_layers, self._model.layers
        self.facts: dict[str, Any] = {
            "engine": native.engine_build(),
            "device": device_name(gpu_layers, layers),
            "gpus": native.gpus() if gpu_layers else [],
            "gpu_layers": gpu_layers,
            "layers": layers,
            "threads": self._threads,
            "context": self._speaker.context,
            "can_reason": self._speaker.style is not None,
            "load_s": time.perf_counter() - started_at,
            "step_downs": step_downs,
            "waves": [],
        }

    def run(self, calls: Sequence[Call], on_begin: Callable[[str], None]) -> Iterator[dict[str, Reply]]:
        if scorings := [call for call in calls if isinstance(call.prompt.form, Scoring)]:
            self._close_context()  # its memory is needed
            yield from Scorer(self._model, self._speaker, self._threads).run(scorings, on_begin)
        turns, refused = [], {}
        for call in (call for call in calls if not isinstance(call.prompt.form, Scoring)):
            try:
                turns.append(Turn(call, self._speaker))
            except (TooLong, TemplateError) as error:
                refused[call.key] = Reply(failure=str(error))
        if refused:
            yield refused
        if turns:
            started_at, context = time.perf_counter(), self._context_for(turns)
            batcher = Batcher(context, turns, self._recall, on_begin)
            yield from batcher.run()
            self.facts["waves"].append(
                {
                    "calls": len(turns),
                    "slots": context.room.slots,
                    "cells": context.room.cells,
                    "batch_tokens": context.batch_tokens,
                    "evaluated_tokens": batcher.evaluated_tokens,
                    "seconds": time.perf_counter() - started_at,
                }
            )

    def _close_context(self) -> None:
        if self._context:
            self._context.close()
            self._context = None

    def _context_for(self, turns: Sequence[Turn]) -> Context:
        room, least = room_for(turns, self._most), least_room(turns)
        if self._context and (room.slots > self._context.room.slots or room.cells > self._context.room.cells):
            self._close_context()
        while not self._context:
            try:
                self._context = Context(self._model, room, self._threads)
            except EngineError as error:
                if room == least:
                    raise OperatorError(
                        f"{self._name} has no room for a call of {least.cells:,} tokens ({error}). Free some memory."
                    ) from error
                self._most = room = smaller(room, least)
                self.facts["step_downs"].append(f"to {room.slots} slots and {room.cells:,} cells")
        return self._context


def _load(load: Load, threads: int, step_downs: list[str]) -> NativeModel:
    """The placement is an estimate. For as long as it runs out of memory, fewer layers go to the GPU."""
    if load.insists and load.gpu_layers and not native.gpus():
        raise OperatorError(
            f"{load.name} asks for gpu_layers = {load.gpu_layers}, but llama.cpp finds no GPU. Run: appliance doctor"
        )
    gpu_layers = load.gpu_layers if native.gpus() else 0
    while True:
        model = None
        try:
            model = NativeModel(load.path, gpu_layers, load.split)
            if gpu_layers:
                Context(model, Room(1, min(load.usual_tokens, model.trained_context)), threads).close()
            return model
        except EngineError as error:
            if model:
                model.close()
            if load.insists or not (gpu_layers and error.out_of_memory):
                unknown = " Upgrade appliance, for a newer llama.cpp." if "unknown model arch" in str(error) else ""
                raise OperatorError(f"{native.ENGINE} cannot load {load.name}: {error}.{unknown}") from error
        gpu_layers = len(shape_of([read_header(load.path)]).layers) if gpu_layers < 0 else gpu_layers
        gpu_layers -= max(1, gpu_layers // 8)
        step_downs.append(f"to {gpu_layers} GPU layers")
