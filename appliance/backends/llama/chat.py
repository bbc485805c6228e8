"""Renders a file's own chat template. The template is untrusted code, so it runs in a sandbox and within limits."""

import json
import resource
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any, NoReturn

import psutil
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from appliance.core.calls import Message

MAX_SECONDS = 5.0
MAX_ADDED_CHARACTERS = 200_000
_MAX_ADDED_MEMORY = 2**29

Variables = Mapping[str, Any]
THINKING_OFF: Variables = {"enable_thinking": False, "thinking": False}
THINKING_ON: Variables = {"enable_thinking": True, "thinking": True}

_OFF: Variables = {**THINKING_OFF, "thinking_mode": "disabled", "thinking_budget": 0, "disable_reasoning": True}
_ON: Variables = {**THINKING_ON, "thinking_mode": "enabled"}
_MADE_UP_EFFORT = "lukewarm"
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_QUESTION = Message("user", "Hello there.")


class TemplateError(Exception):
    pass


class ChatTemplate:
    def __init__(self, source: str, start_text: str, end_text: str, today: date) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_raise, strftime_now=today.strftime, bos_token=start_text, eos_token=end_text
        )
        with _bounded():
            self._template = environment.from_string(source)
        self.source = source
        self._reply_fields: Variables = {}
        if _QUESTION.text not in self._render([_QUESTION], THINKING_OFF):
            raise TemplateError("it drops the user's message")
        self._takes_system = self._keeps([Message("system", "Mind the gap."), _QUESTION])
        talk = [_QUESTION, Message("assistant", "Good day."), Message("user", "How are you?")]
        if not self._keeps(talk):
            # Some templates require a reasoning field in every reply, even an empty one.
            self._reply_fields = dict.fromkeys(_REASONING_FIELDS, "")
            if talk[1].text not in self._render(talk, THINKING_OFF):
                raise TemplateError("it drops the model's earlier replies")

    def render(self, messages: Sequence[Message], variables: Variables) -> str:
        """Renders the messages and the generation prompt."""
        if messages[0].role == "system" and not self._takes_system:
            system, first, *rest = messages
            messages = [Message("user", f"{system.text}\n\n{first.text}"), *rest]
        return self._render(messages, variables)

    def render_reasoned(self, question: str, reasoning: str, answer: str, variables: Variables) -> str:
        """Renders a finished exchange in which the model reasoned."""
        reply = {"role": "assistant", "content": answer, **dict.fromkeys(_REASONING_FIELDS, reasoning)}
        return self._run([{"role": "user", "content": question}, reply], {**variables, "add_generation_prompt": False})

    def _keeps(self, messages: list[Message]) -> bool:
        try:
            rendered = self._render(messages, THINKING_OFF)
        except TemplateError:
            return False
        return all(message.text in rendered for message in messages)

    def _render(self, messages: Sequence[Message], variables: Variables) -> str:
        entries = [
            {"role": each.role, "content": each.text, **(self._reply_fields if each.role == "assistant" else {})}
            for each in messages
        ]
        return self._run(entries, {**variables, "add_generation_prompt": True})

    def _run(self, messages: list[dict[str, Any]], variables: Variables) -> str:
        spare = MAX_ADDED_CHARACTERS + 2 * sum(len(message["content"]) for message in messages)
        parts = []
        with _bounded():
            for part in self._template.generate(messages=messages, **variables):
                if (spare := spare - len(part)) < 0:
                    raise TemplateError(f"it adds more than {MAX_ADDED_CHARACTERS:,} characters")
                parts.append(part)
        return "".join(parts)


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training; here it only has to render."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which templates do not expect."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


@contextmanager
def _bounded() -> Iterator[None]:
    handler = signal.signal(signal.SIGALRM, lambda *_: _raise(f"it runs for more than {MAX_SECONDS:g} s"))
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if limits[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MAX_ADDED_MEMORY, limits[1]))
    # The alarm repeats because Jinja swallows errors while it folds constants.
    signal.setitimer(signal.ITIMER_REAL, MAX_SECONDS, 0.05)
    try:
        yield
    except MemoryError as error:
        raise TemplateError("it uses too much memory") from error
    except Exception as error:  # a template can raise anything
        raise TemplateError(str(error)) from error
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGALRM, handler)


def ways_to_turn_off(template: ChatTemplate) -> Iterator[Variables]:
    """Yields variables that turn reasoning off, best first. Reasoning is skipped, so they ask the least effort."""
    efforts = [effort for effort in ("none", "no_think", "minimal") if _knows(template, effort)]
    for switches in (_OFF, THINKING_OFF):
        yield from ({**switches, **_effort(effort)} for effort in (*efforts, "low"))
        yield switches


def ways_to_turn_on() -> Iterator[Variables]:
    """Yields variables that turn reasoning on, those that keep the template's own effort first."""
    for switches in (_ON, THINKING_ON):
        yield switches
        yield from ({**switches, **_effort(effort)} for effort in ("medium", "high"))


def _effort(level: str) -> Variables:
    return {"reasoning_effort": level, "reasoning_strength": level}


def _knows(template: ChatTemplate, effort: str) -> bool:
    """Whether it handles this effort. Some copy any word into the prompt, also one that the model never learnt."""
    prompt, made_up = _prompt_at(template, effort), _prompt_at(template, _MADE_UP_EFFORT)
    return prompt is not None and (made_up is None or prompt != made_up.replace(_MADE_UP_EFFORT, effort))


def _prompt_at(template: ChatTemplate, effort: str) -> str | None:
    try:
        return template.render([Message("user", "Hello there.")], {**THINKING_OFF, **_effort(effort)})
    except TemplateError:
        return None
