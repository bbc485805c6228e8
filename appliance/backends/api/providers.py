"""How the providers differ, as data.

A ladder lists ways to say one thing, best first. When an endpoint's first check is rejected with a message
that names a field of one rung, the next rung is tried, and the run keeps to what was accepted.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from appliance.core.models import ProviderName

Fields = dict[str, Any]
Ladder = tuple[Fields, ...]

# Stand for the call's own values.
SCHEMA, BUDGET, TEMPERATURE, SEED = "<schema>", "<budget>", "<temperature>", "<seed>"

_NOTHING: Ladder = ({},)
_JSON_OBJECT: Ladder = ({"response_format": {"type": "json_object"}}, {})
_JSON_SCHEMA: Ladder = (
    {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": SCHEMA}}},
    *_JSON_OBJECT,
)
_TEMPERATURE: Ladder = ({"temperature": TEMPERATURE}, {})


def _efforts(*levels: str) -> Ladder:
    return (*({"reasoning_effort": level} for level in levels), {})


@dataclass(frozen=True)
class Provider:
    base_url: str = ""
    key_env: str | None = None
    wire: Literal["chat", "messages"] = "chat"
    headers: dict[str, str] = field(default_factory=dict)
    concurrency: int = 8
    limit_field: str = "max_tokens"
    structured: Ladder = _JSON_SCHEMA
    schema_drops: tuple[str, ...] = ()  # keywords that it rejects; the prompt states the bounds as well
    thinking_on: Ladder = _NOTHING
    thinking_off: Ladder = _NOTHING  # past the first rung the model may think anyway, and gets room to
    least_thinking_budget: int = 1
    temperature: Ladder = _TEMPERATURE
    temperature_when_thinking: Ladder = _TEMPERATURE
    seed: Ladder = ({"seed": SEED}, {})
    usage: Ladder = ({"stream_options": {"include_usage": True}}, {})
    uncached: Ladder = _NOTHING  # for timed calls
    per_call_statuses: tuple[int, ...] = ()  # elsewhere the operator's problem, here about one prompt
    truncates_silently: bool = False


PROVIDERS: dict[ProviderName, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        limit_field="max_completion_tokens",
        schema_drops=("minLength", "maxLength"),
        thinking_on=_efforts("medium"),
        thinking_off=_efforts("none", "minimal", "low"),
        temperature_when_thinking=_NOTHING,
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        wire="messages",
        headers={"anthropic-version": "2023-06-01"},
        structured=({"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}, {}),
        schema_drops=("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
        thinking_on=(
            {"thinking": {"type": "enabled", "budget_tokens": BUDGET}},
            {"thinking": {"type": "adaptive"}},
            {},
        ),
        thinking_off=({"thinking": {"type": "disabled"}}, {}),
        least_thinking_budget=1024,
        temperature=_NOTHING,  # newer models reject any but their own
        temperature_when_thinking=_NOTHING,
        seed=_NOTHING,
        usage=_NOTHING,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        structured=_JSON_OBJECT,
        thinking_on=({"thinking": {"type": "enabled"}}, {}),
        thinking_off=({"thinking": {"type": "disabled"}}, {}),
        temperature_when_thinking=_NOTHING,  # it would be ignored in silence
        seed=_NOTHING,
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        concurrency=4,
        schema_drops=("minLength", "maxLength"),
        thinking_on=_efforts("medium"),
        thinking_off=_efforts("none", "minimal", "low"),
        temperature=_NOTHING,  # Gemini 3 may loop below its default
        temperature_when_thinking=_NOTHING,
        seed=_NOTHING,
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        schema_drops=("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
        thinking_on=({"reasoning": {"max_tokens": BUDGET}}, {}),
        thinking_off=({"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}, {}),
        least_thinking_budget=1024,
        usage=_NOTHING,  # always in the last chunk
        per_call_statuses=(403,),  # moderation
    ),
    "ollama": Provider(
        "http://localhost:11434/v1",
        concurrency=2,
        thinking_on=_efforts("medium"),
        thinking_off=_efforts("none"),
        truncates_silently=True,
    ),
    "openai-compatible": Provider(
        concurrency=4,
        thinking_on=({"chat_template_kwargs": {"enable_thinking": True}}, {}),
        thinking_off=({"chat_template_kwargs": {"enable_thinking": False}}, {}),
        uncached=({"cache_prompt": False}, {}),
    ),
}
