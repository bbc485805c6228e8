"""Fidelity: how far a file's next-token distributions stray from a more precise file's, on the same tokens."""

import hashlib
import json
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt, Reply, Scoring, recorded_fields
from appliance.core.errors import ApplianceError
from appliance.core.models import Generation, Model
from appliance.core.settings import PROMPT_TOKENS, Settings

REFERENCE_PHASE, PHASE = "reference", "fidelity"
FRAMED = "reply"  # in the key of a text that was scored as the reply to _FRAME, and not as raw text
MOST_PERPLEXITY = 100  # ordinary text gives 5 to 30, also on a model of 135M

_FRAME = (Message("user", "Write a passage of text."),)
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

_ByPassage = dict[
    str, tuple[str, Reply]
]  # by a passage's number: the name of its distribution, and the reference's reply


@dataclass(frozen=True, kw_only=True)
class FidelityRun(Settings):
    text: str | None = None  # None: the reference's answers to built-in prompts

    @property
    def compared(self) -> list[Model]:
        """Whatever the user names, a fine-tune too, if it has the same vocabulary."""
        return self.contestants

    @property
    def longest_call_tokens(self) -> int:
        return 4 * PROMPT_TOKENS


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
        _check_any(replies, f"The reference {reference.name} writes nothing to compare on")
        written = (Passage(messages, reply.text) for messages, reply in zip(asked, replies, strict=True))
        scored = await _score_all(reference, enumerate(written))
    else:
        scored = await _score_text(reference, run.text)
    _check_any([reply for _, reply in scored.values()], f"The reference {reference.name} cannot score any text")
    _check_any(await compare_files(run, _stored(scored)), f"Nothing can be compared with {reference.name}")


async def _score_text(reference: Model, text: str) -> _ByPassage:
    pieces = textwrap.wrap(text, _TEXT_CHARACTERS, expand_tabs=False, replace_whitespace=False)
    first, *others = enumerate(Passage((), piece) for piece in pieces)
    [(_, trial)] = (scored := await _score_all(reference, [first])).values()
    if not trial.scored or trial.scored.nll <= trial.scored.tokens * math.log(MOST_PERPLEXITY):
        return scored | await _score_all(reference, others)
    # A model that knows only chat predicts raw text poorly, and every quant of it then seems far off.
    return await _score_all(reference, enumerate(Passage(_FRAME, piece) for piece in pieces), FRAMED)


def _check_any(replies: Sequence[Reply], problem: str) -> None:
    if not any(not reply.failure and (reply.text or reply.scored) for reply in replies):
        cause = next((reply.failure for reply in replies if reply.failure), "its replies are empty")
        raise ApplianceError(f"{problem}: {cause}. Check the file with `appliance verify`, or take another.")


async def store_reference(settings: Settings, passages: Sequence[Passage]) -> dict[str, str]:
    """Returns the name of each passage's stored distribution."""
    if (reference := settings.reference) is None:
        return {}
    return _stored(await _score_all(reference, enumerate(passages)))


async def _score_all(reference: Model, passages: Iterable[tuple[int, Passage]], label: str = "") -> _ByPassage:
    async def score(number: str, passage: Passage) -> tuple[str, tuple[str, Reply]]:
        form = Scoring(_name(reference, passage), passage.text)
        prompt = Prompt(passage.messages, Generation(0), form, reusable=True)
        return number, (form.distribution, await ask(f"{REFERENCE_PHASE}/{number}", reference, prompt))

    return dict(await together(score(f"{label}{number}", passage) for number, passage in passages if passage.text))


def _stored(scored: _ByPassage) -> dict[str, str]:
    return {number: name for number, (name, reply) in scored.items() if not reply.failure}


async def compare_files(settings: Settings, distributions: dict[str, str]) -> list[Reply]:
    return await together(
        ask(f"{PHASE}/{number}/{model.name}", model, Prompt((), Generation(0), Scoring(name)))
        for model in settings.compared
        for number, name in distributions.items()
    )


def _name(reference: Model, passage: Passage) -> str:
    """Of the file in the store that holds the reference's distributions over the passage."""
    content = json.dumps(
        [[*(file.sha256 for file in reference.files), *filter(None, [reference.variant])], passage],
        default=recorded_fields,
    )
    return hashlib.sha256(content.encode()).hexdigest()
