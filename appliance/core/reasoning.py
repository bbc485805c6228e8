"""The markers with which models set their reasoning apart from their answer."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningStyle:
    opener: str
    closer: str  # the model writes this when it has finished reasoning
    before_answer: str = ""  # what must stand between reasoning and answer
    instead: str = ""  # starts an answer with no reasoning at all, where the template does not
    sign: str = ""  # how to know the style in a template, where the closer is too common


STYLES = (
    ReasoningStyle(
        "<|channel|>analysis<|message|>",
        "<|end|>",
        before_answer="<|start|>assistant<|channel|>final<|message|>",
        instead="<|channel|>final<|message|>",
        sign="<|channel|>analysis",
    ),
    ReasoningStyle("<|channel>thought", "<channel|>"),
    ReasoningStyle("<think>", "</think>", before_answer="\n\n"),
    ReasoningStyle("<seed:think>", "</seed:think>"),
    ReasoningStyle("<mm:think>", "</mm:think>"),
    ReasoningStyle("[THINK]", "[/THINK]"),
    ReasoningStyle("<|START_THINKING|>", "<|END_THINKING|>"),
    ReasoningStyle("<|inner_prefix|>", "<|inner_suffix|>"),
    ReasoningStyle("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
)
THINK_TAGS = STYLES[2]


def style_in(template: str) -> ReasoningStyle | None:
    for style in STYLES:
        if style.sign in template if style.sign else style.opener in template or style.closer in template:
            return style
    own_tag = re.search(r"</([\w:|]*think[\w:|]*)>", template)
    return ReasoningStyle(f"<{own_tag[1]}>", own_tag[0]) if own_tag else None


def split_reasoning(text: str) -> tuple[str, str]:
    """Reasoning and final answer, from a server that hands over both as one text."""
    text = text.lstrip()
    for style in STYLES:
        if text.startswith(style.opener):
            reasoning, _, answer = text.removeprefix(style.opener).partition(style.closer)
            return reasoning.strip(), answer.removeprefix(style.before_answer).strip()
    # The server's template opened the reasoning, so only the closer shows: alone on its line.
    if THINK_TAGS.opener not in text and (closer := re.search(r"^</think>$", text, re.MULTILINE)):
        return text[: closer.start()].strip(), text[closer.end() :].strip()
    return "", text.strip()
