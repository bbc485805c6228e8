"""Arranges turns by the prefixes that their prompts share."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from appliance.backends.llama.recall import Recall, Saved, shared_length
from appliance.backends.llama.turn import Turn

_LEAST_SAVED_TOKENS = 8  # a branch takes a slot and a step of its own


@dataclass(eq=False)
class Branch:
    """A prefix, and what goes on from it."""

    tokens: list[int]
    children: deque["Branch | Turn"] = field(default_factory=deque)
    saved: Saved | None = None  # it is restored from this, and not evaluated

    @property
    def first_turn(self) -> Turn:
        child = self.children[0]
        return child.first_turn if isinstance(child, Branch) else child


def prefix_tree(turns: Sequence[Turn], recall: Recall) -> Branch:
    root, by_origin = Branch([]), defaultdict(list)
    for turn in turns:
        by_origin[recall.origin_of(turn)].append(turn)
    for origin, group in by_origin.items():
        parent = root
        if origin:
            root.children.append(parent := Branch(group[0].tokens[: origin.length], saved=origin.saved))
        _grow(parent, group)
    return root


def _grow(root: Branch, turns: Sequence[Turn]) -> None:
    ordered = sorted(turns, key=lambda turn: turn.tokens)
    # Never a whole prompt: each turn evaluates its last token itself, to get the logits.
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
