"""Fidelity: how far a file's next-token distributions stray from a more precise file's, on the same tokens."""

import hashlib
import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt, Scoring
from appliance.core.models import Generation, Model, Weights
from appliance.core.settings import FidelityRun, Settings

REVISION = 1
REFERENCE_PHASE, PHASE = "reference", "fidelity"

_ANSWER = Generation(max_tokens=256)
_TEXT_CHARACTERS = 2000
_PROMPTS = (
    "Explain why the sky is blue and sunsets are red.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "A train covers 240 km in 3 hours, then 150 km in 2. What is its average speed? Show your steps.",
    "Summarise the causes of the French Revolution.",
    "Write a polite email that declines a meeting and proposes another time.",
    "What is the difference between TCP and UDP?",
    "Give a recipe for lentil soup.",
    "Tell a short story about a lighthouse keeper.",
    "How does a vaccine train the immune system?",
    "Write an SQL query that finds each customer's latest order, and explain it.",
    "Compare renting a home with buying one.",
    "Prove that the square root of two is irrational.",
    "Erkläre den Unterschied zwischen „das“ und „dass“.",
    "Décris en quelques phrases le cycle de l'eau.",
    "¿Qué hay que ver en un viaje de tres días a Madrid?",
    "请简要介绍一下中国的四大发明。",
)


@dataclass(frozen=True)
class Passage:
    """A text to score: a reply to the messages, or without them plain text."""

    messages: tuple[Message, ...]
    text: str


async def measure_fidelity(run: FidelityRun) -> None:
    """The figures stay in the record, where the report finds them."""
    reference = run.reference
    assert reference is not None
    if run.text is None:
        asked = [(Message("user", prompt),) for prompt in _PROMPTS]
        replies = await together(
            ask(f"answer/{number}", reference, Prompt(messages, _ANSWER, reusable=True))
            for number, messages in enumerate(asked)
        )
        passages = [Passage(messages, reply.text) for messages, reply in zip(asked, replies, strict=True)]
    else:
        pieces = textwrap.wrap(run.text, _TEXT_CHARACTERS, expand_tabs=False, replace_whitespace=False)
        passages = [Passage((), piece) for piece in pieces]
    await compare_files(run, await store_reference(run, passages))


async def store_reference(settings: Settings, passages: Sequence[Passage]) -> dict[int, str]:
    """Returns the name of each passage's stored distribution."""
    if (reference := settings.reference) is None:
        return {}
    names = {number: _name(reference, passage) for number, passage in enumerate(passages) if passage.text}
    replies = await together(
        ask(
            f"{REFERENCE_PHASE}/{number}",
            reference,
            Prompt(passages[number].messages, Generation(0), Scoring(name, passages[number].text), reusable=True),
        )
        for number, name in names.items()
    )
    return {number: name for (number, name), reply in zip(names.items(), replies, strict=True) if not reply.failure}


async def compare_files(settings: Settings, distributions: dict[int, str]) -> None:
    await together(
        ask(f"{PHASE}/{number}/{model.name}", model, Prompt((), Generation(0), Scoring(name)))
        for model in settings.compared
        for number, name in distributions.items()
    )


def _name(reference: Model, passage: Passage) -> str:
    assert isinstance(reference.source, Weights)
    content = json.dumps([[file.sha256 for file in reference.source.files], passage], default=vars)
    return hashlib.sha256(content.encode()).hexdigest()
