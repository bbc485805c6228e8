"""Runs a method against made-up replies, to count its calls and loads without running a model.

Of a large run it runs a sample, in which each call stands for several. The sample depends only on the settings, so a
dry run and a run place their models alike.
"""

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from appliance.core.asking import Asking
from appliance.core.backend import Backend
from appliance.core.calls import Call, Choice, Reply, Schema, Scored, Scoring
from appliance.core.models import Model
from appliance.core.observations import LoadFacts
from appliance.core.progress import Progress
from appliance.core.workload import Wave, Workload
from appliance.scheduler.record import Record
from appliance.scheduler.scheduler import run_method

_CHARACTERS_PER_TOKEN = 4
_STANDS_FOR = re.compile(r" <(\d+)>")  # a made-up text ends with the number of tokens that it stands for


class Rehearsal(Progress, Backend):
    """A backend that answers every call at once, and a progress listener that counts them."""

    def __init__(self) -> None:
        self.calls_by_phase: Counter[str] = Counter()
        self.calls_by_model: Counter[str] = Counter()
        self.workloads: dict[str, Workload] = defaultdict(Workload)
        self.tokens_in: Counter[str] = Counter()
        self.tokens_out: Counter[str] = Counter()
        self.weights: dict[str, int] = {}
        self._occupied = False
        self._timing: bool | None = None  # whether the latest wave of this load was timed
        self.facts = LoadFacts()

    @property
    def is_sampled(self) -> bool:
        return bool(self.weights)

    def answered(self, call: Call, *, reused: bool) -> None:
        weight, (tokens_in, tokens_out) = self.weights.get(call.key, 1), _tokens_of(call)
        self.calls_by_phase[call.phase] += weight
        self.calls_by_model[call.model.name] += weight
        self.tokens_in[call.model.name] += weight * tokens_in
        self.tokens_out[call.model.name] += weight * tokens_out

    def loading(self, model: Model) -> None:
        self.workloads[model.name].loads += 1
        self._timing = None

    def load(self, model: Model, *, timed: bool) -> Self | None:
        was_free, self._occupied = not self._occupied, True
        return self if was_free else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._occupied = False

    def suits(self, call: Call) -> bool:
        return True

    async def run(self, calls: Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        workload, wave = self.workloads[calls[0].model.name], _wave_of(calls, self.weights)
        workload.waves += [wave] * (self.weights.get(calls[0].key, 1) if wave.timed else 1)
        workload.switches += self._timing not in (None, wave.timed)
        self._timing = wave.timed
        yield {call.key: made_up_reply(call) for call in calls}

    async def request(self, call: Call) -> Reply:
        return made_up_reply(call)


class _Discarding(Record):
    """Drops the replies, whose storing would take most of the time."""

    def add_replies(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None) -> None: ...


def rehearse(method: Asking[Any], seed: int) -> Rehearsal:
    rehearsal = Rehearsal()
    with _Discarding(None) as record:
        run_method(method, seed, record, rehearsal, rehearsal, weights=rehearsal.weights)
    return rehearsal


def made_up_reply(call: Call) -> Reply:
    rng, form = random.Random(call.seed), call.prompt.form
    if isinstance(form, Scoring):
        return Reply(scored=Scored(1, 1.0, 1, (rng.random(),)))
    if isinstance(form, Choice):
        weights = [rng.random() for _ in form.options]
        return Reply(probabilities=tuple(weight / sum(weights) for weight in weights))
    return Reply(
        text=json.dumps(example_of(form, rng)) if form else f"{_words(rng)} <{call.prompt.generation.max_tokens}>"
    )


def _tokens_of(call: Call) -> tuple[int, int]:
    """Estimates the prompt and output tokens, supposing that every text reaches its limit."""
    texts, generation, form = [m.text for m in call.prompt.messages], call.prompt.generation, call.prompt.form
    stood_in = sum(int(tokens) for text in texts for tokens in _STANDS_FOR.findall(text))
    written = generation.max_tokens if form is None else _tokens_in(form) if isinstance(form, dict) else 0
    return stood_in + sum(map(len, texts)) // _CHARACTERS_PER_TOKEN, written + generation.thinking_tokens


def _wave_of(calls: Sequence[Call], weights: dict[str, int]) -> Wave:
    # A timed call is a wave of its own, however many it stands for.
    tokens = [(1 if call.prompt.timed else weights.get(call.key, 1), *_tokens_of(call)) for call in calls]
    writers = [(weight, prompt, output) for weight, prompt, output in tokens if output]
    return Wave(
        timed=calls[0].prompt.timed,
        calls=sum(weight for weight, _, _ in tokens),
        prompt_tokens=sum(weight * prompt for weight, prompt, _ in tokens),
        writers=sum(weight for weight, _, _ in writers),
        output_tokens=sum(weight * output for weight, _, output in writers),
        writer_tokens=sum(weight * (prompt + output) for weight, prompt, output in writers),
    )


def _tokens_in(schema: Schema) -> int:
    return 2 * len(json.dumps(example_of(schema, random.Random(0)))) // _CHARACTERS_PER_TOKEN


def _words(rng: random.Random) -> str:
    return " ".join(f"word{rng.randrange(1000)}" for _ in range(8))


def example_of(schema: Schema, rng: random.Random) -> Any:
    match schema:
        case {"enum": values}:
            return rng.choice(values)
        case {"type": "object", "properties": properties}:
            return {name: example_of(value, rng) for name, value in properties.items()}
        case {"type": "array", "items": item, "minItems": count}:
            return [example_of(item, rng) for _ in range(count)]
        case {"minimum": low, "maximum": high}:
            return rng.randint(low, high)
        case {"type": "boolean"}:
            return rng.random() < 0.5
    return _words(rng)
