"""Takes the answer out of a reply: without reasoning, and no longer than a local model's may be.

A server has one limit for both, so an unused thinking budget would go to the answer. The answer is therefore cut here.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

from appliance.backends.api.params import Params, is_trial
from appliance.backends.api.wire import Collected
from appliance.core.calls import CHECK, Call
from appliance.core.reasoning import split_reasoning

_BYTES_PER_TOKEN = 4  # where the server's counts do not tell
_TOKEN_BY_TOKEN = 0.8  # stream chunks per token; markers and partial characters have no chunk


@dataclass(frozen=True)
class Answer:
    text: str
    reasoning: str
    cut_off: bool
    inline: bool  # reasoning was found in the text, by its markers


@dataclass
class ReasoningSeen:
    separate: bool = False  # the server sends it apart from the answer
    inline: bool = False  # it stands before the answer, in one text
    unasked: bool = False
    _budget_was_tried: bool = False
    _trying_budget: bool = False

    def needs_budget(self, call: Call) -> bool:
        return self.unasked or (self._trying_budget and call.phase == CHECK)

    def learn(self, call: Call, params: Params, collected: Collected, answer: Answer) -> bool:
        """Returns whether the reply needed a thinking budget, which the next try then gets."""
        self.separate |= collected.has_reasoning
        self.inline |= answer.inline
        self._trying_budget = False
        if params.asks_to_think:
            return False
        if collected.has_reasoning or answer.inline or (answer.cut_off and not answer.text):
            self.unasked = True
            return answer.cut_off and not params.has_budget
        # Reasoning that the template opened looks like prose, until the model gets to its end.
        is_prose = "{" not in answer.text[: len("```json\n{")]
        if call.phase == CHECK and answer.cut_off and is_prose and not self._budget_was_tried:
            self._budget_was_tried = self._trying_budget = True
        return self._trying_budget


def answer_in(collected: Collected, call: Call, params: Params, seen: ReasoningSeen) -> Answer:
    content, cut_off = "".join(collected.text), collected.ending == "cut off"
    separate = collected.has_reasoning or (seen.separate and not seen.inline)
    expected = not separate and params.has_budget and (params.asks_to_think or seen.inline)
    inline, text = split_reasoning(content, expected=expected or is_trial(call), separated=collected.has_reasoning)
    if expected and cut_off and text == content.strip():
        # The server's template opened the reasoning, and the limit came before its end.
        return Answer("", text, cut_off, inline=False)
    reasoning = "".join(collected.reasoning).strip() or inline
    if collected.ending == "refused":
        text = ""
    if text and params.has_budget and call.prompt.form is None:  # half of a JSON object is of no use to anyone
        unseen = collected.hides_reasoning or (seen.unasked and not reasoning)
        start = content.rindex(text)
        end = _end_of_limit(collected, start, call.prompt.generation.max_tokens, unseen)
        if end < start + len(text):
            text, cut_off = content[start:end].rstrip(), True
    return Answer(text, reasoning, cut_off, bool(inline))


def _end_of_limit(collected: Collected, start: int, limit: int, unseen: bool) -> int:
    """Returns the offset `limit` tokens after `start`, by spreading the server's count over what it streamed."""
    content = "".join(collected.text)
    pieces = collected.text if collected.reasoning_tokens else [*collected.reasoning, *collected.text]
    size = sum(len(piece.encode(errors="replace")) for piece in pieces)
    if collected.output_tokens is None:
        tokens = max(len(pieces), size / _BYTES_PER_TOKEN)
    elif unseen and not collected.reasoning_tokens:
        tokens = min(collected.output_tokens, max(len(pieces), size / _BYTES_PER_TOKEN))
    else:
        tokens = collected.output_tokens - collected.reasoning_tokens
    if tokens <= limit:
        return len(content)
    if len(pieces) < _TOKEN_BY_TOKEN * tokens:
        return start + int(limit * sum(map(len, pieces)) / tokens)
    ends = list(accumulate(map(len, collected.text)))
    return ends[min(bisect_right(ends, start) + limit, len(ends)) - 1]
