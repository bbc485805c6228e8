"""Continuous batching over a prefix tree.

A shared prefix is evaluated once, in a sequence of its own, and forked at its tip for each turn or longer
prefix that goes on from it. Nothing is ever rolled back, which recurrent and hybrid models could not do.
"""

import time
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Many
from dataclasses import dataclass, replace

from appliance.backends.llama.native import Context, Logits, Span
from appliance.backends.llama.prefix_tree import Branch, prefix_tree
from appliance.backends.llama.recall import AT_THE_END, Recall
from appliance.backends.llama.turn import Steps, Turn
from appliance.core.calls import Reply


@dataclass(eq=False)
class _Claim:
    """Cells of the cache. They are free again when no sequence includes them."""

    cells: int


@dataclass(eq=False)
class _Sequence:
    owner: Branch | Turn
    slot: int
    claims: list[_Claim]
    evaluated: list[int]
    unevaluated: list[int]
    inherited: int
    started_at: float
    steps: Steps | None = None
    saves_at: int | None = None  # the length at which it is kept for a later wave

    @property
    def position(self) -> int:
        return len(self.evaluated)


class Batcher:
    def __init__(self, context: Context, turns: Many[Turn], recall: Recall, on_begin: Callable[[str], None]) -> None:
        """`on_begin` hears of a turn before it runs."""
        assert all(turn.most_tokens <= context.room.cells for turn in turns)
        self._context = context
        self._recall = recall
        self._on_begin = on_begin
        self._free_slots = list(reversed(range(context.room.slots)))
        self._running: list[_Sequence] = []
        self._held: dict[Branch, _Sequence] = {}  # evaluated prefixes that still have children to serve
        self._open = [prefix_tree(turns, recall)] if turns else []  # a stack: depth first keeps few prefixes held
        self.evaluated_tokens = 0

    def run(self) -> Iterator[dict[str, Reply]]:
        while self._open or self._running:
            self._admit()
            if finished := self._step():
                yield finished

    def _admit(self) -> None:
        while self._open and sum(len(s.unevaluated) for s in self._running) < self._context.batch_tokens:
            if self._start_next():
                continue
            if self._running:
                return
            # Idle prefixes fill the room. Give up the one needed last; its children evaluate it again.
            last_needed = next(branch for branch in self._open if branch in self._held)
            if last_needed is self._open[-1]:
                self._start_next(take_over=True)
            else:
                self._release(self._held.pop(last_needed))

    def _start_next(self, *, take_over: bool = False) -> bool:
        branch = self._open[-1]
        child, parent = branch.children[0], self._held.get(branch)
        inherited = parent.position if parent else 0
        claim = _Claim((child.most_tokens if isinstance(child, Turn) else len(child.tokens)) - inherited)
        # The last child takes over the prefix's own slot.
        take_over = parent is not None and (take_over or len(branch.children) == 1)
        if claim.cells > self._free_cells() or not (self._free_slots or take_over):
            return False
        branch.children.popleft()
        if not branch.children:
            self._open.pop()
        if take_over:
            slot = self._held.pop(branch).slot
        else:
            slot = self._free_slots.pop()
            if parent:
                self._context.fork(parent.slot, slot)
        claims = [*(parent.claims if parent else []), claim]
        self._on_begin((child if isinstance(child, Turn) else child.first_turn).key)
        if isinstance(child, Branch) and child.saved:
            self._context.restore(slot, child.saved.state, inherited := len(child.tokens))
        done, undone = child.tokens[:inherited], child.tokens[inherited:]
        sequence = _Sequence(child, slot, claims, done, undone, inherited, time.perf_counter())
        if isinstance(child, Turn):
            sequence.saves_at = self._recall.length_to_keep(child)
            self._save_if_due(sequence)
        if isinstance(child, Branch) and not undone:
            self._hold(child, sequence)
        else:
            self._running.append(sequence)
        return True

    def _hold(self, branch: Branch, sequence: _Sequence) -> None:
        self._held[branch] = sequence
        self._open.append(branch)

    def _save_if_due(self, sequence: _Sequence, *, ended: bool = False) -> None:
        if sequence.saves_at == (AT_THE_END if ended else sequence.position):
            self._recall.keep(sequence.evaluated, lambda: self._context.save(sequence.slot))

    def _free_cells(self) -> int:
        claims = {claim for sequence in (*self._running, *self._held.values()) for claim in sequence.claims}
        return self._context.room.cells - sum(claim.cells for claim in claims)

    def _next_group(self) -> list[_Sequence]:
        """In a step of unequal sequences, llama.cpp works through the cells of all of them for every token.

        So a long prompt steps alone, and writers step without prompts. Prompts go first, so that more write at once.
        """
        prompts = [sequence for sequence in self._running if len(sequence.unevaluated) > 1]
        long = [sequence for sequence in prompts if len(sequence.unevaluated) >= self._context.efficient_tokens]
        return long[:1] or prompts or self._running

    def _step(self) -> dict[str, Reply]:
        room, spans, stepping = self._context.batch_tokens, [], []
        for sequence in self._next_group():
            if not room:
                break
            until_saved = (sequence.saves_at or 0) - sequence.position
            count = min(room, until_saved) if until_saved > 0 else room
            tokens, sequence.unevaluated = sequence.unevaluated[:count], sequence.unevaluated[count:]
            wants_logits = isinstance(sequence.owner, Turn) and not sequence.unevaluated
            spans.append(Span(sequence.slot, sequence.position, tokens, int(wants_logits)))
            stepping.append(sequence)
            sequence.evaluated += tokens
            room -= len(tokens)
        self.evaluated_tokens += self._context.batch_tokens - room
        finished = {}
        for sequence, logits in zip(stepping, self._context.evaluate(spans), strict=True):
            self._save_if_due(sequence)
            if isinstance(sequence.owner, Branch):
                if not sequence.unevaluated:
                    self._running.remove(sequence)
                    self._hold(sequence.owner, sequence)
            elif logits is not None and (reply := self._advance(sequence, sequence.owner, logits)):
                finished[sequence.owner.key] = replace(reply, cached_tokens=sequence.inherited)
                self._save_if_due(sequence, ended=True)
                self._running.remove(sequence)
                self._release(sequence)
        return finished

    @staticmethod
    def _advance(sequence: _Sequence, turn: Turn, logits: Logits) -> Reply | None:
        try:
            if sequence.steps is None:
                sequence.steps = turn.steps(logits, sequence.started_at)
                sequence.unevaluated = next(sequence.steps)
            else:
                sequence.unevaluated = sequence.steps.send(logits)
        except StopIteration as end:
            reply: Reply = end.value
            return reply
        return None

    def _release(self, sequence: _Sequence) -> None:
        self._context.release(sequence.slot)
        self._free_slots.append(sequence.slot)
