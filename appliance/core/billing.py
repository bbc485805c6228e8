"""The cost of a call to an endpoint, for the budget and every report."""

from appliance.core.calls import Reply
from appliance.core.models import Price

_CACHE_WRITE_SURCHARGE = 0.25  # of the input price, at OpenAI and Anthropic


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
