"""The chat-completions wire format."""

from dataclasses import dataclass, field
from typing import Any

from appliance.backends.api.faults import FinalFault, PassingFault
from appliance.core.calls import Call
from appliance.core.models import Endpoint

PATH = "/chat/completions"

# Not every server knows these. One that rejects a field by name is asked again without it.
EXTENSIONS = ("chat_template_kwargs", "cache_prompt", "stream_options", "seed")


def request_body(call: Call, endpoint: Endpoint) -> dict[str, Any]:
    prompt, generation = call.prompt, call.prompt.generation
    body: dict[str, Any] = {
        "model": endpoint.model,
        "messages": [{"role": message.role, "content": message.text} for message in prompt.messages],
        "max_tokens": generation.max_tokens + generation.thinking_tokens,
        "temperature": generation.temperature,
        "seed": call.seed,
        "stream": True,
        "stream_options": {"include_usage": True},
        "chat_template_kwargs": {"enable_thinking": generation.thinking},
    }
    if prompt.timed:
        body["cache_prompt"] = False
    if isinstance(prompt.form, dict):
        schema = {"name": "reply", "strict": True, "schema": prompt.form}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


@dataclass
class Collected:
    """A reply as its chunks arrive."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    finish: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    served_by: str | None = None

    def add(self, chunk: dict[str, Any]) -> None:
        if chunk.get("error"):
            raise PassingFault(f"an error within the reply: {chunk['error']}")
        self.usage = chunk.get("usage") or self.usage
        self.served_by = chunk.get("model") or self.served_by
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            self.finish = choice.get("finish_reason") or self.finish
            if delta.get("refusal") or self.finish == "content_filter":
                raise FinalFault("the request was refused")
            if delta.get("content"):
                self.text.append(delta["content"])
            if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
                self.reasoning.append(reasoning)
