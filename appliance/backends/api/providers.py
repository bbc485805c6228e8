"""How the providers differ, as data.

`Fallbacks` lists the ways to send one setting, best first. A run keeps to the first that its endpoint accepts.
A name in angle brackets stands for the call's own value.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from appliance.core.models import SAMPLERS, ProviderName

Fields = dict[str, Any]
Fallbacks = tuple[Fields, ...]

_NOTHING: Fallbacks = ({},)
_JSON_OBJECT = {"type": "json_object"}
_JSON_SCHEMA = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": "<schema>"}}
_TOP_LOGPROBS = {"logprobs": True, "top_logprobs": 5}  # some of OpenAI's models refuse to list more
_PENALTY_WINDOW = 64  # tokens, as for local models
_ALL_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


def _one_of(key: str, *values: object) -> Fallbacks:
    return (*({key: value} for value in values), {})


def _samplers(*names: str) -> dict[str, Fallbacks]:
    return {name: _one_of(name, f"<{name}>") for name in names}


def _adaptive(effort: str) -> Fields:
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


_USUAL_SAMPLERS = _samplers("temperature", "top_p", "presence_penalty")
_ALL_SAMPLERS = _samplers("temperature", *SAMPLERS)


@dataclass(frozen=True)
class Provider:
    """The defaults describe OpenAI's chat completions, which most providers follow."""

    base_url: str = ""
    key_env: str | None = None
    wire: Literal["chat", "messages", "ollama"] = "chat"
    headers: dict[str, str] = field(default_factory=dict)
    concurrency: int = 8
    limit: Fallbacks = ({"max_tokens": "<limit>"},)
    structured: Fallbacks = _one_of("response_format", _JSON_SCHEMA, _JSON_OBJECT)
    schema_drops: tuple[str, ...] = ()  # keywords that it rejects; the prompt states the bounds as well
    thinking_on: Fallbacks = _one_of("reasoning_effort", "<effort>")
    thinking_off: Fallbacks = _one_of("reasoning_effort", "none", "minimal", "low")  # off, or else the least
    thinking_cap: Fallbacks = _NOTHING  # for a model that thinks, asked or not
    least_thinking_budget: int = 1
    separates_reasoning: bool = False  # it never comes in the answer's text
    samplers: dict[str, Fallbacks] = field(default_factory=_USUAL_SAMPLERS.copy)
    own_samplers_off: tuple[Fallbacks, ...] = ()  # switches off samplers that a battle file cannot set
    neutral_by_default: bool = False  # so a sampler that is off need not be sent; some models reject the very field
    samples_while_thinking: bool = True
    takes_greedy: bool = True
    seed: Fallbacks = ({"seed": "<seed>"}, {})
    usage: Fallbacks = ({"stream_options": {"include_usage": True}}, {})
    uncached: Fallbacks = _NOTHING  # for timed calls
    logprobs: Fields = field(default_factory=_TOP_LOGPROBS.copy)  # for calls that weigh options
    per_call_statuses: tuple[int, ...] = ()  # HTTP statuses that fail one call, and do not stop the run
    picks_a_host: bool = False  # among several, each with its own price and quant


PROVIDERS: dict[ProviderName, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        limit=({"max_completion_tokens": "<limit>"},),
        schema_drops=("minLength", "maxLength"),
        separates_reasoning=True,
        neutral_by_default=True,
        samples_while_thinking=False,
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        wire="messages",
        headers={"anthropic-version": "2023-06-01"},
        structured=({"output_config": {"format": {"type": "json_schema", "schema": "<schema>"}}}, {}),
        schema_drops=_ALL_BOUNDS,
        thinking_on=(
            {"thinking": {"type": "enabled", "budget_tokens": "<budget>"}},
            _adaptive("<effort>"),
            {"thinking": {"type": "adaptive"}},
            {},
        ),
        thinking_off=({"thinking": {"type": "disabled"}}, _adaptive("low"), {}),
        least_thinking_budget=1024,
        separates_reasoning=True,
        samplers=_samplers("temperature", "top_k", "top_p"),
        neutral_by_default=True,
        samples_while_thinking=False,
        seed=_NOTHING,
        usage=_NOTHING,
        logprobs={},
    ),
    "deepseek": Provider(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        structured=_one_of("response_format", _JSON_OBJECT),
        thinking_on=_one_of("thinking", {"type": "enabled"}),
        thinking_off=_one_of("thinking", {"type": "disabled"}),
        separates_reasoning=True,
        neutral_by_default=True,
        samples_while_thinking=False,  # they would be ignored in silence
        seed=_NOTHING,
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        concurrency=4,
        schema_drops=("minLength", "maxLength"),
        thinking_on=_one_of("reasoning_effort", "<effort>", "low"),  # some models have no "medium"
        least_thinking_budget=1024,
        separates_reasoning=True,
        takes_greedy=False,  # Gemini 3 may loop
        seed=_NOTHING,
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        schema_drops=_ALL_BOUNDS,
        thinking_on=_one_of("reasoning", {"max_tokens": "<budget>"}, {"effort": "<effort>"}),
        thinking_off=_one_of("reasoning", {"effort": "none"}, {"effort": "low"}),
        least_thinking_budget=1024,
        samplers=_ALL_SAMPLERS | {"repeat_penalty": _one_of("repetition_penalty", "<repeat_penalty>")},
        usage=_NOTHING,  # always in the last chunk
        per_call_statuses=(403,),  # moderation
        picks_a_host=True,
    ),
    # Its /v1 route, which ignores the other samplers. See OLLAMA_NATIVE.
    "ollama": Provider(
        "http://localhost:11434/v1",
        concurrency=2,
        thinking_off=_one_of("reasoning_effort", "none", "low"),
        own_samplers_off=(_one_of("frequency_penalty", 0),),
    ),
    "openai-compatible": Provider(
        concurrency=4,
        limit=({"max_tokens": "<limit>"}, {"max_completion_tokens": "<limit>"}),
        thinking_on=_one_of("chat_template_kwargs", {"enable_thinking": True}),
        thinking_off=_one_of("chat_template_kwargs", {"enable_thinking": False}),
        thinking_cap=_one_of("thinking_budget_tokens", "<budget>"),
        samplers={
            **_ALL_SAMPLERS,
            "top_k": _one_of("top_k", "<top_k>", "<top_k or -1>"),  # some servers write "off" as -1
            # llama.cpp's name and vLLM's. Each ignores the other's.
            "repeat_penalty": (
                {"repeat_penalty": "<repeat_penalty>", "repetition_penalty": "<repeat_penalty>"},
                {"repetition_penalty": "<repeat_penalty>"},
                {"repeat_penalty": "<repeat_penalty>"},
                {},
            ),
        },
        own_samplers_off=(
            _one_of("frequency_penalty", 0),
            # llama-server takes defaults from its command line and the file. This list leaves out DRY, XTC and others.
            (
                {
                    "samplers": ["penalties", "top_k", "top_p", "min_p", "temperature"],
                    "repeat_last_n": _PENALTY_WINDOW,
                    "mirostat": 0,
                    "dynatemp_range": 0,
                },
                {},
            ),
        ),
        uncached=_one_of("cache_prompt", False),
    ),
}

OLLAMA_NATIVE = replace(
    PROVIDERS["ollama"],
    wire="ollama",
    limit=({"num_predict": "<limit>", "truncate": False, "shift": False},),
    structured=_one_of("format", "<schema>", "json"),
    thinking_on=_one_of("think", "<effort>", True),
    thinking_off=_one_of("think", False, "low"),
    separates_reasoning=True,
    samplers=_ALL_SAMPLERS,
    own_samplers_off=(({"frequency_penalty": 0, "repeat_last_n": _PENALTY_WINDOW}, {}), _one_of("typical_p", 1)),
    usage=_NOTHING,
)
