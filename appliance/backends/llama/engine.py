"""One loaded model, answering waves of calls."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from appliance.backends.llama.batching import Batcher
from appliance.backends.llama.breakdown import usage_of
from appliance.backends.llama.chat import TemplateError
from appliance.backends.llama.devices import keep_connections_checked
from appliance.backends.llama.library import ENGINE, EngineError, engine_build
from appliance.backends.llama.messages import CONNECTION_LOST, Load, is_device_fault
from appliance.backends.llama.native import Context, NativeModel
from appliance.backends.llama.recall import Recall
from appliance.backends.llama.room import least_room, room_for, smaller
from appliance.backends.llama.scoring import Scorer
from appliance.backends.llama.turn import TooLong, Turn, speaker_of
from appliance.backends.telemetry.host import physical_cores
from appliance.core.calls import Call, Reply, Scoring
from appliance.core.errors import OperatorError
from appliance.core.observations import LoadFacts, WaveFacts
from appliance.gguf.shape import Room


class Engine:
    def __init__(self, load: Load) -> None:
        started_at = time.perf_counter()
        self._threads = load.runtime.threads or physical_cores()
        self._context: Context | None = None
        self._most = load.room
        self._timed_context = load.timed_context
        self._model = _load(load)
        self._speaker = speaker_of(self._model, load.name, load.today, load.runtime.context)
        self._recall = Recall(can_rewind=self._model.can_rewind)
        self.facts = LoadFacts(
            engine=engine_build(),
            device=load.offload.device,
            gpus=[card.name for card in load.offload.cards],
            gpu_layers=self._model.gpu_layers,
            layers=self._model.layers,
            threads=self._threads,
            context=self._speaker.context,
            can_reason=self._speaker.style is not None,
            load_s=time.perf_counter() - started_at,
        )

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
            started_at, context = time.perf_counter(), self._context_for(turns, calls[0].prompt.timed)
            batcher = Batcher(context, turns, self._recall, on_begin)
            yield from batcher.run()
            wave = WaveFacts(
                calls=len(turns),
                slots=context.room.slots,
                cells=context.room.cells,
                flash_attention=context.flash_attention,
                card_bytes=list(usage_of(self._model, context).card_bytes.values()),
                batch_tokens=context.batch_tokens,
                evaluated_tokens=batcher.evaluated_tokens,
                seconds=time.perf_counter() - started_at,
            )
            self.facts = replace(self.facts, waves=(*self.facts.waves, wave))

    def _close_context(self) -> None:
        if self._context:
            self._context.close()
            self._context = None

    def _context_for(self, turns: Sequence[Turn], timed: bool) -> Context:
        least = least_room(turns)
        room = Room(1, max(least.cells, self._timed_context)) if timed else room_for(turns, self._most)
        if self._context:
            held = self._context.room
            if room != held if timed else room.slots > held.slots or room.cells > held.cells:
                self._close_context()
        while not self._context:
            try:
                self._context = Context(self._model, room, self._threads)
            except EngineError as error:
                # A smaller cache needs no new load. Beyond that, the parent finds the weights another place.
                if timed or room == least or CONNECTION_LOST.search(str(error)):
                    raise
                self._most = room = smaller(room, least)
                step = f"to {room.slots} slots and {room.cells:,} cells"
                self.facts = replace(self.facts, step_downs=(*self.facts.step_downs, step))
        return self._context


def _load(load: Load) -> NativeModel:
    if load.offload.servers:
        keep_connections_checked()
    try:
        return NativeModel(load.path, load.offload)
    except EngineError as error:
        if is_device_fault(str(error)):
            raise
        unknown = " Upgrade appliance, for a newer llama.cpp." if "unknown model arch" in str(error) else ""
        raise OperatorError(f"{ENGINE} cannot load {load.name}: {error}.{unknown}") from error
