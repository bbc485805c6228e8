"""Keeps evaluated conversations in RAM for their next turn. They hold no slot, and outlive a change of context."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from appliance.backends.llama.turn import Turn
from appliance.backends.telemetry.host import available_ram_bytes

AT_THE_END = -1
_SHARE_OF_RAM = 0.25
_LEAST_TOKENS = 16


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
        self._saved: deque[Saved] = deque()
        self._spare_bytes = available_ram_bytes() * _SHARE_OF_RAM

    def length_to_keep(self, turn: Turn) -> int | None:
        """Templates reword past replies. A model that cannot rewind is saved before the first token that may change."""
        if turn.next_prompt is None:
            return None
        return AT_THE_END if self._can_rewind else shared_length(turn.tokens[:-1], turn.next_prompt)

    def keep(self, tokens: Sequence[int], state: bytearray) -> None:
        self._saved.append(Saved(list(tokens), state))
        self._spare_bytes -= len(state)
        while self._spare_bytes < 0:
            self._spare_bytes += len(self._saved.popleft().state)

    def origin_of(self, turn: Turn) -> Origin | None:
        if turn.next_prompt is None:
            return None
        origins = (Origin(saved, shared_length(saved.tokens, turn.tokens[:-1])) for saved in self._saved)
        usable = (each for each in origins if self._can_rewind or each.length == len(each.saved.tokens))
        best = max(usable, key=lambda origin: origin.length, default=None)
        return best if best and best.length >= _LEAST_TOKENS else None


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    most = min(len(first), len(second))
    differences = np.flatnonzero(np.array(first[:most]) != np.array(second[:most]))
    return int(differences[0]) if len(differences) else most
