"""The settings of a run that only measures divergence."""

from dataclasses import dataclass
from pathlib import Path

from appliance.config.battle_file import RunInput
from appliance.config.resolution import Config
from appliance.core.documents import read_text
from appliance.core.errors import InputError
from appliance.core.models import Model, Weights
from appliance.core.settings import PROMPT_TOKENS, Settings


@dataclass(frozen=True, kw_only=True)
class FidelityRun(Settings):
    text: str | None = None  # None: the reference's answers to built-in prompts

    @property
    def compared(self) -> list[Model]:
        """Whatever the user names, a fine-tune too, if it has the same vocabulary."""
        return self.contestants

    @property
    def longest_call_tokens(self) -> int:
        return 4 * PROMPT_TOKENS


def configure(source: RunInput, reference: str, text: str | Path | None = None) -> Config:
    file = source.as_models(fidelity={"reference": str(reference)}, speed={"runs": 0})
    if not (content := read_text(Path(text)).strip() if text else None) and text:
        raise InputError(f"{text} holds no text. Give a few pages of the kind that you work with.")
    return Config(file, None, lambda common: FidelityRun(**vars(common), text=content))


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
