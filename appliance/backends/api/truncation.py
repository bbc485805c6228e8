"""Tells whether Ollama cut a prompt, which it does in silence on /v1, and on any route before it knew `truncate`.

Versions cut to the context, to one token less or to about half, and all drop earlier turns. So the count of tokens
alone proves nothing. But a cut prompt counts the same when its first turn is made longer, and a whole one does not.
"""

from dataclasses import replace

from appliance.core.calls import Call, Prompt

USUAL_LEAST_CONTEXT = 2048
_PADDING = " x" * 8


def may_be_cut(call: Call, most_tokens: int, counted_tokens: int, context: int) -> bool:
    has_earlier_turns = any(message.role == "assistant" for message in call.prompt.messages)
    return most_tokens >= context and (has_earlier_turns or counted_tokens >= context // 2 - 1)


def padded(call: Call) -> Call:
    """With a longer first turn, and next to no reply."""
    messages = list(call.prompt.messages)
    first = next(number for number, message in enumerate(messages) if message.role != "system")
    messages[first] = replace(messages[first], text=messages[first].text + _PADDING)
    generation = replace(call.prompt.generation, max_tokens=1, thinking_budget=1)
    return replace(call, prompt=Prompt(tuple(messages), generation))
