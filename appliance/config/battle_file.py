"""The battle file as users write it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Discriminator, Field, Tag, field_validator

from appliance.config.model_table import GenerationTable, ModelTable
from appliance.core.documents import MAX_MODELS, Name, Text, Tokens, TomlTable, did_you_mean, read_table, validate
from appliance.core.errors import InputError
from appliance.core.models import Generation
from appliance.core.settings import FidelitySettings, Settings, SpeedSettings

T = TypeVar("T")
F = TypeVar("F", bound="RunFile")
Reference = Annotated[
    Annotated[Text, Tag("<name>")] | Annotated[Literal[False], Tag("<none>")],
    Discriminator(lambda value: "<none>" if value is False else "<name>"),
]


class SpeedTable(TomlTable):
    runs: Annotated[int, Field(ge=0, le=1000)] = SpeedSettings.runs
    max_tokens: Tokens = SpeedSettings.max_tokens
    depth: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    location: Name | None = None


class FidelityTable(TomlTable):
    reference: Reference | None = None
    max_kld: Annotated[float, Field(gt=0)] = FidelitySettings.max_kld
    use_context: Annotated[int, Field(ge=256, le=100_000_000)] = FidelitySettings.use_context


class RunFile(TomlTable):
    """The keys that all kinds of run share. One file serves every kind, and each adds its own keys to these."""

    seed: int = Settings.seed
    max_cost_usd: Annotated[float, Field(ge=0)] | None = None
    same_family_jury: bool = False
    generation: GenerationTable = GenerationTable()
    speed: SpeedTable = SpeedTable()
    fidelity: FidelityTable = FidelityTable()
    models: Annotated[list[ModelTable], Field(min_length=1, max_length=MAX_MODELS)]

    @field_validator("models")
    @classmethod
    def _have_names_of_their_own(cls, models: list[ModelTable]) -> list[ModelTable]:
        labels = [model.label.casefold() for model in models]
        if twice := next((model for model in models if labels.count(model.label.casefold()) > 1), None):
            raise ValueError(f"two models are called {twice.label}. Give one of them another `name`.")
        return models

    def generation_of(self, model: ModelTable) -> Generation:
        return Generation(**self.generation.stated() | model.stated())

    def only(self, models: list[ModelTable], **tables: TomlTable) -> Self:
        """The file as one kind of run reads it."""
        return self.model_copy(update={"models": models, **tables})

    def names(self, typed: Iterable[str], where: str) -> tuple[str, ...]:
        """The names of its models, from names in any letter case."""
        return chosen({table.label.casefold(): table.label for table in self.models}, typed, where)


def chosen(known: Mapping[str, T], typed: Iterable[str], where: str) -> tuple[T, ...]:
    names = list(dict.fromkeys(name.casefold() for name in typed))
    if unknown := [name for name in names if name not in known]:
        hint = did_you_mean(unknown[0], known) or f" Known here: {', '.join(known)}."
        raise InputError(f"{where}: there is no {unknown[0]}.{hint}")
    return tuple(known[name] for name in names)


@dataclass(frozen=True)
class RunInput:
    """What the user named: one battle file, or models."""

    names: Sequence[str]
    schema: type[RunFile]  # with the keys of every kind of run

    @property
    def path(self) -> Path:
        if len(self.names) != 1:
            raise InputError("This kind of run takes one battle file. Name its models there, in [[models]] tables.")
        return Path(self.names[0])

    def read(self, kind: type[F]) -> F:
        file = read_table(self.schema, self.path)
        assert isinstance(file, kind)
        return file

    def as_models(self, **tables: object) -> RunFile:
        models = [{"model": name, "role": "answeronly"} for name in dict.fromkeys(self.names)]
        return validate(RunFile, {"models": models, **tables}, "The command line")
