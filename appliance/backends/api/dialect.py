"""Words a call's settings as one endpoint accepts them."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from appliance.backends.api.providers import BUDGET, SCHEMA, SEED, TEMPERATURE, Fields, Ladder, Provider
from appliance.core.calls import Call

# Error messages do not always use the field's own name.
_ALSO_CALLED = {
    "reasoning_effort": ("thinking", "reasoning"),
    "response_format": ("json_schema", "json mode"),
    "output_config": ("structured output", "output format"),
}


class Dialect:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._rungs: Counter[str] = Counter()

    def settings(self, call: Call, *, with_placeholders: bool = False) -> Fields:
        """For the record, placeholders stand for the schema and the seed, which its request holds already."""
        generation, form = call.prompt.generation, call.prompt.form
        values = {
            SCHEMA: SCHEMA if with_placeholders else _without(form, self._provider.schema_drops),
            BUDGET: self._budget(call),
            TEMPERATURE: generation.temperature,
            SEED: SEED if with_placeholders else call.seed,
        }
        fields = {self._provider.limit_field: self.token_limit(call)}
        for name, ladder in self._ladders(call):
            fields |= _filled(ladder[self._rungs[name]], values)
        return fields

    def token_limit(self, call: Call) -> int:
        """Providers count thinking towards the limit, and it must not eat the answer."""
        may_think = call.prompt.generation.thinking or self._rungs["thinking_off"]
        return call.prompt.generation.max_tokens + (self._budget(call) if may_think else 0)

    def step_down(self, call: Call, complaint: str) -> bool:
        """Gives up the field that the complaint names first, if there is another way to go without it."""
        named = [
            (match.start(), name)
            for name, ladder in self._ladders(call)
            if self._rungs[name] + 1 < len(ladder)
            for key in ladder[self._rungs[name]]
            if (match := re.search(rf"\b({'|'.join([key, *_ALSO_CALLED.get(key, ())])})\b", complaint, re.IGNORECASE))
        ]
        if named:
            self._rungs[min(named)[1]] += 1
        return bool(named)

    def _budget(self, call: Call) -> int:
        return max(call.prompt.generation.thinking_budget, self._provider.least_thinking_budget)

    def _ladders(self, call: Call) -> Iterator[tuple[str, Ladder]]:
        thinking = call.prompt.generation.thinking
        for name in (
            *(("thinking_on", "temperature_when_thinking") if thinking else ("thinking_off", "temperature")),
            *("seed", "usage"),
            *(["structured"] if isinstance(call.prompt.form, dict) else []),
            *(["uncached"] if call.prompt.timed else []),
        ):
            yield name, getattr(self._provider, name)


def _filled(template: Any, values: Fields) -> Any:
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    return values.get(template, template)


def _without(schema: Any, keywords: tuple[str, ...]) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: _without(value, keywords) for key, value in schema.items() if key not in keywords}
