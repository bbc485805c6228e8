"""Words a call's settings as one endpoint accepts them, and learns that from its replies.

A field that was once accepted is never given up, so an outage cannot change the terms of a run.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from appliance.backends.api.providers import (
    BUDGET,
    EFFORT,
    LIMIT,
    SCHEMA,
    SEED,
    TOP_K_OR_MINUS_ONE,
    Fields,
    Ladder,
    Provider,
)
from appliance.core.calls import CHECK, Call
from appliance.core.models import SAMPLERS, Generation

# Error messages do not always use the field's own name.
_ALSO_CALLED = {
    "reasoning_effort": ("thinking", "reasoning"),
    "reasoning": ("thinking", "reasoning_effort"),
    "think": ("thinking",),
    "thinking": ("budget_tokens",),
    "response_format": ("json_schema", "json mode"),
    "format": ("structured output",),
}
_SHARED_FIELD = "output_config"  # Anthropic's, for both the schema and the effort
_EFFORTS = ((24_576, "high"), (8_192, "medium"), (0, "low"))  # from the budgets that Gemini gives these levels

_Topic = tuple[bool, str]  # what a ladder says, with thinking on or off


@dataclass(frozen=True)
class _Choice:
    topic: _Topic
    ladder: Ladder
    rung: int
    shown: Fields  # with placeholders for the schema and the seed

    @property
    def signature(self) -> str:
        return repr((self.topic, self.rung if self.topic[1] == "limit" else self.shown))


@dataclass(frozen=True)
class Wording:
    """One request's settings."""

    fields: Fields
    shown: Fields  # for the record, whose request holds the schema and the seed already
    limit: int
    asks_to_think: bool
    has_room: bool  # for thinking, which providers count towards the limit
    not_sent: list[str]  # samplers that are left to the server
    choices: list[_Choice]


class Dialect:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._rungs: Counter[_Topic] = Counter()
        self._accepted: set[str] = set()
        self._searching = False  # for a field that was rejected and not named
        self._held_back: list[_Topic] = []

    def wording(self, call: Call, *, thinks: bool) -> Wording:
        """`thinks` says that the model does so whatever it is asked."""
        generation, provider = call.prompt.generation, self.provider
        budget = max(generation.thinking_budget, provider.least_thinking_budget)
        held_back = self._held_back if is_trial(call) else []
        switch = provider.thinking_on if generation.thinking else provider.thinking_off
        rung = self._rungs[generation.thinking, "thinking"]
        asks_to_think = bool(switch[rung]) and (generation.thinking or rung > 0)
        has_room = asks_to_think or thinks
        limit = generation.max_tokens + (budget if has_room else 0)
        values = {f"<{name}>": getattr(generation, name) for name in ("temperature", *SAMPLERS)} | {
            TOP_K_OR_MINUS_ONE: generation.top_k or -1,
            LIMIT: limit,
            BUDGET: budget,
            EFFORT: next(effort for least, effort in _EFFORTS if generation.thinking_budget >= least),
        }
        samplers = dict(self._samplers(generation, asks_to_think))
        ladders = {
            "limit": provider.limit,
            "thinking": switch,
            **samplers,
            **({"structured": provider.structured} if isinstance(call.prompt.form, dict) else {}),
            **({"thinking cap": provider.thinking_cap} if has_room else {}),
            **{f"own sampler {number}": ladder for number, ladder in enumerate(provider.own_samplers_off)},
            "seed": provider.seed,
            "usage": provider.usage,
            **({"uncached": provider.uncached} if call.prompt.timed else {}),
        }
        choices, shown = [], Fields()
        for name, ladder in ladders.items():
            topic = generation.thinking, name
            if topic not in held_back and (template := ladder[self._rungs[topic]]):
                choices.append(_Choice(topic, ladder, self._rungs[topic], _filled(template, values)))
                shown = _merged(shown, choices[-1].shown)
        fields = _filled(shown, {SCHEMA: _without(call.prompt.form, provider.schema_drops), SEED: call.seed})
        sent = {choice.topic[1] for choice in choices}
        not_sent = [name.removesuffix(" off") for name in samplers if name not in sent]
        return Wording(fields, shown, limit, asks_to_think, has_room, not_sent, choices)

    def rejected(self, call: Call, wording: Wording, complaint: str) -> bool:
        """Says whether the call can be worded another way."""
        suspects = [
            choice
            for choice in wording.choices
            if choice.signature not in self._accepted and choice.rung + 1 < len(choice.ladder)
        ]
        if named := [choice for choice in suspects if _named_at(choice, complaint) is not None]:
            self._step_down(min(named, key=lambda choice: _named_at(choice, complaint) or 0))
            return True
        if not is_trial(call):
            return False
        # Without a name, all untried fields are left out, and then put back one at a time.
        optional = [choice for choice in suspects if not choice.ladder[-1]]
        if not optional:
            self._searching, self._held_back = False, []
        elif self._searching:
            self._step_down(optional[0])
        else:
            self._searching, self._held_back = True, [choice.topic for choice in optional]
        return bool(optional)

    def accepted(self, call: Call, wording: Wording) -> bool:
        """Says whether the call is to be sent again, with a field that was held back."""
        self._accepted.update(choice.signature for choice in wording.choices)
        if is_trial(call):
            self._searching = bool(self._held_back)
            del self._held_back[:1]
        return is_trial(call) and self._searching

    def ask_for_least_thinking(self) -> bool:
        """For a model that ignores "off". Says whether there is a way to."""
        if possible := bool(self.provider.thinking_off[1]) and not self._rungs[False, "thinking"]:
            self._rungs[False, "thinking"] = 1
        return possible

    def _step_down(self, choice: _Choice) -> None:
        # Several calls in flight may have been rejected for the same rung.
        self._rungs[choice.topic] = max(self._rungs[choice.topic], choice.rung + 1)

    def _samplers(self, generation: Generation, asks_to_think: bool) -> Iterator[tuple[str, Ladder]]:
        """Those that the user set come first. A server may take a sampler and reject the value for "off"."""
        provider = self.provider
        ladders = dict(provider.samplers) if provider.samples_while_thinking or not asks_to_think else {}
        if not (generation.temperature or provider.takes_greedy):
            ladders.pop("temperature", None)
        for name in (*(name for name in SAMPLERS if name in generation.extras), "temperature"):
            yield name, ladders.get(name, ({},))
        for name in () if provider.neutral_by_default else SAMPLERS:
            if name not in generation.extras:
                yield f"{name} off", ladders.get(name, ({},))


def is_trial(call: Call) -> bool:
    """A tiny call, in which nothing but the settings can be at fault."""
    return call.phase == CHECK or call.prompt.once


def _named_at(choice: _Choice, complaint: str) -> int | None:
    keys = [*(key for key in choice.shown if key != _SHARED_FIELD), *choice.shown.get(_SHARED_FIELD, ())]
    names = [name for key in keys for name in (key, *_ALSO_CALLED.get(key, ()))]
    match = re.search(rf"\b({'|'.join(names)})\b", complaint, re.IGNORECASE)
    return match.start() if match else None


def _filled(template: Any, values: Fields) -> Any:
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    return values.get(template, template) if isinstance(template, str) else template


def _merged(first: Fields, second: Fields) -> Fields:
    return first | {key: first[key] | value if key in first else value for key, value in second.items()}


def _without(schema: Any, keywords: tuple[str, ...]) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: _without(value, keywords) for key, value in schema.items() if key not in keywords}
