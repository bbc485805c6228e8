"""Reads the arena's scenarios."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from appliance.core.documents import MAX_QUESTIONS, Name, OneOrMany, Table, Text, read_table

MAX_TURNS = 50


@dataclass(frozen=True)
class Scenario:
    name: str
    briefing: str  # what the agent knows, and the judges too
    turns: tuple[str, ...]  # the customer's messages


class _Entry(Table):
    name: Name
    briefing: Text
    turns: Annotated[list[Text], OneOrMany, Field(min_length=1, max_length=MAX_TURNS)]


class _File(Table):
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
