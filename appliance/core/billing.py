"""What a call to an endpoint costs. The budget and every report count by this."""

from appliance.core.calls import Reply
from appliance.core.models import Price

_CACHE_WRITE_SURCHARGE = 0.25  # of the input price, at OpenAI and Anthropic


def cost_usd(price: Price | None, reply: Reply) -> float | None:
    """An unknown price stays unknown. Cached tokens count at the full price, since each model has its own discount."""
    if price is None:
        return None
    if reply.details.reused:
        return 0.0
    if reply.details.billed_usd is not None:
        return reply.details.billed_usd
    prompt_tokens = reply.prompt_tokens or 0
    written = prompt_tokens if reply.estimated else reply.details.cache_write_tokens
    return price.of(prompt_tokens, reply.output_tokens or 0) + _CACHE_WRITE_SURCHARGE * price.of(written, 0)
