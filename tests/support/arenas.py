"""Arenas whose contestants say how good they are, before judges who believe them."""

import json
import re

from appliance.core.calls import Reply
from appliance.core.models import Price
from appliance.core.settings import SpeedSettings
from appliance.evals.arena.settings import Arena, Scenario
from tests.support.scripted import by_name, remote, text_of

JUDGES = [remote(name, role="judgeonly") for name in ("j1", "j2", "j3")]


def priced(name, usd_per_call, **settings):
    return remote(name, price=Price(0, usd_per_call * 1e6), **settings)


def arena_of(models, rounds=1, turns=2, judges=JUDGES, **settings):
    scenarios = tuple(Scenario(f"case {n}", f"Briefing {n}.", ("Hello?",) * turns) for n in range(1, rounds + 1))
    return Arena(models=by_name(*models, *judges), scenarios=scenarios, speed=SpeedSettings(runs=0), **settings)


def seated(call):
    """What each seat said in the last turn."""
    return dict(re.findall(r"\[Turn \d+: agent (\d+)\]\n(.*)", text_of(call)))


def worth(worth_of):
    """A script. `worth_of` gives a speaking call's worth from 0 to 100."""

    def script(call):
        if call.phase in ("turn", "draft", "synthesis"):
            return Reply(f"worth {worth_of(call)}", output_tokens=1, latency_s=1.0)
        if call.phase in ("live", "panel"):
            scale = 10 if call.phase == "live" else 1
            return Reply(json.dumps({f"agent_{s}": int(said.split()[1]) // scale for s, said in seated(call).items()}))
        return None

    return script
