"""A run as it is carried out and recorded: every model resolved, every default filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from appliance.core.models import Model, Weights

PROMPT_TOKENS = 1024  # allowed for rules, topic and question
CHARACTERS_PER_TOKEN = 3  # a low estimate, so that a context sized by it is large enough


@dataclass(frozen=True)
class SpeedSettings:
    runs: int = 3
    max_tokens: int = 500
    depth: int = 0  # also time calls with about this many tokens in the context
    location: str | None = None

    @property
    def longest_call_tokens(self) -> int:
        return self.depth + self.max_tokens + PROMPT_TOKENS


@dataclass(frozen=True)
class FidelitySettings:
    reference: str | None = None  # a model's name; None where there is nothing to compare
    max_kld: float = 0.02
    use_context: int = 8192


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every kind of run has, and all that a speed run needs."""

    models: tuple[Model, ...]  # sorted by name, so that the order of the file affects nothing
    seed: int = 1
    speed: SpeedSettings = SpeedSettings()
    fidelity: FidelitySettings = FidelitySettings()
    max_cost_usd: float | None = field(default=None, compare=False)  # not compared, so that it can be raised
    notes: tuple[str, ...] = field(default=(), compare=False)  # on which files were taken for quants of one model
    earlier_run: str | None = None  # the folder of the run whose replies this one takes over
    left_out: tuple[str, ...] = ()  # for each model that could not take part, the reason
    records_outages: ClassVar[bool] = False  # a model that cannot be reached fails its calls, and stops nothing

    @property
    def method_version(self) -> str:
        return "1.0"

    @property
    def contestants(self) -> list[Model]:
        return [model for model in self.models if model.competes]

    @property
    def false_labels(self) -> list[str]:
        sources = {model.name: model.source for model in self.models if isinstance(model.source, Weights)}
        return [f"{name}: {source.false_label}" for name, source in sources.items() if source.false_label]

    def is_timed(self, model: Model) -> bool:
        return model.competes and self.speed.runs > 0

    @property
    def reference(self) -> Model | None:
        return next((model for model in self.models if model.name == self.fidelity.reference), None)

    @property
    def compared(self) -> list[Model]:
        """The contestants whose divergence from the reference can be measured."""
        reference = self.reference
        return [m for m in self.contestants if reference and m is not reference and are_comparable(m, reference)]

    @property
    def longest_call_tokens(self) -> int:
        return self.speed.longest_call_tokens


def are_comparable(first: Model, second: Model) -> bool:
    if not (isinstance(first.source, Weights) and isinstance(second.source, Weights)):
        return False
    vocabularies = {first.source.vocabulary, second.source.vocabulary} - {None}  # unknown until a file is pulled
    return first.base == second.base and len(vocabularies) < 2


def files_of_one_model(models: Sequence[Model]) -> list[Model]:
    """Of the model that has the most contestants, if any has two. The most precise comes first."""
    files = sorted(
        (
            (m.source.nominal_bits, m.cache_bits, m.name, m)
            for m in models
            if m.competes and isinstance(m.source, Weights)
        ),
        reverse=True,
    )
    groups = ([other for *_, other in files if are_comparable(model, other)] for *_, model in files)
    return most if len(most := max(groups, key=len, default=[])) > 1 else []
