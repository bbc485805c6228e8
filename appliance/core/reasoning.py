"""The markers with which models set their reasoning apart from their answer.

A local model's markers are learnt from its template. These are for an endpoint, which shows no template, and for a
template that names its markers but never writes reasoning into a reply.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningStyle:
    """Opener and closer are written with the white space around them, and recognised without it."""

    opener: str
    closer: str  # the model writes this when it has finished reasoning
    before_answer: str = ""  # what must stand between reasoning and answer
    after_answer: str = ""  # plain text with which the model signs off, which is no part of the answer
    compulsory: bool = False  # the template demands reasoning even with thinking off

    @property
    def closing(self) -> str:
        """All that leads from the last word of reasoning to the first of the answer."""
        return self.closer + self.before_answer


def tags_named(name: str) -> ReasoningStyle:
    return ReasoningStyle(f"<{name}>", f"</{name}>", before_answer="\n\n")


THINK_TAGS = tags_named("think")
_THINK_NAME = r"([\w:|]*think[\w:|]*)"

# Each by the text that gives it away in a template.
_LISTED = {
    "<|channel|>analysis": ReasoningStyle(
        "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant<|channel|>final<|message|>"
    ),
    "<|channel>thought": ReasoningStyle("<|channel>thought\n", "<channel|>"),
    "<response></response>": ReasoningStyle("<think>", "</think>", "<response>", "</response>"),
    "[THINK]": ReasoningStyle("[THINK]", "[/THINK]"),
    "<|START_THINKING|>": ReasoningStyle("<|START_THINKING|>", "<|END_THINKING|>"),
    "<|inner_prefix|>": ReasoningStyle("<|inner_prefix|>", "<|inner_suffix|>"),
    "[BEGIN FINAL RESPONSE]": ReasoningStyle(
        "Here are my reasoning steps:\n", "[BEGIN FINAL RESPONSE]", "\n", "[END FINAL RESPONSE]", compulsory=True
    ),
}


def style_named_in(template: str) -> ReasoningStyle | None:
    for sign, style in _LISTED.items():
        if sign in template:
            return style
    if "<think>" in template or "</think>" in template:
        return THINK_TAGS
    tag = re.search(f"</{_THINK_NAME}>", template)
    return tags_named(tag[1]) if tag else None


def split_reasoning(text: str) -> tuple[str, str]:
    """Reasoning and final answer, from a server that hands over both as one text."""
    text = text.lstrip()
    tag = re.match(f"<{_THINK_NAME}>", text)
    for style in (*_LISTED.values(), *([tags_named(tag[1])] if tag else [])):
        if text.startswith(opener := style.opener.strip()):
            reasoning, _, answer = text.removeprefix(opener).partition(style.closer)
            answer = answer.strip().removeprefix(style.before_answer)
            return reasoning.strip(), answer.removesuffix(style.after_answer).strip()
    # The server's template opened the reasoning, so only the closer shows: alone on its line.
    if THINK_TAGS.opener not in text and (closer := re.search(r"^</think>$", text, re.MULTILINE)):
        return text[: closer.start()].strip(), text[closer.end() :].strip()
    return "", text.strip()
