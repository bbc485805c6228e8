"""What a method asks, and what comes back."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from appliance.core.models import Generation, Model

Schema = dict[str, Any]


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(frozen=True)
class Image:
    path: str
    sha256: str


@dataclass(frozen=True)
class ImageMessage(Message):
    """For endpoints only."""

    image: Image


@dataclass(frozen=True)
class Choice:
    """Write nothing: start the reply with `lead`, and report how likely each option is to come next."""

    lead: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Scoring:
    """Write nothing. With a `text`, store the distributions over it; without one, compare with those stored."""

    distribution: str  # its name in the store
    text: str | None = None


@dataclass(frozen=True)
class Prompt:
    messages: tuple[Message, ...]
    generation: Generation
    form: Choice | Scoring | Schema | None = None  # None: free text
    timed: bool = False  # runs alone, after a warm-up, with every prompt token evaluated
    reusable: bool = False  # another run may take this file's reply instead of loading it

    def with_system(self) -> Self:
        """With the user's system prompt at the start of the one system message, since many templates take no second."""
        if not (system := self.generation.system):
            return self
        own = [message.text for message in self.messages if message.role == "system"]
        others = (message for message in self.messages if message.role != "system")
        return replace(self, messages=(Message("system", "\n\n".join([system, *own])), *others))


# These are kinds of prompt and not fields, because a new field would change the requests in earlier records.
class Probe(Prompt):
    """Asked once, with no retry. Whatever comes of it is the result, an outage too."""


class Conversation(Prompt):
    """A later call goes on from this one, so the local engine keeps what it has evaluated."""


@dataclass(frozen=True)
class Recurring(Prompt):
    """Later calls begin as this one does, so the local engine keeps that much."""

    stem: int = 0  # characters of the last message


def exchange(instructions: str, text: str) -> tuple[Message, ...]:
    return Message("system", instructions), Message("user", text)


@dataclass(frozen=True)
class Call:
    key: str  # unique within a run, and the same in every replay: "duel/q07/r3/p2"
    model: Model
    prompt: Prompt
    seed: int

    @property
    def phase(self) -> str:
        return phase_of(self.key)


# Calls that the engine makes for itself, and replies that it set aside. They cost money, and count for nothing else.
CHECK, WARM_UP, RETRY = OWN_PHASES = ("check", "warm-up", "retry")


def phase_of(key: str) -> str:
    return key.partition("/")[0]


@dataclass(frozen=True)
class Reply:
    text: str = ""  # the final answer, without reasoning
    probabilities: tuple[float, ...] | None = None  # of a reading's options; they sum to 1
    failure: str | None = None  # a final technical failure; at most the token counts then hold a value
    cut_off: bool = False
    reasoning: str = ""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None  # prompt tokens that were shared, not evaluated again
    output_tokens: int | None = None  # thinking included
    latency_s: float | None = None  # under batching, unless the call was timed
    first_token_s: float | None = None
    estimated: bool = False  # the server did not count the tokens, so the counts are upper bounds
    details: dict[str, Any] = field(default_factory=dict)  # the backend's own account of the call
