"""Keeps evaluated sequences in RAM for a later wave. They hold no slot, and outlive a change of context."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from appliance.backends.llama.turn import Turn
from appliance.backends.telemetry.host import available_ram_bytes

AT_THE_END = -1
_SHARE_OF_RAM = 0.25
_LEAST_SHARE = 0.25  # of a saved sequence, to be worth restoring
_TOKENS = attrgetter("tokens")


@dataclass(frozen=True, eq=False)
class Saved:
    tokens: list[int]
    state: bytearray


@dataclass(frozen=True)
class Origin:
    saved: Saved
    length: int  # of the tokens that the turn can take from it


class Recall:
    def __init__(self, *, can_rewind: bool) -> None:
        self._can_rewind = can_rewind
        self._saved: list[Saved] = []  # sorted by tokens
        self._spare_bytes = available_ram_bytes() * _SHARE_OF_RAM

    def length_to_keep(self, turn: Turn) -> int | None:
        """Templates reword past replies. A model that cannot rewind is saved before the first token that may change."""
        if turn.next_prompt is None:
            return None
        if turn.is_conversation and self._can_rewind:
            return AT_THE_END
        return shared_length(turn.tokens[:-1], turn.next_prompt)

    def keep(self, tokens: list[int], save: Callable[[], bytearray]) -> None:
        """When it is full, the old stay: rounds come back to every prefix in turn, so eviction would leave no hit."""
        place = bisect_right(self._saved, tokens, key=_TOKENS)
        if self._spare_bytes > 0 and not (place and self._saved[place - 1].tokens == tokens):
            self._saved.insert(place, saved := Saved(tokens.copy(), save()))
            self._spare_bytes -= len(saved.state)

    def origin_of(self, turn: Turn) -> Origin | None:
        if turn.next_prompt is None:
            return None
        place = bisect_right(self._saved, tokens := turn.tokens[:-1], key=_TOKENS)
        nearest = (
            Origin(each, shared_length(each.tokens, tokens)) for each in self._saved[max(place - 1, 0) : place + 1]
        )
        least_share = _LEAST_SHARE if self._can_rewind else 1
        usable = (each for each in nearest if each.length >= max(least_share * len(each.saved.tokens), 1))
        return max(usable, key=lambda origin: origin.length, default=None)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    most = min(len(first), len(second))
    differences = np.flatnonzero(np.array(first[:most]) != np.array(second[:most]))
    return int(differences[0]) if len(differences) else most
