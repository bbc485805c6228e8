"""Latency and pace, from the timed calls."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from appliance.core.calls import Reply
from appliance.core.models import Model
from appliance.core.observations import Observations
from appliance.core.settings import Settings
from appliance.evals.speed.method import DEEP_PHASE, PHASE
from appliance.stats.summaries import percentile, total

LENGTH_TOLERANCE = 0.05  # servers count the last tokens of a reply differently

_TIER_TOKENS = 500
_TIERS = ((5, "fast"), (15, "medium"), (60, "slow"), (float("inf"), "very slow"))  # seconds for that many tokens


@dataclass(frozen=True)
class SpeedRow:
    """Figures without a percentile in their name are medians."""

    model: str
    depth: int  # tokens in the context before the task
    n: int
    p50_s: float | None
    p95_s: float | None
    ttft_p50_s: float | None
    tokens_per_s: float | None
    prompt_tokens_per_s: float | None
    prompt_tokens: float | None
    output_tokens: float | None
    load_s: float | None
    tier: str | None
    joules_per_token: float | None
    latencies_s: list[float]
    marks: list[str]
    other_length: bool = False  # its replies are not as long as the others', so its latency compares with nothing


def speed_rows(observed: Observations, settings: Settings) -> tuple[list[SpeedRow], list[SpeedRow]]:
    """With an empty context, and with a filled one."""
    speed, models = settings.speed, settings.contestants if settings.speed.runs else []
    deep = [_row(observed, model, DEEP_PHASE, speed.depth) for model in models if speed.depth]
    rows = [_row(observed, model, PHASE, 0) for model in models]
    return _lengths_compared(rows, speed.max_tokens), _lengths_compared(deep, speed.max_tokens)


def _lengths_compared(rows: list[SpeedRow], asked: int) -> list[SpeedRow]:
    """A model that stops early has the lower latency without being faster, and one that thinks unasked the higher."""
    lengths = [row.output_tokens for row in rows if row.output_tokens]
    usual = min(lengths, key=lambda length: abs(length - asked), default=asked)
    return [replace(row, other_length=abs((row.output_tokens or usual) / usual - 1) > LENGTH_TOLERANCE) for row in rows]


def fastest_first(rows: list[SpeedRow]) -> list[SpeedRow]:
    def pace(row: SpeedRow) -> float:
        """A server that does not stream shows only the pace of the whole call."""
        return row.tokens_per_s or (row.output_tokens or 0) / (row.p50_s or math.inf)

    return sorted(rows, key=lambda row: (-pace(row), row.p50_s or math.inf))


def _row(observed: Observations, model: Model, phase: str, depth: int) -> SpeedRow:
    setups: dict[int | None, str] = {load.id: load.facts.setup for load in observed.loads if load.model == model.name}
    timed = [call for call in observed.calls_to(model, phase) if not call.reply.failure]
    # Timings from another engine build or placement are not pooled.
    replies = [call.reply for call in timed if setups.get(call.load_id) == setups.get(timed[-1].load_id)]
    counted = [reply for reply in replies if reply.output_tokens and not reply.estimated]

    def median(of: Callable[[Reply], float | None]) -> float | None:
        return percentile(map(of, counted), 50)

    latencies = [reply.latency_s for reply in replies if reply.latency_s is not None]
    energy_j, tier_s = total(reply.details.energy_j for reply in counted), median(_seconds_for_tier)
    return SpeedRow(
        model=model.name,
        depth=depth,
        n=len(replies),
        p50_s=percentile(latencies, 50),
        p95_s=percentile(latencies, 95),
        ttft_p50_s=percentile((reply.first_token_s for reply in replies), 50),
        tokens_per_s=median(_tokens_per_s),
        prompt_tokens_per_s=median(_prompt_tokens_per_s),
        prompt_tokens=median(lambda reply: reply.prompt_tokens),
        output_tokens=median(lambda reply: reply.output_tokens),
        load_s=percentile((facts.load_s for facts in observed.loads_of(model)), 50),
        tier=None if tier_s is None else next(tier for most_s, tier in _TIERS if tier_s < most_s),
        joules_per_token=energy_j / sum(reply.output_tokens or 0 for reply in counted) if energy_j else None,
        latencies_s=latencies,
        marks=sorted({mark for reply in replies for mark in _marks(reply)}),
    )


def _marks(reply: Reply) -> Iterator[str]:
    yield from reply.details.marks
    if (reply.cached_tokens or 0) > (reply.prompt_tokens or 0) / 2:
        yield "the server reused a cached prompt"


def _tokens_per_s(reply: Reply) -> float | None:
    """The pace of writing, from the first token to the last."""
    if reply.latency_s is None or reply.first_token_s is None or reply.latency_s <= reply.first_token_s:
        return None
    if reply.details.hidden_reasoning:  # it was writing before its first token showed
        return (reply.output_tokens or 0) / reply.latency_s or None
    return ((reply.output_tokens or 0) - 1) / (reply.latency_s - reply.first_token_s) or None


def _prompt_tokens_per_s(reply: Reply) -> float | None:
    evaluated = (reply.prompt_tokens or 0) - (reply.cached_tokens or 0)
    return (
        evaluated / reply.first_token_s
        if evaluated > 0 and reply.first_token_s and not reply.details.hidden_reasoning
        else None
    )


def _seconds_for_tier(reply: Reply) -> float | None:
    """A model that stops early is no faster for it."""
    if (pace := _tokens_per_s(reply)) and not reply.details.hidden_reasoning:
        return (reply.first_token_s or 0) + _TIER_TOKENS / pace
    return reply.latency_s and reply.latency_s * _TIER_TOKENS / (reply.output_tokens or 1)
