"""Availability: one minimal call to each model, never repeated."""

from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt, Reply
from appliance.core.models import Generation, Model
from appliance.core.settings import Settings

PHASE, WORD = "ping", "pong"

_PROMPT = Prompt((Message("user", f"Reply with this one word: {WORD}"),), Generation(max_tokens=32), once=True)


async def ping_models(settings: Settings) -> None:
    """The replies stay in the record, where the report finds them."""
    await together(ping(model) for model in settings.models)


async def ping(model: Model) -> Reply:
    return await ask(f"{PHASE}/{model.name}", model, _PROMPT)
