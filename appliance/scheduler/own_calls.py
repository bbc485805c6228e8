"""The calls that the scheduler makes for itself."""

from dataclasses import replace

from appliance.core.calls import CHECK, WARM_UP, Call, Prompt, exchange
from appliance.core.models import Generation, Model

_FEW_TOKENS = 16
_COUNT = exchange("Be brief.", "Count from one to twenty.")
_OK = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": False}


def warm_up_for(call: Call) -> Call:
    prompt = Prompt(_COUNT, Generation(_FEW_TOKENS), timed=call.prompt.timed)
    return replace(call, key=f"{WARM_UP}/{call.model.name}", prompt=prompt)


def checks_for(model: Model) -> list[Call]:
    """Returns tiny calls that together use every request field that the run will."""
    messages = exchange('Reply with JSON only: {"ok": true}', "Are you there?")
    # A schema can keep a model from reasoning, so a contestant is also checked without one.
    as_contestant = [(model.generation, None), (model.generation, _OK), (Generation(), _OK)] if model.competes else []
    prompts: list[Prompt] = []
    for generation, form in (*as_contestant, (model.judging, _OK)):
        prompt = Prompt(messages, replace(generation, max_tokens=_FEW_TOKENS, system=None), form, timed=True)
        if prompt not in prompts:
            prompts.append(prompt)
    return [Call(f"{CHECK}/{model.name}", model, prompt, 0) for prompt in prompts]
