"""Continuous batching over a prefix tree.

A shared prefix is evaluated once, in a slot of its own, and forked for each prompt or longer prefix that continues it.
Nothing is ever rolled back, which recurrent and hybrid models could not do.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from appliance.backends.llama.native import Context, Logits, Span
from appliance.backends.llama.prefix_cache import AT_THE_END, Branch, PrefixCache, prefix_tree
from appliance.backends.llama.sequence import Steps, TokenSequence
from appliance.core.calls import Reply
from appliance.gguf.shape import BATCH_TOKENS


@dataclass(eq=False)
class _Reservation:
    """A part of the KV cache. It is free again when no slot refers to it."""

    tokens: int


@dataclass(eq=False)
class _Slot:
    owner: Branch | TokenSequence
    id: int
    reservations: list[_Reservation]
    evaluated: list[int]
    unevaluated: list[int]
    inherited: int
    started_at: float
    steps: Steps | None = None
    saves_at: int | None = None  # the length at which the prefix cache saves it

    @property
    def position(self) -> int:
        return len(self.evaluated)


class Batcher:
    def __init__(
        self, context: Context, sequences: Sequence[TokenSequence], cache: PrefixCache, on_begin: Callable[[str], None]
    ) -> None:
        """`on_begin` gets a call's key before any of its tokens are evaluated."""
        assert all(sequence.most_tokens <= context.params.n_ctx for sequence in sequences)
        self._context = context
        self._prefix_cache = cache
        self._on_begin = on_begin
        self._free_slots = list(reversed(range(context.params.slots)))
        self._running: list[_Slot] = []
        self._held: dict[Branch, _Slot] = {}  # evaluated prefixes whose children have not all started
        self._open = [prefix_tree(sequences, cache)]  # a stack: going depth first keeps few prefixes in the KV cache
        self.evaluated_tokens = 0

    def run(self) -> Iterator[dict[str, Reply]]:
        while self._open or self._running:
            self._admit()
            if finished := self._step():
                yield finished

    def _admit(self) -> None:
        while self._open and sum(len(s.unevaluated) for s in self._running) < BATCH_TOKENS:
            if self._start_next():
                continue
            if self._running:
                return
            # Idle prefixes fill the KV cache. Evict the one needed last; its children evaluate it again.
            last_needed = next(branch for branch in self._open if branch in self._held)
            if last_needed is self._open[-1]:
                self._start_next(take_over=True)
            else:
                self._release(self._held.pop(last_needed))

    def _start_next(self, *, take_over: bool = False) -> bool:
        branch = self._open[-1]
        child, parent = branch.children[0], self._held.get(branch)
        inherited = parent.position if parent else 0
        length = child.most_tokens if isinstance(child, TokenSequence) else len(child.tokens)
        # The last child takes over the prefix's own slot.
        take_over = parent is not None and (take_over or len(branch.children) == 1)
        if length - inherited > self._free_tokens() or not (self._free_slots or take_over):
            return False
        branch.children.popleft()
        if not branch.children:
            self._open.pop()
        if take_over:
            slot_id = self._held.pop(branch).id
        else:
            slot_id = self._free_slots.pop()
            if parent:
                self._context.fork(parent.id, slot_id)
        reservations = [*(parent.reservations if parent else []), _Reservation(length - inherited)]
        self._on_begin((child if isinstance(child, TokenSequence) else child.first_sequence).key)
        if isinstance(child, Branch) and child.saved:
            self._context.restore(slot_id, child.saved.state, inherited := length)
        done, undone = child.tokens[:inherited], child.tokens[inherited:]
        slot = _Slot(child, slot_id, reservations, done, undone, inherited, time.perf_counter())
        if isinstance(child, TokenSequence):
            slot.saves_at = self._prefix_cache.length_to_keep(child)
            self._save_if_due(slot)
        if isinstance(child, Branch) and not undone:
            self._hold(child, slot)
        else:
            self._running.append(slot)
        return True

    def _hold(self, branch: Branch, slot: _Slot) -> None:
        self._held[branch] = slot
        self._open.append(branch)

    def _save_if_due(self, slot: _Slot, *, ended: bool = False) -> None:
        if slot.saves_at == (AT_THE_END if ended else slot.position):
            self._prefix_cache.keep(slot.evaluated, lambda: self._context.save(slot.id))

    def _free_tokens(self) -> int:
        reserved = {each for slot in (*self._running, *self._held.values()) for each in slot.reservations}
        return self._context.params.n_ctx - sum(each.tokens for each in reserved)

    def _next_group(self) -> list[_Slot]:
        """Picks the slots of the next batch. In a mixed batch every token attends over the cache of all of them.

        So a long prompt runs alone, and prompts never run beside decoding. They go first, so that more decode at once.
        """
        prompts = [slot for slot in self._running if len(slot.unevaluated) > 1]
        long = [slot for slot in prompts if len(slot.unevaluated) >= self._context.efficient_tokens]
        return long[:1] or prompts or self._running

    def _step(self) -> dict[str, Reply]:
        budget, spans, stepping = BATCH_TOKENS, [], []
        for slot in self._next_group():
            if not budget:
                break
            until_saved = (slot.saves_at or 0) - slot.position
            count = min(budget, until_saved) if until_saved > 0 else budget
            tokens, slot.unevaluated = slot.unevaluated[:count], slot.unevaluated[count:]
            wants_logits = isinstance(slot.owner, TokenSequence) and not slot.unevaluated
            spans.append(Span(slot.id, slot.position, tokens, int(wants_logits)))
            stepping.append(slot)
            slot.evaluated += tokens
            budget -= len(tokens)
        self.evaluated_tokens += BATCH_TOKENS - budget
        finished = {}
        for slot, logits in zip(stepping, self._context.evaluate(spans), strict=True):
            self._save_if_due(slot)
            if isinstance(slot.owner, Branch):
                if not slot.unevaluated:
                    self._running.remove(slot)
                    self._hold(slot.owner, slot)
            elif logits is not None and (reply := self._advance(slot, slot.owner, logits)):
                finished[slot.owner.key] = replace(reply, cached_tokens=slot.inherited)
                self._save_if_due(slot, ended=True)
                self._running.remove(slot)
                self._release(slot)
        return finished

    @staticmethod
    def _advance(slot: _Slot, sequence: TokenSequence, logits: Logits) -> Reply | None:
        try:
            if slot.steps is None:
                slot.steps = sequence.steps(logits, slot.started_at)
                slot.unevaluated = next(slot.steps)
            else:
                slot.unevaluated = slot.steps.send(logits)
        except StopIteration as end:
            reply: Reply = end.value
            return reply
        return None

    def _release(self, slot: _Slot) -> None:
        self._context.release(slot.id)
        self._free_slots.append(slot.id)
