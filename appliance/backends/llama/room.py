"""Sizes slots and cache for a wave of turns, from the memory that is free."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.backends.llama.native import BATCH_TOKENS, Room
from appliance.backends.llama.turn import Turn

MOST_WRITERS = 32
_LEAST_CELLS = 1024  # so that timed calls find the context that their warm-up used
_PREFIX_SLOTS = 4
_READERS_AT_LENGTH = 3  # readings leave at once, so few are ever held at full length


@dataclass(frozen=True)
class MemoryCost:
    cell_bytes: int
    slot_bytes: int  # recurrent state

    def of(self, room: Room) -> int:
        return room.cells * self.cell_bytes + room.slots * self.slot_bytes


def least_room(turns: Sequence[Turn]) -> Room:
    return Room(1, max(_LEAST_CELLS, *(turn.most_tokens for turn in turns)))


def room_for(turns: Sequence[Turn], cost: MemoryCost, free_bytes: int) -> Room:
    """As much as the turns can use and the memory allows, and at least enough for the longest alone."""
    least = least_room(turns)
    if len(turns) == 1:
        return least
    writers = sorted((turn.most_tokens for turn in turns if turn.writes), reverse=True)[:MOST_WRITERS]
    reader = max((turn.most_tokens for turn in turns if not turn.writes), default=0)
    cells = max(sum(writers), _READERS_AT_LENGTH * reader + 2 * BATCH_TOKENS, least.cells)
    room = Room(min(len(turns), MOST_WRITERS) + _PREFIX_SLOTS, cells)
    while cost.of(room) > free_bytes and room != least:
        room = smaller(room, least)
    return room


def smaller(room: Room, least: Room) -> Room:
    return Room(max(least.slots, room.slots * 3 // 4), max(least.cells, room.cells * 3 // 4))
