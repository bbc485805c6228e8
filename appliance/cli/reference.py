"""Chooses and checks the file that the others are measured against."""

from collections.abc import Sequence

from appliance.core.errors import InputError
from appliance.core.models import Model, Weights
from appliance.core.settings import Settings, are_comparable


def most_precise(models: Sequence[Model]) -> str | None:
    """Of the model that has the most files in the field, if any has two."""
    files = [model for model in models if model.competes and isinstance(model.source, Weights)]

    def merit(model: Model) -> tuple[int, float, str]:
        assert isinstance(model.source, Weights)
        return sum(are_comparable(model, other) for other in files), model.source.bits_per_weight or 0, model.name

    best = max(files, key=merit, default=None)
    return best.name if best and merit(best)[0] > 1 else None


def check_vocabularies(settings: Settings) -> None:
    """A file that is not pulled yet has no known vocabulary, and is checked once it is."""
    known = {
        m.name: m.source.vocabulary for m in settings.models if isinstance(m.source, Weights) and m.source.vocabulary
    }
    reference = str(settings.fidelity.reference)
    for name, vocabulary in known.items():
        if vocabulary != known.get(reference, vocabulary):
            raise InputError(
                f"{name} has another vocabulary than {reference}, so their predictions cannot be compared. "
                "Compare files of one model; `appliance inspect --against` shows what differs."
            )


def check_reference(settings: Settings, *, unpulled: bool) -> None:
    if settings.reference and not settings.compared and not unpulled:
        raise InputError(
            f"`fidelity.reference`: no contestant has the base model and vocabulary of {settings.reference.name}. "
            "Name a file of the contestants' model."
        )
