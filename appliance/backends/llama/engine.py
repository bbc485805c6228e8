"""One loaded model, answering waves of calls."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil

from appliance.backends.llama import native
from appliance.backends.llama.batching import Batcher
from appliance.backends.llama.chat import ChatTemplate, TemplateError
from appliance.backends.llama.messages import Load
from appliance.backends.llama.native import Context, EngineError, NativeModel, Room, Span
from appliance.backends.llama.room import MemoryCost, least_room, room_for, smaller
from appliance.backends.llama.turn import Speaker, TooLong, Turn
from appliance.backends.llama.vocabulary import Vocabulary
from appliance.core.calls import Call, Reply
from appliance.core.errors import OperatorError
from appliance.core.reasoning import style_in

_ALL_LAYERS = -1
_COMPUTE_BYTES = 2**30  # left free on a GPU for the buffers of a step
_SHARE_OF_FREE_RAM = 0.5


class Engine:
    def __init__(self, load: Load) -> None:
        started_at = time.perf_counter()
        self._name = load.name
        self._threads = load.threads or default_threads()
        self._context: Context | None = None
        self._model, self._cost = _place(load, self._threads)
        self._speaker = _speaker(self._model, load)
        gpu_layers, layers = self._model.gpu_layers, self._model.layers
        self.facts: dict[str, Any] = {
            "engine": native.engine_build(),
            "device": "cpu" if not gpu_layers else "gpu" if gpu_layers == layers else "gpu+cpu",
            "gpus": [gpu.name for gpu in native.gpus()] if gpu_layers else [],
            "gpu_layers": gpu_layers,
            "layers": layers,
            "threads": self._threads,
            "context": self._speaker.context,
            "can_reason": self._speaker.style is not None,
            "load_s": time.perf_counter() - started_at,
            "waves": [],
        }

    def run(self, calls: Sequence[Call], on_begin: Callable[[str], None]) -> Iterator[dict[str, Reply]]:
        turns, refused = [], {}
        for call in calls:
            try:
                turns.append(Turn(call, self._speaker))
            except (TooLong, TemplateError) as error:
                refused[call.key] = Reply(failure=str(error))
        if refused:
            yield refused
        if turns:
            context = self._context_for(turns)
            batcher = Batcher(context, turns, on_begin)
            yield from batcher.run()
            self.facts["waves"].append(
                {
                    "calls": len(turns),
                    "slots": context.room.slots,
                    "cells": context.room.cells,
                    "batch_tokens": context.batch_tokens,
                    "evaluated_tokens": batcher.evaluated_tokens,
                }
            )

    def _context_for(self, turns: Sequence[Turn]) -> Context:
        if self._context:
            room = room_for(turns, self._cost, self._free_bytes() + self._cost.of(self._context.room))
            if room.slots <= self._context.room.slots and room.cells <= self._context.room.cells:
                return self._context
            self._context.close()
            self._context = None
        room, least = room_for(turns, self._cost, self._free_bytes()), least_room(turns)
        while not self._context:
            try:
                self._context = Context(self._model, room, self._threads)
            except EngineError as error:
                if room == least:
                    raise OperatorError(
                        f"{self._name} has no room for a call of {least.cells:,} tokens ({error}). Free some memory."
                    ) from error
                room = smaller(room, least)
        return self._context

    def _free_bytes(self) -> int:
        if self._model.gpu_layers:
            return sum(gpu.free_bytes - _COMPUTE_BYTES for gpu in native.gpus())
        # Mapped weights count as available, but must stay in memory.
        return int((psutil.virtual_memory().available - self._model.size_bytes) * _SHARE_OF_FREE_RAM)


def default_threads() -> int:
    """Physical cores: llama.cpp gets slower on their second threads."""
    return min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))


def _place(load: Load, threads: int) -> tuple[NativeModel, MemoryCost]:
    """Wholly on the GPU if there is one, and with fewer layers there for as long as that runs out of memory."""
    has_gpu = bool(native.gpus())
    if load.gpu_layers and not has_gpu:
        raise OperatorError(
            f"{load.name} asks for gpu_layers = {load.gpu_layers}, but this build of llama.cpp finds no GPU. "
            "Remove the key, or install a build with CUDA."
        )
    attempts = [0] if not has_gpu else [_ALL_LAYERS, *(load.layers * n // 8 for n in range(7, -1, -1))]
    for gpu_layers in attempts if load.gpu_layers is None else [load.gpu_layers]:
        model = None
        try:
            model = NativeModel(load.path, gpu_layers)
            cells = min(load.usual_tokens, load.context or model.trained_context) if gpu_layers else 256
            return model, _measure(model, Room(1, cells), threads)
        except EngineError as error:
            failure = error
            if model:
                model.close()
            if not error.out_of_memory:
                break
    raise OperatorError(f"{native.engine_build().partition(';')[0]} cannot load {load.name}: {failure}")


def _measure(model: NativeModel, room: Room, threads: int) -> MemoryCost:
    """Asks llama.cpp what a token and a sequence cost, which holds for every architecture."""
    context = Context(model, room, threads)
    try:
        sizes = []
        for position in range(2):
            context.evaluate([Span(0, position, [0], wants_logits=False)])
            sizes.append(context.state_bytes(0))
    finally:
        context.close()
    return MemoryCost(cell_bytes=sizes[1] - sizes[0], slot_bytes=2 * sizes[0] - sizes[1])


def _speaker(model: NativeModel, load: Load) -> Speaker:
    source, vocabulary = model.chat_template, Vocabulary(model)
    try:
        if not source:
            raise TemplateError("the file has none")
        template = ChatTemplate(source, vocabulary.start_text, vocabulary.end_text, load.today)
    except TemplateError as error:
        raise OperatorError(
            f"The chat template of {load.name} cannot be used: {error}. Take another file of this model."
        ) from error
    return Speaker(vocabulary, template, style_in(source), load.context or model.trained_context)
