"""A run that only measures divergence."""

from pathlib import Path

from appliance.config.battle_file import RunInput
from appliance.config.resolution import Config
from appliance.core.documents import path_from, read_text
from appliance.core.errors import InputError
from appliance.core.models import Weights
from appliance.core.settings import Settings
from appliance.evals.common.result import common_result
from appliance.evals.common.view import overview, run_view
from appliance.evals.fidelity.method import FidelityRun, measure_fidelity
from appliance.evals.kind import Eval


def configure(source: RunInput, reference: str, text: str | Path | None = None) -> Config:
    file = source.as_models(fidelity={"reference": str(reference)}, speed={"runs": 0})
    if not (content := read_text(path_from(Path(), str(text))).strip() if text else None) and text:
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


EVAL = Eval(
    configure=configure,
    settings=FidelityRun,
    check=check_vocabularies,
    method=measure_fidelity,
    outcome=type(None),
    result=lambda run, _: common_result(run),
    view=lambda result: run_view(result, [overview(result, {row.model: () for row in result.fidelity})]),
)
