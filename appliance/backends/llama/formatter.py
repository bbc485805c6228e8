"""Learns where a model's reasoning and answer start and end, by having its template render a known reply.

A generation prompt often stops short of the answer: inside a message header, or in reasoning that it has opened.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from appliance.backends.llama.chat import (
    THINKING_ON,
    ChatTemplate,
    TemplateError,
    Variables,
    ways_to_turn_off,
    ways_to_turn_on,
)
from appliance.backends.llama.native import NativeModel
from appliance.backends.llama.vocabulary import Vocabulary
from appliance.core.calls import Message
from appliance.core.errors import OperatorError
from appliance.core.reasoning import THINK_TAGS, ReasoningStyle, style_named_in, tags_named

_QUESTION, _REASONING, _ANSWER, _NEXT_QUESTION = "Known question", "Known reasoning", "Known answer", "Next question"
_TAG = r"<[^<>\s]+>|\[[^\[\]\n]+\]"
_PIECE = re.compile(rf"{_TAG}|[^\s<\[][^\n<\[]*|\S")  # a tag, or the text up to the next tag or line
_LONGEST_HEADER = 400  # characters


@dataclass(frozen=True)
class ChatFormatter:
    vocabulary: Vocabulary
    context: int
    template: ChatTemplate
    off: Variables
    on: Variables | None  # None if the template never lets the model reason
    style: ReasoningStyle  # think tags if the template shows none, since a model may write those unasked
    header: str  # what leads from the generation prompt to the answer
    end: str  # the marker after an answer, which need not be an EOG token

    def render(self, messages: Sequence[Message], *, thinking: bool) -> str:
        return self.prompt(messages, thinking=thinking)[0]

    def prompt(self, messages: Sequence[Message], *, thinking: bool, insist: bool = False) -> tuple[str, bool]:
        """Returns the prompt, and whether it ends inside the reasoning. `insist` opens that for the model."""
        plain = [Message(message.role, self.vocabulary.as_plain_text(message.text)) for message in messages]
        if not thinking or self.on is None:
            prompt = self.template.render(plain, self.off)
            # Some templates obey a switch such as /think in a message, so each prompt is checked.
            return prompt + (self.style.closing if _is_open(prompt, self.style) else self.header), False
        prompt = self.template.render(plain, self.on)
        if _is_open(prompt, self.style):
            return prompt, True
        # An answer with a header of its own could not be told from reasoning by how it starts.
        if insist or self.header.strip() or self.style.before_answer.strip():
            return prompt + self.style.opener, True
        return prompt, False


def formatter_of(model: NativeModel, name: str, today: date, context: int | None) -> ChatFormatter:
    source, vocabulary = model.chat_template, Vocabulary(model)
    try:
        if not source:
            raise TemplateError("the file has none")
        template = ChatTemplate(source, vocabulary.start_text, vocabulary.end_text, today)
        on, style = _learn_reasoning(template)
        off, header, end = _learn_answer(template, style)
    except TemplateError as error:
        raise OperatorError(
            f"The chat template of {name} cannot be used: {str(error).rstrip('.')}. "
            "If this is a chat model, take another file of it."
        ) from error
    return ChatFormatter(vocabulary, context or model.trained_context, template, off, on, style, header, end)


def _learn_answer(template: ChatTemplate, style: ReasoningStyle) -> tuple[Variables, str, str]:
    """Returns the variables that turn reasoning off, and the answer's header and end marker."""
    for off in ways_to_turn_off(template):
        try:
            lead, after = _around_answer(template, off)
            end = re.match(_TAG, after.lstrip())
            return off, _header(_prompt_ending(template, off), lead, style), end[0] if end else ""
        except TemplateError as error:
            last_error = error
    raise last_error


def _header(ending: str, lead: str, style: ReasoningStyle) -> str:
    """Returns the text from the prompt's `ending` to the answer. `lead` is all text between question and answer."""
    if style.compulsory:
        return style.opener + style.closing
    if _is_open(ending, style):
        return ""
    if (rest := _rest_of(lead, ending)) is not None:
        return rest
    _, closed, since = ending.rpartition(style.closer.strip())
    if closed:
        return style.before_answer[len(since) :] if style.before_answer.startswith(since) else ""
    raise TemplateError(f"its prompt ends in {ending[-60:]!r}, and it does not show how an answer follows that")


def _learn_reasoning(template: ChatTemplate) -> tuple[Variables | None, ReasoningStyle]:
    """Returns the variables that let the model reason, and its markers."""
    shut = None
    for on in ways_to_turn_on():
        with suppress(TemplateError):
            ending, lead = _prompt_ending(template, on), _around_answer(template, on)[0]
            style = _style_written(template, on, ending) or _style_named(template, ending, lead)
            if style is None:
                continue
            if not _is_shut(ending, style):
                return on, style
            shut = style
    return None, shut or THINK_TAGS


def _style_written(template: ChatTemplate, on: Variables, ending: str) -> ReasoningStyle | None:
    """Reads the markers from a rendered reply, if the template keeps its reasoning."""
    try:
        reply = template.render_reasoned(_QUESTION, _REASONING, _ANSWER, on).rpartition(_QUESTION)[2]
    except TemplateError:
        return None
    before, _, rest = reply.partition(_REASONING)
    between, answered, _ = rest.partition(_ANSWER)
    if not answered or not (closer := _PIECE.search(between)):
        return None
    opener = _rest_of(before, ending) or ""
    if not opener.strip():
        opener = _opener_ending(before if closer[0] in ending else ending, template)
    return ReasoningStyle(opener, between[: closer.end()], between[closer.end() :]) if opener else None


def _opener_ending(opened: str, template: ChatTemplate) -> str:
    """Returns the shortest ending of the text that differs from the lead to an answer."""
    lead = _around_answer(template, THINKING_ON)[0].rstrip()
    endings = (opened[piece.start() :] for piece in reversed(list(_PIECE.finditer(opened))))
    return next((ending for ending in endings if not lead.endswith(ending.rstrip())), "")


def _style_named(template: ChatTemplate, ending: str, lead: str) -> ReasoningStyle | None:
    """Reads the markers from the source of a template that drops reasoning from replies."""
    tag = re.search(r"<([\w:|]+)>\s*$", ending)
    if tag and tag[0].strip() not in lead and f"</{tag[1]}>" in template.source:
        style = tags_named(tag[1])
    elif (named := style_named_in(template.source)) is not None:
        style = named
    else:
        return None
    if style.closer in lead:
        return replace(style, before_answer=lead.rpartition(style.closer)[2])
    header = _rest_of(lead, ending) or ""
    return replace(style, before_answer=header) if header.strip() else style


def _prompt_ending(template: ChatTemplate, variables: Variables) -> str:
    prompt = template.render([Message("user", _QUESTION)], variables)
    return prompt.rpartition(_QUESTION)[2][-_LONGEST_HEADER:]


def _around_answer(template: ChatTemplate, variables: Variables) -> tuple[str, str]:
    """Returns the text between a question and its answer, and between that and the next question.

    It uses an earlier reply, because some templates give the last one an empty block of reasoning even if the model
    never reasons.
    """
    talk = [Message("user", _QUESTION), Message("assistant", _ANSWER), Message("user", _NEXT_QUESTION)]
    lead, _, after = template.render(talk, variables).rpartition(_QUESTION)[2].partition(_ANSWER)
    return lead, after.partition(_NEXT_QUESTION)[0]


def _rest_of(written: str, ending: str) -> str | None:
    """Returns the rest of `written` after the prompt's `ending`, or None if it does not contain that."""
    if not (bare := ending.rstrip()):
        return written.removeprefix(ending)
    for piece in _PIECE.finditer(bare):
        _, found, rest = written.partition(bare[piece.start() :])
        if found:
            space = ending[len(bare) :]
            return rest[len(space) :] if rest.startswith(space) else rest.lstrip()
    return None


def _is_open(prompt: str, style: ReasoningStyle) -> bool:
    return prompt.rstrip().endswith(style.opener.strip())


def _is_shut(ending: str, style: ReasoningStyle) -> bool:
    return style.closer.strip() in ending.partition(style.opener.strip())[2]
