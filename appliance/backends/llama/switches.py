"""The template variables, beyond `enable_thinking`, that turn reasoning off or on. Each list has the best first."""

from collections.abc import Iterator

from appliance.backends.llama.chat import THINKING_OFF, THINKING_ON, ChatTemplate, TemplateError, Variables
from appliance.core.calls import Message

_OFF: Variables = {**THINKING_OFF, "thinking_mode": "disabled", "thinking_budget": 0, "disable_reasoning": True}
_ON: Variables = {**THINKING_ON, "thinking_mode": "enabled"}
_MADE_UP_EFFORT = "lukewarm"


def ways_to_turn_off(template: ChatTemplate) -> Iterator[Variables]:
    """A model that will be led past its reasoning must not be told to reason at length, so the effort is the least."""
    efforts = [effort for effort in ("none", "no_think", "minimal") if _knows(template, effort)]
    for switches in (_OFF, THINKING_OFF):
        yield from ({**switches, **_effort(effort)} for effort in (*efforts, "low"))
        yield switches


def ways_to_turn_on() -> Iterator[Variables]:
    """The template's own effort is kept, unless that is none."""
    for switches in (_ON, THINKING_ON):
        yield switches
        yield from ({**switches, **_effort(effort)} for effort in ("medium", "high"))


def _effort(level: str) -> Variables:
    return {"reasoning_effort": level, "reasoning_strength": level}


def _knows(template: ChatTemplate, effort: str) -> bool:
    """Some templates copy any word into the prompt, though the model was trained on only low, medium and high."""
    prompt, made_up = _prompt_at(template, effort), _prompt_at(template, _MADE_UP_EFFORT)
    return prompt is not None and (made_up is None or prompt != made_up.replace(_MADE_UP_EFFORT, effort))


def _prompt_at(template: ChatTemplate, effort: str) -> str | None:
    try:
        return template.render([Message("user", "Hello there.")], {**THINKING_OFF, **_effort(effort)})
    except TemplateError:
        return None
