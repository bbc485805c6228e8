"""The wire formats: OpenAI's chat completions, Anthropic's messages, and Ollama's own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from appliance.core.calls import Message
from appliance.core.images import encoded

Json = dict[str, Any]
Ending = Literal["complete", "cut off", "refused", "broken", "failed"]

_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "cut off"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
    **dict.fromkeys(("error", "insufficient_system_resource", "aborted", "abort"), "broken"),
    "schema_enforcement_failed": "failed",
}
_BESIDE_OLLAMA_OPTIONS = ("think", "format", "truncate", "shift", "logprobs", "top_logprobs")


@dataclass
class Collected:
    """A reply, collected from the events of its stream."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)  # an entry for each token, as the server sent it
    finish: str | None = None
    error: Any = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # of the output, where the server counts them apart
    hides_reasoning: bool = False  # it reasoned, and shows at most a summary
    billed_usd: float | None = None
    served_by: str = ""
    host: str = ""  # to which a router passed the call
    is_ollama: bool = False

    @property
    def has_reasoning(self) -> bool:
        """Tells whether the server reported reasoning apart from the text."""
        return bool(self.reasoning_tokens or self.hides_reasoning or "".join(self.reasoning).strip())

    @property
    def ending(self) -> Ending:
        if self.error or not self.finish:
            return "broken"
        return _ENDINGS.get(self.finish.partition(":")[0], "complete")

    def add_text(self, text: object, reasoning: object) -> None:
        if isinstance(text, list):  # Mistral sends chunks, and its thinking as chunks within one
            for chunk in text:
                self.add_text(chunk.get("text"), chunk.get("thinking"))
        elif text:
            self.text.append(_typed(text, str))
        if isinstance(reasoning, list):
            for chunk in reasoning:
                self.add_text(None, chunk.get("text"))
        elif reasoning:
            self.reasoning.append(_typed(reasoning, str))

    def add_piece(self, text: object, reasoning: object, logprobs: object) -> None:
        """Adds text and reasoning, and keeps their log-probabilities unless these are of reasoning alone."""
        self.add_text(text, reasoning)
        if isinstance(logprobs, list) and (text or not reasoning):
            self.logprobs += logprobs


@dataclass(frozen=True)
class Wire:
    path: str
    key_header: tuple[str, str]  # its name, and what stands before the key
    body: Callable[[Sequence[Message], Json], Json]  # from the messages and the settings
    read_content: Callable[[Collected, Json], None]

    def read(self, collected: Collected, event: Json) -> None:
        """Reads one event of a stream, or a whole reply."""
        collected.error = event.get("error") or collected.error
        collected.served_by = str(event.get("model") or collected.served_by)
        self.read_content(collected, event)


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
        raise TypeError(f"expected {kind.__name__}, not {value!r:.40}")
    return value


def _count(usage: Json, name: str) -> int:
    return int(_typed(usage.get(name) or 0, int))


def _listed(messages: Sequence[Message], image_part: Callable[[str, str], Json]) -> Json:
    def content(message: Message) -> str | list[Json]:
        if not message.image:
            return message.text
        return [image_part(*encoded(message.image)), {"type": "text", "text": message.text}]

    return {"messages": [{"role": message.role, "content": content(message)} for message in messages]}


def _chat_body(messages: Sequence[Message], settings: Json) -> Json:
    return settings | _listed(
        messages, lambda kind, data: {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    )


def _read_chat(collected: Collected, chunk: Json) -> None:
    collected.host = str(chunk.get("provider") or collected.host)
    collected.is_ollama |= chunk.get("system_fingerprint") == "fp_ollama"
    if (usage := chunk.get("usage")) and _count(usage, "prompt_tokens"):
        _read_chat_usage(collected, usage)
    for choice in (chunk.get("choices") or [])[:1]:
        delta = choice.get("delta") or choice.get("message") or {}
        collected.error = choice.get("error") or collected.error
        logprobs = choice["logprobs"].get("content") if isinstance(choice.get("logprobs"), dict) else None
        collected.add_piece(delta.get("content"), delta.get("reasoning_content") or delta.get("reasoning"), logprobs)
        if delta.get("refusal"):
            collected.finish = "refusal"
        elif choice.get("finish_reason") and collected.finish != "refusal":
            collected.finish = str(choice["finish_reason"])


def _read_chat_usage(collected: Collected, usage: Json) -> None:
    collected.prompt_tokens, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    # Gemini leaves thinking out of the completion, and bills it all the same.
    collected.output_tokens = max(completion, _count(usage, "total_tokens") - collected.prompt_tokens)
    reasoning = _count(usage.get("completion_tokens_details") or {}, "reasoning_tokens")
    collected.reasoning_tokens = max(reasoning, collected.output_tokens - completion)
    collected.cached_tokens = _count(prompt := usage.get("prompt_tokens_details") or {}, "cached_tokens")
    collected.cache_write_tokens = _count(prompt, "cache_write_tokens")
    # With the user's own key for the host, OpenRouter's cost is only its fee.
    if isinstance(cost := usage.get("cost"), int | float) and 0 <= cost < math.inf and not usage.get("is_byok"):
        collected.billed_usd = cost


def _messages_body(messages: Sequence[Message], settings: Json) -> Json:
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    others = [message for message in messages if message.role != "system"]
    listed = _listed(
        others, lambda kind, data: {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    )
    return {**({"system": system} if system else {}), **listed, **settings}


def _read_messages(collected: Collected, event: Json) -> None:
    message, delta = event.get("message") or event, event.get("delta") or {}
    collected.served_by = str(message.get("model") or collected.served_by)
    collected.finish = str(delta.get("stop_reason") or message.get("stop_reason") or "") or collected.finish
    for block in [*(message.get("content") or []), event.get("content_block") or {}, delta]:
        collected.add_text(block.get("text"), block.get("thinking"))
        collected.hides_reasoning |= block.get("type") in ("thinking", "redacted_thinking")
    if usage := message.get("usage"):
        inputs = sum(_count(usage, f"{kind}input_tokens") for kind in ("", "cache_creation_", "cache_read_"))
        collected.prompt_tokens = max(inputs, collected.prompt_tokens or 0)
        collected.cached_tokens = max(_count(usage, "cache_read_input_tokens"), collected.cached_tokens or 0)
        collected.cache_write_tokens = max(_count(usage, "cache_creation_input_tokens"), collected.cache_write_tokens)
        if collected.finish:  # before that, the count is only a beginning
            collected.output_tokens = _count(usage, "output_tokens")


def _ollama_body(messages: Sequence[Message], settings: Json) -> Json:
    listed = [
        {"role": message.role, "content": message.text}
        | ({"images": [encoded(message.image)[1]]} if message.image else {})
        for message in messages
    ]
    options = dict(settings)
    beside: Json = {key: options.pop(key) for key in _BESIDE_OLLAMA_OPTIONS if key in options}
    return {"messages": listed, **beside, "options": options}


def _read_ollama(collected: Collected, line: Json) -> None:
    message = line.get("message") or {}
    collected.add_piece(message.get("content"), message.get("thinking"), line.get("logprobs"))
    if line.get("done"):
        collected.finish = str(line.get("done_reason") or "")
        if _count(line, "prompt_eval_count"):
            collected.prompt_tokens = _count(line, "prompt_eval_count")
            collected.output_tokens = _count(line, "eval_count")


WIRES = {
    "chat": Wire("/chat/completions", ("Authorization", "Bearer "), _chat_body, _read_chat),
    "messages": Wire("/messages", ("x-api-key", ""), _messages_body, _read_messages),
    "ollama": Wire("/api/chat", ("Authorization", "Bearer "), _ollama_body, _read_ollama),
}
