"""The two wire formats: OpenAI's chat completions, and Anthropic's messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from appliance.core.calls import ImageMessage, Message
from appliance.core.images import encoded

Json = dict[str, Any]
Ending = Literal["complete", "cut off", "refused", "broken", "failed"]

_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded"), "cut off"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
    **dict.fromkeys(("error", "insufficient_system_resource", "aborted", "abort"), "broken"),
    "schema_enforcement_failed": "failed",
}


@dataclass
class Collected:
    """A reply as its events arrive."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    finish: str | None = None
    error: Any = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    served_by: str = ""

    @property
    def ending(self) -> Ending:
        if self.error or not self.finish:
            return "broken"
        return _ENDINGS.get(self.finish.partition(":")[0], "complete")

    def add_text(self, text: object, reasoning: object) -> None:
        if text:
            self.text.append(_typed(text, str))
        if reasoning:
            self.reasoning.append(_typed(reasoning, str))


@dataclass(frozen=True)
class Wire:
    path: str
    key_header: tuple[str, str]  # its name, and what stands before the key
    conversation: Callable[[Sequence[Message]], Json]
    read: Callable[[Collected, Json], None]  # one event of a stream, or a whole reply


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
        raise TypeError(f"expected {kind.__name__}, not {value!r:.40}")
    return value


def _count(usage: Json, name: str) -> int:
    return int(_typed(usage.get(name) or 0, int))


def _listed(messages: Sequence[Message], image_part: Callable[[str, str], Json]) -> Json:
    def content(message: Message) -> str | list[Json]:
        if not isinstance(message, ImageMessage):
            return message.text
        return [image_part(*encoded(message.image)), {"type": "text", "text": message.text}]

    return {"messages": [{"role": message.role, "content": content(message)} for message in messages]}


def _chat_conversation(messages: Sequence[Message]) -> Json:
    return _listed(
        messages, lambda kind, data: {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    )


def _read_chat(collected: Collected, chunk: Json) -> None:
    collected.error = chunk.get("error") or collected.error
    collected.served_by = str(chunk.get("model") or collected.served_by)
    if (usage := chunk.get("usage")) and _count(usage, "prompt_tokens"):
        collected.prompt_tokens = _count(usage, "prompt_tokens")
        # Gemini leaves thinking out of the completion, and bills it all the same.
        beyond_prompt = _count(usage, "total_tokens") - collected.prompt_tokens
        collected.output_tokens = max(_count(usage, "completion_tokens"), beyond_prompt)
        collected.cached_tokens = _count(usage.get("prompt_tokens_details") or {}, "cached_tokens")
    for choice in (chunk.get("choices") or [])[:1]:
        delta = choice.get("delta") or choice.get("message") or {}
        collected.error = choice.get("error") or collected.error
        collected.add_text(delta.get("content"), delta.get("reasoning_content") or delta.get("reasoning"))
        if delta.get("refusal"):
            collected.finish = "refusal"
        elif choice.get("finish_reason") and collected.finish != "refusal":
            collected.finish = str(choice["finish_reason"])


def _messages_conversation(messages: Sequence[Message]) -> Json:
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    others = [message for message in messages if message.role != "system"]
    listed = _listed(
        others, lambda kind, data: {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    )
    return {**({"system": system} if system else {}), **listed}


def _read_messages(collected: Collected, event: Json) -> None:
    collected.error = event.get("error") or collected.error
    message, delta = event.get("message") or event, event.get("delta") or {}
    collected.served_by = str(message.get("model") or collected.served_by)
    collected.finish = str(delta.get("stop_reason") or message.get("stop_reason") or "") or collected.finish
    for block in [*(message.get("content") or []), event.get("content_block") or {}, delta]:
        collected.add_text(block.get("text"), block.get("thinking"))
    if usage := message.get("usage"):
        inputs = sum(_count(usage, f"{kind}input_tokens") for kind in ("", "cache_creation_", "cache_read_"))
        collected.prompt_tokens = max(inputs, collected.prompt_tokens or 0)
        collected.cached_tokens = max(_count(usage, "cache_read_input_tokens"), collected.cached_tokens or 0)
        if collected.finish:  # before that, the count is only a beginning
            collected.output_tokens = _count(usage, "output_tokens")


WIRES = {
    "chat": Wire("/chat/completions", ("Authorization", "Bearer "), _chat_conversation, _read_chat),
    "messages": Wire("/messages", ("x-api-key", ""), _messages_conversation, _read_messages),
}
