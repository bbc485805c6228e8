"""Holds one model inside the worker, and answers waves of calls, each in a context that is sized for it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from appliance.backends.llama.batching import Batcher
from appliance.backends.llama.chat import TemplateError
from appliance.backends.llama.devices import keep_connections_checked
from appliance.backends.llama.formatter import formatter_of
from appliance.backends.llama.library import VERSION, LlamaError, engine_build
from appliance.backends.llama.messages import CONNECTION_LOST, Load, is_device_fault
from appliance.backends.llama.native import Context, NativeModel, usage_of
from appliance.backends.llama.prefix_cache import PrefixCache
from appliance.backends.llama.scoring import score, scoring_context
from appliance.backends.llama.sequence import TokenSequence, TooLong
from appliance.backends.telemetry.host import physical_cores
from appliance.core.calls import Call, Reply, Scoring
from appliance.core.errors import OperatorError
from appliance.core.observations import LoadFacts, WaveFacts
from appliance.gguf.shape import BATCH_TOKENS, ContextParams

_LEAST_N_CTX = 1024  # so that short calls in a row share one context
_PREFIX_SLOTS = 4
_CHOICES_AT_ONCE = 3  # a Choice ends right after its prompt, so few are in the cache together


class ModelRunner:
    def __init__(self, load: Load) -> None:
        started_at = time.perf_counter()
        self._runtime = load.largest.runtime
        self._context: Context | None = None
        self._largest = load.largest
        self._timed_context = load.timed_context
        self._model = _load(load)
        self._formatter = formatter_of(self._model, load.name, load.today, self._runtime.context)
        self._prefix_cache = PrefixCache(can_rewind=self._model.can_rewind)
        self.facts = LoadFacts(
            engine=engine_build(),
            device=load.offload.device,
            gpus=[card.name for card in load.offload.cards],
            gpu_layers=self._model.gpu_layers,
            layers=self._model.layers,
            threads=self._runtime.threads or physical_cores(),
            context=self._formatter.context,
            can_reason=self._formatter.on is not None,
            load_s=time.perf_counter() - started_at,
        )

    def run(self, calls: Sequence[Call], on_begin: Callable[[str], None]) -> Iterator[dict[str, Reply]]:
        if scorings := [call for call in calls if isinstance(call.prompt.form, Scoring)]:
            self._close_context()  # scoring needs another kind of context, and there may be memory for only one
            for call in scorings:
                on_begin(call.key)
                yield {call.key: score(call, self._formatter, self._context_to_score)}
            self._close_context()
        sequences, refused = [], {}
        for call in (call for call in calls if not isinstance(call.prompt.form, Scoring)):
            try:
                sequences.append(TokenSequence(call, self._formatter))
            except (TooLong, TemplateError) as error:
                refused[call.key] = Reply(failure=str(error))
        if refused:
            yield refused
        if sequences:
            started_at, context = time.perf_counter(), self._context_for(sequences, calls[0].prompt.timed)
            batcher = Batcher(context, sequences, self._prefix_cache, on_begin)
            yield from batcher.run()
            wave = WaveFacts(
                calls=len(sequences),
                slots=context.params.slots,
                cells=context.params.n_ctx,
                flash_attention=context.flash_attention,
                card_bytes=list(usage_of(self._model, context).card_bytes.values()),
                batch_tokens=BATCH_TOKENS,
                evaluated_tokens=batcher.evaluated_tokens,
                seconds=time.perf_counter() - started_at,
            )
            self.facts = replace(self.facts, waves=(*self.facts.waves, wave))

    def _close_context(self) -> None:
        if self._context:
            self._context.close()
            self._context = None

    def _context_to_score(self, tokens: int) -> Context:
        if not self._context or self._context.params.n_ctx < tokens:
            self._close_context()
            self._context = scoring_context(self._model, max(tokens, _LEAST_N_CTX), self._runtime)
        return self._context

    def _context_for(self, sequences: Sequence[TokenSequence], timed: bool) -> Context:
        least = ContextParams(1, max(_LEAST_N_CTX, *(each.most_tokens for each in sequences)), self._runtime)
        if timed:
            params = replace(least, n_ctx=max(least.n_ctx, self._timed_context))
        else:
            params = _params_for(sequences, least, self._largest)
        if self._context:
            held = self._context.params
            if params != held if timed else params.slots > held.slots or params.n_ctx > held.n_ctx:
                self._close_context()
        while not self._context:
            try:
                self._context = Context(self._model, params)
            except LlamaError as error:
                # A smaller KV cache needs no reload. If none fits, the parent places the weights anew.
                if timed or params == least or CONNECTION_LOST.search(str(error)):
                    raise
                slots, n_ctx = max(1, params.slots * 3 // 4), max(least.n_ctx, params.n_ctx * 3 // 4)
                self._largest = params = replace(params, slots=slots, n_ctx=n_ctx)
                step = f"to {slots} slots and {n_ctx:,} tokens"
                self.facts = replace(self.facts, step_downs=(*self.facts.step_downs, step))
        return self._context


def _load(load: Load) -> NativeModel:
    if load.offload.servers:
        keep_connections_checked()
    try:
        return NativeModel(load.path, load.offload)
    except LlamaError as error:
        if is_device_fault(str(error)):
            raise
        unknown = " Upgrade appliance, for a newer llama.cpp." if "unknown model arch" in str(error) else ""
        raise OperatorError(f"{VERSION} cannot load {load.name}: {error}.{unknown}") from error


def _params_for(sequences: Sequence[TokenSequence], least: ContextParams, most: ContextParams) -> ContextParams:
    """Sizes a context to what the sequences can use side by side, within the two bounds."""
    if len(sequences) == 1:
        return least
    at_once = max(most.slots - _PREFIX_SLOTS, most.slots * 3 // 4, 1)
    generating = sorted((each.most_tokens for each in sequences if each.generates), reverse=True)[:at_once]
    longest_choice = max((each.most_tokens for each in sequences if not each.generates), default=0)
    wanted = max(sum(generating), _CHOICES_AT_ONCE * longest_choice + 2 * BATCH_TOKENS)
    slots = min(len(sequences) + _PREFIX_SLOTS, most.slots)
    return replace(least, slots=slots, n_ctx=max(least.n_ctx, min(wanted, most.n_ctx)))
