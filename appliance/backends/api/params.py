"""Turns a call's settings into request parameters, and learns from an endpoint's replies which it accepts.

A field that was once accepted is never given up, so an outage cannot change a run's settings.
Log-probabilities change no reply, and have rules of their own.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from appliance.backends.api.faults import Fault
from appliance.backends.api.providers import Fallbacks, Fields, Provider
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
_FAULTS_BEFORE_DOUBT = 3  # after a call's second, the scheduler has made sure that the endpoint is up

_Setting = tuple[bool, str]  # whether thinking is on, and the setting's name


@dataclass(frozen=True)
class _Choice:
    setting: _Setting
    fallbacks: Fallbacks
    index: int
    shown: Fields  # with placeholders for the schema and the seed

    @property
    def signature(self) -> str:
        return repr((self.setting, self.index if self.setting[1] == "limit" else self.shown))


@dataclass(frozen=True)
class Params:
    fields: Fields
    shown: Fields  # for the record, whose request holds the schema and the seed already
    limit: int
    asks_to_think: bool
    has_budget: bool  # the limit includes a thinking budget
    asks_for_logprobs: bool
    not_sent: list[str]  # samplers that are left to the server
    choices: list[_Choice]


class Negotiator:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._indices: Counter[_Setting] = Counter()
        self._accepted: set[str] = set()
        self._searching = False  # for a field that was rejected and not named
        self._held_back: list[_Setting] = []

    def params(self, call: Call, *, thinks: bool, logprobs: bool) -> Params:
        """`thinks` says that the model reasons even when told not to."""
        generation, provider = call.prompt.generation, self.provider
        budget = max(generation.thinking_budget, provider.least_thinking_budget)
        held_back = self._held_back if is_trial(call) else []
        switch = provider.thinking_on if generation.thinking else provider.thinking_off
        index = self._indices[generation.thinking, "thinking"]
        asks_to_think = bool(switch[index]) and (generation.thinking or index > 0)
        has_budget = asks_to_think or thinks
        limit = generation.max_tokens + (budget if has_budget else 0)
        values = {f"<{name}>": getattr(generation, name) for name in ("temperature", *SAMPLERS)} | {
            "<top_k or -1>": generation.top_k or -1,
            "<limit>": limit,
            "<budget>": budget,
            "<effort>": next(effort for least, effort in _EFFORTS if generation.thinking_budget >= least),
        }
        samplers = dict(self._samplers(generation, asks_to_think))
        settings = {
            "limit": provider.limit,
            "thinking": switch,
            **samplers,
            **({"structured": provider.structured} if isinstance(call.prompt.form, dict) else {}),
            **({"thinking cap": provider.thinking_cap} if has_budget else {}),
            **{f"own sampler {number}": fallbacks for number, fallbacks in enumerate(provider.own_samplers_off)},
            "seed": provider.seed,
            "usage": provider.usage,
            **({"uncached": provider.uncached} if call.prompt.timed else {}),
        }
        choices, shown = [], Fields()
        for name, fallbacks in settings.items():
            setting = generation.thinking, name
            if setting not in held_back and (template := fallbacks[self._indices[setting]]):
                choices.append(_Choice(setting, fallbacks, self._indices[setting], _filled(template, values)))
                shown = _merged(shown, choices[-1].shown)
        if asks_for_logprobs := logprobs and bool(provider.logprobs):
            shown |= provider.logprobs
        fields = _filled(shown, {"<schema>": _without(call.prompt.form, provider.schema_drops), "<seed>": call.seed})
        sent = {choice.setting[1] for choice in choices}
        not_sent = [name.removesuffix(" off") for name in samplers if name not in sent]
        return Params(fields, shown, limit, asks_to_think, has_budget, asks_for_logprobs, not_sent, choices)

    def rejected(self, call: Call, params: Params, error: str) -> bool:
        """Moves a suspect setting to its next fallback, and returns whether there is anything left to try."""
        suspects = [
            choice
            for choice in params.choices
            if choice.signature not in self._accepted and choice.index + 1 < len(choice.fallbacks)
        ]
        if named := {match.start(): choice for choice in reversed(suspects) if (match := _mention(choice, error))}:
            self._fall_back(named[min(named)])
            return True
        if not is_trial(call):
            return False
        # Without a name, all untried fields are left out, and then put back one at a time.
        optional = [choice for choice in suspects if not choice.fallbacks[-1]]
        if not optional:
            self._searching, self._held_back = False, []
        elif self._searching:
            self._fall_back(optional[0])
        else:
            self._searching, self._held_back = True, [choice.setting for choice in optional]
        return bool(optional)

    def accepted(self, call: Call, params: Params) -> bool:
        """Notes the accepted fields, and returns whether to repeat the call with one that was held back."""
        self._accepted.update(choice.signature for choice in params.choices)
        if is_trial(call):
            self._searching = bool(self._held_back)
            del self._held_back[:1]
        return is_trial(call) and self._searching

    def ask_for_least_thinking(self) -> bool:
        """Switches a model that ignores "off" to its lowest effort, and returns whether that is possible."""
        if possible := bool(self.provider.thinking_off[1]) and not self._indices[False, "thinking"]:
            self._indices[False, "thinking"] = 1
        return possible

    def _fall_back(self, choice: _Choice) -> None:
        # Several calls in flight may have been rejected for the same fallback.
        self._indices[choice.setting] = max(self._indices[choice.setting], choice.index + 1)

    def _samplers(self, generation: Generation, asks_to_think: bool) -> Iterator[tuple[str, Fallbacks]]:
        """Yields the samplers that are set first. "Off" is a setting of its own, which a server may reject."""
        provider = self.provider
        settings = dict(provider.samplers) if provider.samples_while_thinking or not asks_to_think else {}
        if not (generation.temperature or provider.takes_greedy):
            settings.pop("temperature", None)
        for name in (*(name for name in SAMPLERS if name in generation.extras), "temperature"):
            yield name, settings.get(name, ({},))
        for name in () if provider.neutral_by_default else SAMPLERS:
            if name not in generation.extras:
                yield f"{name} off", settings.get(name, ({},))


class LogprobsNegotiator:
    """Learns from a run's own calls whether an endpoint takes the request for log-probabilities.

    No call may fail because of them, so one that fails with them is asked again without.
    """

    def __init__(self) -> None:
        self._accepted = False
        self._given_up = False
        self._transient_faults: Counter[str] = Counter()  # by the call's key, as are the two sets
        self._going_without: set[str] = set()
        self._doubting: set[str] = set()  # if one of these gets through without them, they were its fault

    def wanted(self, call: Call) -> bool:
        return bool(call.prompt.weigh) and not (self._given_up or call.key in self._going_without or is_trial(call))

    def failed(self, call: Call, fault: Fault, *, one_host: bool) -> bool:
        """Notes the fault of a request for them, and returns whether to ask again at once.

        `one_host` says that the request was bound to one of a router's hosts, so another may answer without them.
        """
        # An error that names them can have any status: OpenAI's is 403, which otherwise means a bad key.
        if "logprobs" in fault.cause.lower() and fault.kind != "too long":
            self._given_up = True
            return True
        if fault.kind == "transient":
            self._transient_faults[call.key] += 1
        is_refusal = fault.kind not in ("limited", "busy", "transient", "too long")
        if is_refusal or self._transient_faults[call.key] >= _FAULTS_BEFORE_DOUBT:
            self._doubting.add(call.key)
        if one_host or call.key in self._doubting:
            self._going_without.add(call.key)
        return is_refusal or (one_host and fault.kind == "too long")

    def answered(self, call: Call, params: Params) -> None:
        self._accepted |= params.asks_for_logprobs
        self._given_up |= call.key in self._doubting and not self._accepted


def is_trial(call: Call) -> bool:
    """Tells whether the call is a check or a ping, so tiny that only its parameters can be at fault."""
    return call.phase == CHECK or call.prompt.once


def _mention(choice: _Choice, error: str) -> re.Match[str] | None:
    keys = [*(key for key in choice.shown if key != _SHARED_FIELD), *choice.shown.get(_SHARED_FIELD, ())]
    names = [name for key in keys for name in (key, *_ALSO_CALLED.get(key, ()))]
    return re.search(rf"\b({'|'.join(names)})\b", error, re.IGNORECASE)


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
