"""Finds the prompt prefixes that need only one evaluation: within a wave as a tree, and across waves as saved state."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter

import numpy as np

from appliance.backends.llama.sequence import TokenSequence
from appliance.backends.telemetry.host import available_ram_bytes

AT_THE_END = -1
_SHARE_OF_RAM = 0.25
_LEAST_SHARE = 0.25  # of a saved sequence must match, for it to be worth restoring
_LEAST_SAVED_TOKENS = 8  # a branch costs a slot and a step
_TOKENS = attrgetter("tokens")


@dataclass(frozen=True, eq=False)
class SavedState:
    tokens: list[int]
    state: bytearray


@dataclass(frozen=True)
class CacheHit:
    saved: SavedState
    length: int  # of the matching prefix


class PrefixCache:
    def __init__(self, *, can_rewind: bool) -> None:
        self._can_rewind = can_rewind
        self._saved: list[SavedState] = []  # sorted by tokens
        self._spare_bytes = available_ram_bytes() * _SHARE_OF_RAM

    def length_to_keep(self, sequence: TokenSequence) -> int | None:
        """Returns the length at which to save the sequence, or None if no later call shares it.

        Templates reword past replies, so a model that cannot rewind is saved before the first token that may change.
        """
        if sequence.next_prompt is None:
            return None
        if sequence.is_conversation and self._can_rewind:
            return AT_THE_END
        return shared_length(sequence.tokens[:-1], sequence.next_prompt)

    def keep(self, tokens: list[int], save: Callable[[], bytearray]) -> None:
        """Saves a state while RAM lasts. Rounds cycle through all prefixes, so evicting would leave no hit."""
        place = bisect_right(self._saved, tokens, key=_TOKENS)
        if self._spare_bytes > 0 and not (place and self._saved[place - 1].tokens == tokens):
            self._saved.insert(place, saved := SavedState(tokens.copy(), save()))
            self._spare_bytes -= len(saved.state)

    def lookup(self, sequence: TokenSequence) -> CacheHit | None:
        if sequence.next_prompt is None:
            return None
        place = bisect_right(self._saved, tokens := sequence.tokens[:-1], key=_TOKENS)
        nearest = (
            CacheHit(each, shared_length(each.tokens, tokens)) for each in self._saved[max(place - 1, 0) : place + 1]
        )
        least_share = _LEAST_SHARE if self._can_rewind else 1
        usable = (each for each in nearest if each.length >= max(least_share * len(each.saved.tokens), 1))
        return max(usable, key=lambda hit: hit.length, default=None)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    most = min(len(first), len(second))
    differences = np.flatnonzero(np.array(first[:most]) != np.array(second[:most]))
    return int(differences[0]) if len(differences) else most


@dataclass(eq=False)
class Branch:
    """A shared prefix, and what continues it."""

    tokens: list[int]
    children: deque["Branch | TokenSequence"] = field(default_factory=deque)
    saved: SavedState | None = None  # restored from this instead of evaluated

    @property
    def first_sequence(self) -> TokenSequence:
        child = self.children[0]
        return child.first_sequence if isinstance(child, Branch) else child


def prefix_tree(sequences: Sequence[TokenSequence], cache: PrefixCache) -> Branch:
    root, by_hit = Branch([]), defaultdict(list)
    for sequence in sequences:
        by_hit[cache.lookup(sequence)].append(sequence)
    for hit, group in by_hit.items():
        parent = root
        if hit:
            root.children.append(parent := Branch(group[0].tokens[: hit.length], saved=hit.saved))
        _grow(parent, group)
    return root


def _grow(root: Branch, sequences: Sequence[TokenSequence]) -> None:
    ordered = sorted(sequences, key=lambda sequence: sequence.tokens)
    # Each sequence must evaluate its last token itself, to get the logits.
    shared = [shared_length(first.tokens[:-1], second.tokens[:-1]) for first, second in pairwise(ordered)]
    unplaced = [(root, 0, len(ordered))]
    while unplaced:
        parent, start, end = unplaced.pop()
        if end - start == 1:
            parent.children.append(ordered[start])
            continue
        length = min(shared[start : end - 1])
        if (length - len(parent.tokens)) * (end - start - 1) >= _LEAST_SAVED_TOKENS:
            parent.children.append(parent := Branch(ordered[start].tokens[:length]))
        cuts = [start, *(i + 1 for i in range(start, end - 1) if shared[i] == length), end]
        unplaced += reversed([(parent, low, high) for low, high in pairwise(cuts)])
