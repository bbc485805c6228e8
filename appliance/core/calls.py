"""What a method asks, what comes back, and what that costs."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, Self

from appliance.core.models import Generation, Model, Price

Schema = dict[str, Any]
_CACHE_WRITE_SURCHARGE = 0.25  # of the input price, at OpenAI and Anthropic


@dataclass(frozen=True)
class Image:
    path: str
    sha256: str


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    image: Image | None = None  # for endpoints only


@dataclass(frozen=True)
class Choice:
    """Asks for the probability of each option coming next, in a reply that is prefilled with `lead`."""

    lead: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Scoring:
    """Asks to store the next-token distributions over `text`, or without one to compare with those stored."""

    distribution: str  # its name in the store
    text: str | None = None


@dataclass(frozen=True)
class Prompt:
    messages: tuple[Message, ...]
    generation: Generation
    form: Choice | Scoring | Schema | None = None  # None: free text
    timed: bool = False  # runs alone, after a warm-up, with every prompt token evaluated
    # The strings that the first property of a JSON reply can be. An endpoint is asked for their probabilities too.
    weigh: tuple[str, ...] = ()
    # The rest changes no reply, so it is no part of the request that is recorded and compared.
    reusable: bool = field(default=False, compare=False)  # the store keeps the reply for other runs
    once: bool = field(default=False, compare=False)  # never retried: whatever comes is the result, an outage too
    # Hints for the prefix cache: a later call goes on from the reply, or begins its last message with this text.
    continued: bool = field(default=False, compare=False)
    shared_prefix: str = field(default="", compare=False)

    def with_system(self) -> Self:
        """Puts the user's system prompt at the start of the system message, since many templates take only one."""
        if not (system := self.generation.system):
            return self
        own = [message.text for message in self.messages if message.role == "system"]
        others = (message for message in self.messages if message.role != "system")
        return replace(self, messages=(Message("system", "\n\n".join([system, *own])), *others))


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


# The scheduler's own calls, rejected tries, and replies to requests that the method no longer makes.
# They cost money, and count for nothing else.
CHECK, WARM_UP, RETRY, REPLACED = "check", "warm-up", "retry", "replaced"
INHERITED = "inherited"  # from the run of `--from`, which paid for it
OWN_PHASES = (CHECK, WARM_UP, RETRY, REPLACED, INHERITED)


def phase_of(key: str) -> str:
    return key.partition("/")[0]


@dataclass(frozen=True)
class Scored:
    """The reply to a Scoring. The last two come only from a comparison with the reference."""

    tokens: int
    nll: float  # the negative log-likelihood of the text, summed over its tokens
    same_top: int = 0  # positions at which the likeliest token is the reference's
    divergences: tuple[float, ...] = ()  # KL divergence at each position


@dataclass(frozen=True)
class Details:
    """What the backend reports about a call."""

    # Of an endpoint:
    served_by: str | None = None  # the model id in its reply
    digest: str | None = None  # of the model's file, where the server tells it
    host: str | None = None  # where a router sent the call
    status: int | None = None  # HTTP, of a call that is made once
    sent: Mapping[str, object] | None = None  # the request's settings, in the provider's words
    not_sent: tuple[str, ...] = ()  # samplers that the provider does not take
    refused: bool = False
    hidden_reasoning: bool = False
    cache_write_tokens: int = 0
    billed_usd: float | None = None  # where the provider states it
    # Of a local model:
    option_mass: float | None = None  # the probability that a Choice's options had together, before scaling
    energy_j: float | None = None  # of a timed call
    marks: tuple[str, ...] = ()  # what may have spoiled a timing
    reused: bool = False  # copied from an equal request in the record, so it cost nothing


@dataclass(frozen=True)
class Reply:
    text: str = ""  # the final answer, without reasoning
    probabilities: tuple[float, ...] | None = None  # of a Choice's options, or of those in `weigh`; they sum to 1
    failure: str | None = None  # a final technical failure; at most the token counts then hold a value
    cut_off: bool = False
    reasoning: str = ""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None  # prompt tokens that were shared, not evaluated again
    output_tokens: int | None = None  # thinking included
    latency_s: float | None = None  # under batching, unless the call was timed
    first_token_s: float | None = None
    estimated: bool = False  # the server did not count the tokens, so the counts are upper bounds
    scored: Scored | None = None
    details: Details = Details()


def recorded_fields(value: Any) -> dict[str, object]:
    """Returns a dataclass's fields to store or hash, without defaults, so a new field changes no earlier request."""
    return {name: each for name, default in _defaults(value.__class__) if (each := getattr(value, name)) != default}


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    # These defaults are choices and not neutral values, and a later release may choose others.
    always = ("max_tokens", "temperature", "thinking", "thinking_budget") if issubclass(kind, Generation) else ()
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(kind)
        if each.compare
    }
    return list((defaults | dict.fromkeys(always, MISSING)).items())


def cost_usd(price: Price | None, reply: Reply) -> float | None:
    """Returns None for an unknown price. Cached tokens count in full, since each model has its own discount."""
    if price is None:
        return None
    if reply.details.reused:
        return 0.0
    if reply.details.billed_usd is not None:
        return reply.details.billed_usd
    prompt_tokens = reply.prompt_tokens or 0
    written = prompt_tokens if reply.estimated else reply.details.cache_write_tokens
    return price.of(prompt_tokens, reply.output_tokens or 0) + _CACHE_WRITE_SURCHARGE * price.of(written, 0)
