"""The calls that the engine makes for itself."""

from dataclasses import replace

from appliance.core.calls import CHECK, WARM_UP, Call, Prompt, exchange
from appliance.core.models import Generation, Model

_FEW_TOKENS = 16
_OK = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": False}


def warm_up_for(timed: Call) -> Call:
    """A timed call needs a warm model, also when a run resumes in the middle of a cycle."""
    prompt = Prompt(exchange("Be brief.", "Count from one to twenty."), Generation(_FEW_TOKENS), timed=True)
    return replace(timed, key=f"{WARM_UP}/{timed.model.name}", prompt=prompt)


def checks_for(model: Model) -> list[Call]:
    """Tiny calls that between them use every request field that the run will."""
    messages = exchange('Reply with JSON only: {"ok": true}', "Are you there?")
    used = [*([model.generation, Generation()] if model.competes else []), model.judging]
    by_thinking = {generation.thinking: generation for generation in used}
    return [
        Call(
            f"{CHECK}/{model.name}", model, Prompt(messages, replace(each, max_tokens=_FEW_TOKENS), _OK, timed=True), 0
        )
        for _, each in sorted(by_thinking.items())
    ]
