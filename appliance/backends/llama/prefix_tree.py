"""Arranges turns by the prefixes that their prompts share."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from appliance.backends.llama.turn import Turn

_LEAST_SAVED_TOKENS = 8  # a branch takes a slot and a step of its own


@dataclass(eq=False)
class Branch:
    """A prefix, and what goes on from it."""

    tokens: list[int]
    children: deque["Branch | Turn"] = field(default_factory=deque)

    @property
    def first_turn(self) -> Turn:
        child = self.children[0]
        return child.first_turn if isinstance(child, Branch) else child


def prefix_tree(turns: Sequence[Turn]) -> Branch:
    ordered = sorted(turns, key=lambda turn: turn.tokens)
    shared = [_shared_length(first.tokens, second.tokens) for first, second in pairwise(ordered)]
    root = Branch([])
    unplaced = [(root, 0, len(ordered))] if ordered else []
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
    return root


def _shared_length(first: list[int], second: list[int]) -> int:
    """Never a whole prompt: each turn evaluates its last token itself, to get the logits."""
    most = min(len(first), len(second)) - 1
    differences = np.flatnonzero(np.array(first[:most]) != np.array(second[:most]))
    return int(differences[0]) if len(differences) else most
