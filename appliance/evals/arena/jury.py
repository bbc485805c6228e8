"""Who judges an arena. Every judge sees every contestant, so it may share a family with none of them."""

import math

from appliance.core.errors import InputError
from appliance.core.models import Endpoint, Model
from appliance.evals.arena.settings import LARGEST_PANEL, Arena
from appliance.evals.judging.jury import NO_JUDGE_REMEDY, check_context, has_context, outside_jurors

FULL_PANEL = 3  # a smaller one is allowed, and marked


def _able(arena: Arena) -> list[Model]:
    parties = [model for entrant in arena.entrants for model in entrant.models]
    return outside_jurors(arena.models, parties, same_family=arena.same_family_jury)


def panel_of(arena: Arena) -> list[Model]:
    """One judge of each family, by name, unless the file names them."""
    panel: list[Model] = []
    for judge in _able(arena):
        wanted = judge.name in arena.panel if arena.panel else has_context(judge, arena.longest_call_tokens)
        if wanted and (arena.same_family_jury or not any(map(judge.is_related_to, panel))):
            panel.append(judge)
    return panel[:LARGEST_PANEL]


def live_judges(arena: Arena) -> list[Model]:
    """The named or the cheapest first. The others stand in when it fails."""

    def expense(judge: Model) -> tuple[bool, float, int]:
        if not isinstance(source := judge.source, Endpoint):
            return judge.name != arena.live_judge, 0, judge.size_bytes
        return judge.name != arena.live_judge, source.price.of(1, 1) if source.price else math.inf, 0

    return sorted(_able(arena), key=expense)


def check_jury(arena: Arena) -> None:
    if len(arena.entrants) < 2:
        raise InputError("an arena needs at least two contestants. Add a [[models]] or [[councils]] table for each.")
    if not (able := _able(arena)):
        raise InputError(f"No judge may see all contestants. {NO_JUDGE_REMEDY}")
    for name in filter(None, (arena.live_judge, *arena.panel)):
        if name not in (judge.name for judge in able):
            raise InputError(f"{name} may not judge: it plays, is a player's kin, or has no such role. Name another.")
    panel = panel_of(arena)
    if kin := [name for name in arena.panel if name not in (judge.name for judge in panel)]:
        raise InputError(f"`arena.panel`: {kin[0]} is of the same family as another judge. Keep one of them.")
    for judge in panel or able:
        check_context(judge, arena.longest_call_tokens, "A round")
