"""The tables of a battle file that only the other measurements read."""

from typing import Annotated

from pydantic import Field, field_validator

from appliance.core.documents import MAX_MODELS, Name, OneOrMany, Table, Text
from appliance.core.suites import LARGEST_PANEL, Arena


class GradeTable(Table):
    prompts: Text | None = None
    categories: Annotated[list[Name], OneOrMany, Field(min_length=1)] | None = None
    per_category: Annotated[int, Field(ge=1)] | None = None
    judges: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    cross_check: bool = True


class ArenaTable(Table):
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


class VisionTable(Table):
    images: Text | None = None
    labels: Text | None = None
    inspect: Text | None = None


class CouncilTable(Table):
    name: Name
    members: Annotated[list[Name], Field(min_length=2, max_length=MAX_MODELS)]
    chair: Name | None = None
