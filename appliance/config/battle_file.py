"""The battle file as users write it."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator

from appliance.config.model_table import GenerationTable, ModelTable
from appliance.config.suite_tables import ArenaTable, CouncilTable, GradeTable, VisionTable
from appliance.core.documents import MAX_MODELS, MAX_QUESTIONS, Name, Table, Text, Tokens
from appliance.core.models import Generation
from appliance.core.settings import Battle, FidelitySettings, Method, SpeedSettings

Questions = Annotated[
    Annotated[int, Field(ge=1, le=MAX_QUESTIONS), Tag("<count>")]
    | Annotated[list[Text], Field(min_length=1, max_length=MAX_QUESTIONS), Tag("<list>")]
    | Annotated[Text, Tag("<path>")],
    Discriminator(lambda value: {list: "<list>", str: "<path>"}.get(type(value), "<count>")),
]
Reference = Annotated[
    Annotated[Text, Tag("<name>")] | Annotated[Literal[False], Tag("<none>")],
    Discriminator(lambda value: "<none>" if value is False else "<name>"),
]


class SpeedTable(Table):
    runs: Annotated[int, Field(ge=0, le=1000)] = SpeedSettings.runs
    max_tokens: Tokens = SpeedSettings.max_tokens
    depth: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    location: Name | None = None


class FidelityTable(Table):
    reference: Reference | None = None
    max_kld: Annotated[float, Field(gt=0)] = FidelitySettings.max_kld
    use_context: Annotated[int, Field(ge=256, le=100_000_000)] = FidelitySettings.use_context


class RunFile(Table):
    """One file serves every kind of run, and only a battle needs a topic and rivals."""

    topic: Text | None = None
    language: Name | None = None
    method: Method = Battle.method
    questions: Questions = 16
    seed: int = Battle.seed
    extra_rounds: Annotated[int, Field(ge=0, le=MAX_MODELS)] = Battle.extra_rounds
    min_attacks: Annotated[int, Field(ge=1, le=MAX_QUESTIONS)] | None = None
    max_cost_usd: Annotated[float, Field(ge=0)] | None = None
    same_family_jury: bool = Battle.same_family_jury
    generation: GenerationTable = GenerationTable()
    speed: SpeedTable = SpeedTable()
    fidelity: FidelityTable = FidelityTable()
    grade: GradeTable = GradeTable()
    arena: ArenaTable = ArenaTable()
    vision: VisionTable = VisionTable()
    councils: Annotated[list[CouncilTable], Field(max_length=MAX_MODELS)] = Field(default_factory=list)
    models: Annotated[list[ModelTable], Field(min_length=1, max_length=MAX_MODELS)]

    @field_validator("method", mode="before")
    @classmethod
    def _may_lack_quotes(cls, value: object) -> object:
        return {"1": "1.0", "2": "2.0"}.get(str(value), str(value))

    @field_validator("models")
    @classmethod
    def _have_names_of_their_own(cls, models: list[ModelTable]) -> list[ModelTable]:
        labels = [model.label.casefold() for model in models]
        if twice := next((model for model in models if labels.count(model.label.casefold()) > 1), None):
            raise ValueError(f"two models are called {twice.label}. Give one of them another `name`.")
        return models

    def generation_of(self, model: ModelTable) -> Generation:
        return Generation(**self.generation.stated() | model.stated())

    def only(self, models: list[ModelTable], **tables: Table) -> Self:
        """The file as one kind of run reads it."""
        return self.model_copy(update={"models": models, **tables})


class BattleFile(RunFile):
    topic: Text

    @field_validator("models")
    @classmethod
    def _make_a_field(cls, models: list[ModelTable]) -> list[ModelTable]:
        if sum(model.role in ("both", "answeronly") for model in models) < 2:
            raise ValueError("a battle needs at least two contestants. Add a [[models]] table for each.")
        return models
