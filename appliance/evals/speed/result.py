"""Latency and pace, from the timed calls."""

import math
from collections.abc import Callable

from appliance.core.calls import Reply, phase_of
from appliance.core.models import Model
from appliance.core.settings import Settings
from appliance.evals.common.measurements import Measurements, Row
from appliance.evals.speed.method import DEEP_PHASE, PHASE
from appliance.stats.summaries import percentile, total

OTHER_LENGTH = "Latency is left out where the replies had another length. Compare the tokens a second."
LENGTH_TOLERANCE = 0.05  # servers count the last tokens of a reply differently

_TIER_TOKENS = 500
_TIERS = ((5, "fast"), (15, "medium"), (60, "slow"), (float("inf"), "very slow"))  # seconds for that many tokens


def speed_rows(measured: Measurements, settings: Settings) -> tuple[list[Row], list[Row]]:
    """With an empty context, and with a filled one."""
    models = settings.contestants if settings.speed.runs else []
    deep = [{**_row(measured, m, DEEP_PHASE), "depth": settings.speed.depth} for m in models if settings.speed.depth]
    rows, asked = [_row(measured, model, PHASE) for model in models], settings.speed.max_tokens
    return _compared(rows, asked), _compared(deep, asked)


def _compared(rows: list[Row], asked: int) -> list[Row]:
    """A model that stops early has the lower latency without being faster, and one that thinks unasked the higher."""
    lengths = [row["output_tokens"] for row in rows if row["output_tokens"]]
    yardstick = min(lengths, key=lambda length: abs(length - asked), default=asked)
    return [
        {**row, "other_length": abs((row["output_tokens"] or yardstick) / yardstick - 1) > LENGTH_TOLERANCE}
        for row in rows
    ]


def by_pace(rows: list[Row]) -> list[Row]:
    """Fastest first. A server that does not stream shows only the pace of the whole call."""
    return sorted(rows, key=lambda row: (-(row["tokens_per_s"] or _overall_pace(row)), row["p50_s"] or math.inf))


def _overall_pace(row: Row) -> float:
    return float(row["output_tokens"] / row["p50_s"]) if row["output_tokens"] and row["p50_s"] else 0


def _row(measured: Measurements, model: Model, phase: str) -> Row:
    setups: dict[int | None, str] = {load.id: load.facts.setup for load in measured.loads}
    timed = [c for c in measured.calls if c.model == model.name and phase_of(c.key) == phase and not c.reply.failure]
    # Timings from another engine build or placement are not pooled.
    replies = [call.reply for call in timed if setups.get(call.load_id) == setups.get(timed[-1].load_id)]
    counted = [reply for reply in replies if reply.output_tokens and not reply.estimated]

    def median(of: Callable[[Reply], float | None]) -> float | None:
        return percentile(map(of, counted), 50)

    latencies = [reply.latency_s for reply in replies]
    energy_j, tier_s = total(reply.details.energy_j for reply in counted), median(_seconds_for_tier)
    return {
        "model": model.name,
        "n": len(replies),
        "p50_s": percentile(latencies, 50),
        "p95_s": percentile(latencies, 95),
        "ttft_p50_s": percentile((reply.first_token_s for reply in replies), 50),
        "tokens_per_s": median(_tokens_per_s),
        "prompt_tokens_per_s": median(_prompt_tokens_per_s),
        "prompt_tokens": median(lambda reply: reply.prompt_tokens),
        "output_tokens": median(lambda reply: reply.output_tokens),
        "load_s": percentile((facts.get("load_s") for facts in measured.facts_of(model)), 50),
        "tier": None if tier_s is None else next(tier for most_s, tier in _TIERS if tier_s < most_s),
        "joules_per_token": energy_j / sum(reply.output_tokens or 0 for reply in counted) if energy_j else None,
        "latencies_s": latencies,
        "marks": sorted({mark for reply in replies for mark in _marks(reply)}),
    }


def _marks(reply: Reply) -> list[str]:
    cached = (reply.cached_tokens or 0) > (reply.prompt_tokens or 0) / 2
    return [*reply.details.marks, *["the server reused a cached prompt"] * cached]


def _tokens_per_s(reply: Reply) -> float | None:
    """The pace of writing, from the first token to the last."""
    if reply.latency_s is None or reply.first_token_s is None or reply.latency_s <= reply.first_token_s:
        return None
    if _thought_unseen(reply):  # it was writing before its first token showed
        return (reply.output_tokens or 0) / reply.latency_s or None
    return ((reply.output_tokens or 0) - 1) / (reply.latency_s - reply.first_token_s) or None


def _thought_unseen(reply: Reply) -> bool:
    return bool(reply.details.hidden_reasoning)


def _prompt_tokens_per_s(reply: Reply) -> float | None:
    evaluated = (reply.prompt_tokens or 0) - (reply.cached_tokens or 0)
    return (
        evaluated / reply.first_token_s
        if evaluated > 0 and reply.first_token_s and not _thought_unseen(reply)
        else None
    )


def _seconds_for_tier(reply: Reply) -> float | None:
    """A model that stops early is no faster for it."""
    if (pace := _tokens_per_s(reply)) and not _thought_unseen(reply):
        return (reply.first_token_s or 0) + _TIER_TOKENS / pace
    return reply.latency_s and reply.latency_s * _TIER_TOKENS / (reply.output_tokens or 1)
