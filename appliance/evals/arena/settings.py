"""The [arena] table of a battle file, files of scenarios, and an arena's settings."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from appliance.config.battle_file import RunInput, chosen
from appliance.config.resolution import Config, untimed
from appliance.core.documents import MAX_QUESTIONS, Name, OneOrMany, Text, TomlTable, path_from, read_table
from appliance.core.settings import CHARACTERS_PER_TOKEN, PROMPT_TOKENS
from appliance.evals.common.councils import Contest, ContestFile

MAX_TURNS = 50
LARGEST_PANEL = 5
_SHIPPED = Path(__file__).with_name("scenarios.toml")


@dataclass(frozen=True)
class Scenario:
    name: str
    briefing: str  # what the agent knows, and the judges too
    turns: tuple[str, ...]  # the customer's messages


class _Entry(TomlTable):
    name: Name
    briefing: Text
    turns: Annotated[list[Text], OneOrMany, Field(min_length=1, max_length=MAX_TURNS)]


class _File(TomlTable):
    scenarios: Annotated[list[_Entry], Field(min_length=1, max_length=MAX_QUESTIONS)]

    @field_validator("scenarios")
    @classmethod
    def _have_names_of_their_own(cls, entries: list[_Entry]) -> list[_Entry]:
        [(name, count)] = Counter(entry.name.casefold() for entry in entries).most_common(1)
        if count > 1:
            raise ValueError(f"two scenarios are called {name}. Rename one.")
        return entries


def read_scenarios(path: Path) -> tuple[Scenario, ...]:
    return tuple(Scenario(each.name, each.briefing, tuple(each.turns)) for each in read_table(_File, path).scenarios)


@dataclass(frozen=True, kw_only=True)
class Arena(Contest):
    scenarios: tuple[Scenario, ...]
    live_judge: str | None = None
    panel: tuple[str, ...] = ()  # empty: chosen from the models that may judge
    blind_spots: bool = True
    usd_per_kwh: float = 0.30
    same_family_jury: bool = False

    @property
    def longest_call_tokens(self) -> int:
        """The panel reads every conversation at once."""
        replies = sum((each.chair or each.members[0]).generation.max_tokens for each in self.entrants)
        return PROMPT_TOKENS + max(
            len(each.turns) * replies + (len(each.briefing) + sum(map(len, each.turns))) // CHARACTERS_PER_TOKEN
            for each in self.scenarios
        )


class ArenaTable(TomlTable):
    scenarios: Annotated[list[Name], Field(min_length=1)] | Text | None = None
    live_judge: Name | None = None
    panel: Annotated[list[Name], OneOrMany, Field(max_length=LARGEST_PANEL)] = Field(default_factory=list)
    blind_spots: bool = True
    usd_per_kwh: Annotated[float, Field(ge=0)] = Arena.usd_per_kwh

    @field_validator("scenarios", mode="before")
    @classmethod
    def _are_names_or_a_path(cls, value: object) -> object:
        if not (value and isinstance(value, str | list) and all(isinstance(each, str) and each for each in value)):
            raise ValueError("give the path of a scenario file, or a list of the names of shipped scenarios.")
        return value


class ArenaFile(ContestFile):
    arena: ArenaTable = ArenaTable()


def configure(source: RunInput) -> Config:
    file, path = source.read(ArenaFile).with_short_replies(), source.path
    table, councils, inputs = file.arena, file.councils_in(path), []
    shipped, wanted = {scenario.name: scenario for scenario in read_scenarios(_SHIPPED)}, table.scenarios
    if isinstance(wanted, str) and wanted.casefold() not in shipped:
        inputs.append(path_from(path.parent, wanted))
        scenarios = read_scenarios(inputs[0])
    else:
        scenarios = chosen(
            shipped, [wanted] if isinstance(wanted, str) else wanted or shipped, f"{path}: `arena.scenarios`"
        )
    own: dict[str, Any] = {
        **table.model_dump(include={"blind_spots", "usd_per_kwh"}),
        "councils": councils,
        "live_judge": table.live_judge and file.names([table.live_judge], f"{path}: `arena.live_judge`")[0],
        "panel": file.names(table.panel, f"{path}: `arena.panel`"),
        "same_family_jury": file.same_family_jury,
    }
    seated = {name for council in councils for name in (*council.members, council.chair)}
    file = untimed(file, [model for model in file.models if model.role != "councilonly" or model.label in seated])
    return Config(
        file, path, lambda common: Arena(**vars(common), **own, scenarios=scenarios), judged=True, inputs=inputs
    )
