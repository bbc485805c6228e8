"""The markers with which models set their reasoning apart from their answer.

A local model's markers are learnt from its template. These are for endpoints, which show no template, and for
templates that name their markers but never render reasoning.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningStyle:
    """Opener and closer are written with the white space around them, and recognised without it."""

    opener: str
    closer: str  # the model writes this when it has finished reasoning
    before_answer: str = ""  # what must stand between reasoning and answer
    after_answer: str = ""  # closing text that is no part of the answer
    compulsory: bool = False  # the template demands reasoning even with thinking off

    @property
    def closing(self) -> str:
        return self.closer + self.before_answer


def tags_named(name: str) -> ReasoningStyle:
    return ReasoningStyle(f"<{name}>", f"</{name}>", before_answer="\n\n")


THINK_TAGS = tags_named("think")
_THINK_NAME = r"[\w:|]*think[\w:|]*"

# Keyed by the text that identifies the style in a template.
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

_TAG_NAME = f"{_THINK_NAME}|thought"
_CHANNEL_STARTS = ("<|channel|>", "<|start|>assistant")
_FINAL_CHANNEL = re.compile(r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final[^\n]{0,40}?<\|message\|>")
_CLOSER = re.compile(
    "|".join(
        [
            _FINAL_CHANNEL.pattern,
            f"</(?:{_TAG_NAME})>",
            *(re.escape(style.closer) for style in _LISTED.values() if not style.opener.startswith(_CHANNEL_STARTS)),
        ]
    )
)
_MARK_PAIRS = {"*": "*", "_": "_", "|": "|", "[": "]", "“": "”", "„": "“", "«": "»", "\u2018": "\u2019", "「": "」"}
_CODE = re.compile(r"(?P<fence>`{3,}|~{3,})(?:.*?(?P=fence)|(?P<open>.*))|`[^`\n]+`", re.DOTALL)


def style_named_in(template: str) -> ReasoningStyle | None:
    for sign, style in _LISTED.items():
        if sign in template:
            return style
    if "<think>" in template or "</think>" in template:
        return THINK_TAGS
    tag = re.search(f"</({_THINK_NAME})>", template)
    return tags_named(tag[1]) if tag else None


def split_reasoning(text: str, *, expected: bool = False, separated: bool = False) -> tuple[str, str]:
    """Returns the reasoning and the answer in a text that may hold both.

    `expected` says that the text should begin with reasoning, and `separated` that the server sent that apart.
    """
    text = text.strip()
    if final := _FINAL_CHANNEL.match(text) or (text.startswith(_CHANNEL_STARTS) and _FINAL_CHANNEL.search(text)):
        return _around_final_channel(text, final)
    if text.startswith(_CHANNEL_STARTS):
        return text, ""
    if bare := re.fullmatch(r"analysis(\S.*?)assistantfinal(.*)", text, re.DOTALL):  # the server dropped the markers
        return bare[1].strip(), bare[2].strip()
    tag = re.match(f"<({_TAG_NAME})>", text)
    for style in (*_LISTED.values(), *([tags_named(tag[1])] if tag else [])):
        if text.startswith(opener := style.opener.strip()):
            reasoning, _, answer = text.removeprefix(opener).partition(style.closer)
            return reasoning.strip(), _unwrapped(answer, style)
    if separated or not (closer := _lone_closer(text, expected)):
        return "", text
    if _FINAL_CHANNEL.fullmatch(closer[0]):
        return _around_final_channel(text, closer)
    style = next((each for each in _LISTED.values() if each.closer == closer[0]), THINK_TAGS)
    return text[: closer.start()].strip(), _unwrapped(text[closer.end() :], style)


def _lone_closer(text: str, expected: bool) -> re.Match[str] | None:
    """Finds the end of reasoning that the server's template opened, passing over markers that the text only quotes."""
    closers = list(_CLOSER.finditer(text))
    # Reasoning may leave a code block open, and so may an answer that was cut off.
    code = [match.span() for match in _CODE.finditer(text) if not (expected and match["open"])] if closers else []
    for closer in closers:
        before, after = text[: closer.start()], text[closer.end() :]
        in_code = any(start <= closer.start() < end for start, end in code)
        in_sentence = not expected and _is_quoted(before, after)
        has_opener = closer[0].replace("/", "") in before
        if not (in_code or in_sentence or has_opener):
            return closer
    return None


def _is_quoted(before: str, after: str) -> bool:
    """Tells whether a marker stands in a sentence like a word, or between quotes, emphasis marks or tags."""
    if before.endswith((" ", "\t", '"', "'", "(")) and not after[:1].isalnum():
        return True
    return _MARK_PAIRS.get(before[-1:]) == after[:1] or (before.endswith(">") and after.startswith("</"))


def _around_final_channel(text: str, marker: re.Match[str]) -> tuple[str, str]:
    reasoning = text[: marker.start()].rpartition("<|message|>")[2]
    return reasoning.strip(), text[marker.end() :].removesuffix("<|return|>").removesuffix("<|end|>").strip()


def _unwrapped(answer: str, style: ReasoningStyle) -> str:
    return answer.strip().removeprefix(style.before_answer).removesuffix(style.after_answer).strip()
