"""Stand-ins for hosted providers, which reject what each provider's documentation says it rejects."""

import json

from appliance.core.calls import Schema
from appliance.evals.battle.duels import Verdict
from appliance.evals.judging.verdicts import object_schema, schema_of
from tests.support.chat import ChatServer, completion, made_up_text, stream

COMMON = {"model", "messages", "stream", "temperature"}
LOGPROBS = ("logprobs", "top_logprobs")
ZERO_TO_TEN = {"minimum": 0, "maximum": 10}
# A model keeps to the bounds that the prompt states, even where the schema cannot carry them.
SHAPES: dict[str, Schema] = {
    '{"winner"': schema_of(Verdict),
    '{"grade"': object_schema({"grade": ZERO_TO_TEN}),
    '{"points"': object_schema({"points": ZERO_TO_TEN, "justified": {"type": "boolean"}}),
    '{"questions"': object_schema({"questions": {"type": "array", "items": {}, "minItems": 2}}),
}


def unknown_field(body, known):
    return next((f"Unsupported parameter: '{key}'" for key in body if key not in COMMON | known), None)


def openai(body, headers):
    if body.get("reasoning_effort") == "none" and body["model"] == "gpt-always-reasons":
        return "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
    if "temperature" in body and body.get("reasoning_effort") != "none":
        return "Unsupported value: 'temperature' does not support 0.0 with this model."
    if "logprobs" in body and body.get("reasoning_effort") != "none":
        return "Unsupported parameter: 'logprobs' is not supported with this model."
    if body.get("top_logprobs", 0) > 5:
        return "Invalid value for 'top_logprobs': must be less than or equal to 5."
    return unknown_field(
        body, {"max_completion_tokens", "reasoning_effort", "seed", "stream_options", "response_format", *LOGPROBS}
    )


def anthropic(body, headers):
    thinking = body.get("thinking", {})
    if "anthropic-version" not in headers or "max_tokens" not in body:
        return "anthropic-version and max_tokens are required"
    if any(message["role"] == "system" for message in body["messages"]):
        return "unexpected role"
    if "temperature" in body and (body["model"] == "current" or thinking.get("type") == "enabled"):
        return "`temperature` is deprecated for this model."
    if body["model"] == "current" and thinking.get("type") == "enabled":
        return '"thinking.type.enabled" is not supported. Use "thinking.type.adaptive" and "output_config.effort".'
    if any(word in json.dumps(body.get("output_config")) for word in ("minimum", "maxItems", "maxLength")):
        return "this schema keyword is not supported"
    if thinking.get("type") == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        return "budget_tokens is out of range"
    return unknown_field(body, {"max_tokens", "system", "thinking", "output_config"})


def deepseek(body, headers):
    wanted = body.get("response_format", {}).get("type")
    if wanted == "json_schema" or (wanted and "json" not in json.dumps(body["messages"]).lower()):
        return "This type is unavailable now"
    if "logprobs" in body and body["thinking"]["type"] == "enabled":
        return "Thinking mode does not support the parameter `logprobs`"
    return unknown_field(body, {"max_tokens", "thinking", "stream_options", "response_format", *LOGPROBS})


def gemini(body, headers):
    if "logprobs" in body:
        return f"Logprobs is not enabled for models/{body['model']}"
    return unknown_field(
        body, {"max_tokens", "reasoning_effort", "stream_options", "response_format", "top_p", "presence_penalty"}
    )


def openrouter(body, headers):
    return None if "max_tokens" in body else "no limit"


def strict_server(body, headers):
    return unknown_field(body, {"max_tokens", "response_format"})


RULES = {"openai": openai, "anthropic": anthropic, "deepseek": deepseek, "gemini": gemini, "openrouter": openrouter}
RULES["openai-compatible"] = strict_server


def message_events(text, stop="end_turn", model="served-1"):
    usage = {"input_tokens": 70, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 10, "output_tokens": 1}
    return [
        {"type": "message_start", "message": {"model": model, "content": [], "stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Let me see."}},
        {"type": "ping"},
        {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


class HostedProvider(ChatServer):
    def __init__(self, provider, key):
        super().__init__()
        self.provider, self.key, self.rejected = provider, key, []

    def reply(self, exchange, body):
        is_anthropic = self.provider == "anthropic"
        sent_key = exchange.headers.get("x-api-key") or exchange.headers.get("Authorization", "").removeprefix(
            "Bearer "
        )
        if sent_key != self.key or not exchange.path.endswith("/messages" if is_anthropic else "/chat/completions"):
            return exchange.send(401, {"error": {"message": "no"}})
        if complaint := RULES[self.provider](body, exchange.headers):
            self.rejected.append(body)
            error = {"error": {"message": complaint}}
            return exchange.send(400, [error] if self.provider == "gemini" else error)
        rules = body.get("system") or body["messages"][0]["content"]
        text = made_up_text(body, next((schema for shape, schema in SHAPES.items() if shape in rules), None))
        return stream(exchange, message_events(text, model=f"{body['model']}-1") if is_anthropic else completion(text))
