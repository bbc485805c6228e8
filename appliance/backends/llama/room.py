"""Sizes slots and cache for a wave of turns."""

from collections.abc import Sequence

from appliance.backends.llama.turn import Turn
from appliance.gguf.shape import BATCH_TOKENS, Room

_LEAST_CELLS = 1024  # so that short calls, one after the other, find the same context
_PREFIX_SLOTS = 4
_READERS_AT_LENGTH = 3  # readings leave at once, so few are ever held at full length


def least_room(turns: Sequence[Turn]) -> Room:
    return Room(1, max(_LEAST_CELLS, *(turn.most_tokens for turn in turns)))


def room_for(turns: Sequence[Turn], most: Room) -> Room:
    """As much as the turns can use and the placement allows, and at least enough for the longest alone."""
    least = least_room(turns)
    if len(turns) == 1:
        return least
    writers = sorted((turn.most_tokens for turn in turns if turn.writes), reverse=True)[
        : max(most.slots - _PREFIX_SLOTS, most.slots * 3 // 4, 1)
    ]
    reader = max((turn.most_tokens for turn in turns if not turn.writes), default=0)
    cells = max(sum(writers), _READERS_AT_LENGTH * reader + 2 * BATCH_TOKENS, least.cells)
    return Room(min(len(turns) + _PREFIX_SLOTS, most.slots), max(least.cells, min(cells, most.cells)))


def smaller(room: Room, least: Room) -> Room:
    return Room(max(least.slots, room.slots * 3 // 4), max(least.cells, room.cells * 3 // 4))
