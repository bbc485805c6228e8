"""A backend whose replies a test writes, for whole battles in milliseconds."""

import asyncio
import json
import random
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from appliance.core.calls import Reply
from appliance.core.models import Endpoint, Model, Weights
from appliance.evals.battle.settings import Battle
from appliance.runs.preflight import Workspace
from appliance.runs.registry import KINDS, eval_of
from appliance.runs.runner import run_in
from appliance.scheduler.rehearsal import Rehearsal, made_up_reply
from tests.support.runs import Played


def local(name, family=None, role="both", base=None, **settings):
    families = (family,) if isinstance(family, str) else family or (name,)
    return Model(name, families, base or name, Weights(name, (), pinned=True), role, **settings)


def remote(name, family=None, role="both", url="http://192.0.2.1/v1", **endpoint):
    """The address is reserved for documentation, and the scripted backend never contacts it."""
    return Model(name, (family or name,), name, Endpoint("openai-compatible", url, name, **endpoint), role)


def field(size, make=local, **settings):
    return [make(f"m{number}", **settings) for number in range(1, size + 1)]


def battle_of(models, **settings):
    return Battle(topic="Tides", models=by_name(*models), **settings)


class Killed(Exception):
    pass


class Scripted(Rehearsal):
    """`script` may return a reply for a call; otherwise one is made up from the request."""

    def __init__(self, script=lambda call: None, *, shuffle=None, kill_after=None, serving=None):
        super().__init__()
        self.serving = serving or {}
        self.script = script
        self.asked = []
        self._chance = random.Random(shuffle) if shuffle is not None else None
        self._kill_after = kill_after

    @property
    def loads(self):
        return {name: workload.loads for name, workload in self.workloads.items()}

    def prepare(self, workloads):
        return self.serving

    def reply_to(self, call):
        if len(self.asked) == self._kill_after:
            raise Killed
        self.asked.append(call)
        # As with a real model, the seed matters only where tokens are drawn.
        seed = (
            call.seed
            if call.prompt.generation.temperature
            else repr((call.model.name, call.prompt.messages, call.prompt.form))
        )
        return self.script(call) or made_up_reply(replace(call, seed=seed))

    async def run(self, calls):
        for call in self._chance.sample(calls, len(calls)) if self._chance else calls:
            await self._dawdle()
            yield {call.key: self.reply_to(call)}

    async def request(self, call):
        if call.phase == "check":
            return Reply('{"ok": true}')
        await self._dawdle()
        return self.reply_to(call)

    async def _dawdle(self):
        for _ in range(self._chance.randrange(6) if self._chance else 0):
            await asyncio.sleep(0)


def play(settings, backend=None, folder=None):
    """Takes settings of any kind through the real runner. Given a folder that holds a run, it goes on with that."""
    backend, folder = backend or Scripted(), Path(folder or mkdtemp(dir="."))
    [kind] = (kind for kind in KINDS if eval_of(kind).settings is type(settings))
    folder.mkdir(exist_ok=True)
    return Played(run_in(folder, kind, settings, Workspace(progress=backend), lambda *_: backend))


def by_name(*models):
    return tuple(sorted(models, key=lambda model: model.name))


def passes_audit(call):
    """In a control duel the intact answer is read first in the order "ab"."""
    if call.phase != "audit":
        return None
    first = "/ab/" in call.key
    return Reply(
        json.dumps({"winner": "A" if first else "B", "confidence": 1}), probabilities=(float(first), 1.0 - first)
    )


def outcome(result):
    return {key: result[key] for key in ("questions", "answers", "duels", "challenges", "grades", "ranking")}


def text_of(call):
    return "\n".join(message.text for message in call.prompt.messages)
