"""Checks the file that the others are measured against."""

from appliance.core.errors import InputError
from appliance.core.models import Weights
from appliance.core.settings import Settings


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
            f"`fidelity.reference`: no contestant has the weights and vocabulary of {settings.reference.name}. "
            + " ".join(["Name a file of the contestants' model.", *settings.notes])
        )
