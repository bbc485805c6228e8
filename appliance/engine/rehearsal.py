"""Runs a method against made-up replies, to count its calls and loads without running a model."""

import json
import random
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from appliance.core.asking import Asking
from appliance.core.calls import Call, Reading, Reply, Schema
from appliance.core.models import Model
from appliance.engine.record import Record
from appliance.engine.scheduler import Watcher, run_method


class Rehearsal(Watcher):
    """A backend that answers everything at once and never fails, and a watcher that counts."""

    def __init__(self) -> None:
        self.calls_by_phase: Counter[str] = Counter()
        self.calls_by_model: Counter[str] = Counter()
        self.loads: Counter[str] = Counter()
        self.facts: dict[str, Any] = {}

    def answered(self, call: Call, *, recalled: bool) -> None:
        self.calls_by_phase[call.phase] += 1
        self.calls_by_model[call.model.name] += 1

    def loading(self, model: Model) -> None:
        self.loads[model.name] += 1

    @asynccontextmanager
    async def load(self, model: Model) -> AsyncIterator[Self]:
        yield self

    async def run(self, calls: Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        yield {call.key: made_up_reply(call) for call in calls}

    async def request(self, call: Call) -> Reply:
        return made_up_reply(call)

    def sample(self) -> dict[str, float | None]:
        return {}

    async def aclose(self) -> None: ...


def rehearse(method: Asking[Any], seed: int) -> Rehearsal:
    rehearsal = Rehearsal()
    with Record(None) as record:
        run_method(method, seed, record, rehearsal, rehearsal)
    return rehearsal


def made_up_reply(call: Call) -> Reply:
    chance, form = random.Random(call.seed), call.prompt.form
    if isinstance(form, Reading):
        weights = [chance.random() for _ in form.options]
        return Reply(probabilities=tuple(weight / sum(weights) for weight in weights))
    return Reply(text=json.dumps(example_of(form, chance)) if form else _words(chance))


def _words(chance: random.Random) -> str:
    return " ".join(f"word{chance.randrange(1000)}" for _ in range(8))


def example_of(schema: Schema, chance: random.Random) -> Any:
    match schema:
        case {"enum": values}:
            return chance.choice(values)
        case {"type": "object", "properties": properties}:
            return {name: example_of(value, chance) for name, value in properties.items()}
        case {"type": "array", "items": item, "minItems": count}:
            return [example_of(item, chance) for _ in range(count)]
        case {"minimum": low, "maximum": high}:
            return chance.randint(low, high)
        case {"type": "boolean"}:
            return chance.random() < 0.5
    return _words(chance)
