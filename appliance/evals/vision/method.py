"""Quality control: each model says whether an image shows a defect, and a council goes by its members' vote."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.core.asking import together
from appliance.core.calls import Image, Message, Prompt
from appliance.core.errors import InputError
from appliance.core.models import Model
from appliance.evals.judging.verdicts import Structured, ask_structured, schema_of
from appliance.evals.vision.settings import Vision

TRIAL_IMAGES = 5  # a model that answers none of these takes no images, and is spared the rest


class _Finding(Structured):
    defect: bool


@dataclass(frozen=True)
class Findings:
    """For each model, one for each usable image. None is no answer, which is never a miss."""

    by_model: dict[str, list[bool | None]]


def check_viewers(settings: Vision) -> None:
    if not settings.entrants:
        raise InputError("every model has a role in which it does not answer. Add a vision model.")


async def inspect_images(settings: Vision) -> Findings:
    images = [each.image for each in settings.images if each.image]
    models = list(dict.fromkeys(model for entrant in settings.entrants for model in entrant.members))
    found = await together(_inspect_all(settings, model, images) for model in models)
    return Findings({model.name: own for model, own in zip(models, found, strict=True)})


async def _inspect_all(settings: Vision, model: Model, images: list[Image]) -> list[bool | None]:
    numbered = list(enumerate(images, 1))
    trial = await together(_inspect(settings, model, *each) for each in numbered[:TRIAL_IMAGES])
    if all(finding is None for finding in trial):
        return [None] * len(images)
    return trial + await together(_inspect(settings, model, *each) for each in numbered[TRIAL_IMAGES:])


async def _inspect(settings: Vision, model: Model, number: int, image: Image) -> bool | None:
    """The file's name is never sent: it often gives the label away."""
    rules = f'You do visual quality control. {settings.inspect}\nReply with JSON only: {{"defect": true or false}}'
    messages = (Message("system", rules), Message("user", "Does this image show a defect?", image))
    prompt = Prompt(messages, model.generation, schema_of(_Finding))
    finding = await ask_structured(_Finding, f"image/i{number}/{model.name}", model, prompt)
    return None if finding is None else finding.defect


def vote(findings: Sequence[bool | None]) -> bool | None:
    """Of the members that answered. A tie counts as a defect, since a miss costs more than a second look."""
    cast = [finding for finding in findings if finding is not None]
    return 2 * sum(cast) >= len(cast) if cast else None
