"""Contestants that are one model, or a council of several."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from appliance.config.battle_file import RunFile
from appliance.config.model_table import GenerationTable
from appliance.core.documents import MAX_MODELS, Name, TomlTable
from appliance.core.errors import InputError
from appliance.core.models import Generation, Model
from appliance.core.settings import Settings
from appliance.evals.common.digest import hash_of


class CouncilTable(TomlTable):
    name: Name
    members: Annotated[list[Name], Field(min_length=2, max_length=MAX_MODELS)]
    chair: Name | None = None


class ContestFile(RunFile):
    councils: Annotated[list[CouncilTable], Field(max_length=MAX_MODELS)] = Field(default_factory=list)

    def councils_in(self, path: Path) -> tuple["Council", ...]:
        councils, labels = [], (*(model.label for model in self.models), *(each.name for each in self.councils))
        names = Counter(name.casefold() for name in labels)
        for table in self.councils:
            where = f"{path}: the council {table.name}"
            if names[table.name.casefold()] > 1:
                raise InputError(f"{where} has the name of another contestant. Rename it.")
            if len(members := self.names(table.members, where)) < len(table.members):
                raise InputError(f"{where} names a member twice. To seat a model twice, enter it under two names.")
            [chair] = self.names([table.chair or members[0]], where)
            councils.append(Council(table.name, tuple(sorted(members)), chair))
        return tuple(sorted(councils, key=lambda council: council.name))

    def with_short_replies(self) -> Self:
        """A reply to a customer or about an image needs few tokens, and a panel must hold all replies at once."""
        generation = GenerationTable.model_validate({"max_tokens": 512} | self.generation.stated())
        return self.only(self.models, generation=generation)


@dataclass(frozen=True)
class Council:
    name: str
    members: tuple[str, ...]
    chair: str


@dataclass(frozen=True)
class Contestant:
    """One model, or a council of several."""

    name: str
    members: tuple[Model, ...]
    chair: Model | None = None  # writes a council's answer

    @property
    def models(self) -> tuple[Model, ...]:
        return tuple(dict.fromkeys((*self.members, *filter(None, [self.chair]))))

    @property
    def identity(self) -> str:
        if self.chair is None:
            return self.members[0].identity
        return hash_of(sorted(member.identity for member in self.members), self.chair.identity)

    @property
    def settings(self) -> str:
        """How it generates, in words. The leaderboard keeps one model with other settings apart."""
        each = [_in_words(model.generation) for model in sorted(self.models, key=lambda model: model.identity)]
        return each[0] if len(set(each)) == 1 else " / ".join(each)


def _in_words(generation: Generation) -> str:
    words = [f"{generation.max_tokens} tokens", f"temperature {generation.temperature:g}"]
    if generation.thinking:
        words.append(f"thinking {generation.thinking_budget}")
    words += [f"{key} {hash_of(value)[:6] if key == 'system' else value}" for key, value in generation.extras.items()]
    return ", ".join(words)


@dataclass(frozen=True, kw_only=True)
class Contest(Settings):
    councils: tuple[Council, ...] = ()

    @property
    def entrants(self) -> list[Contestant]:
        by_name = {model.name: model for model in self.models}
        councils = [Contestant(c.name, tuple(by_name[m] for m in c.members), by_name[c.chair]) for c in self.councils]
        singles = [Contestant(model.name, (model,)) for model in self.contestants]
        return sorted([*singles, *councils], key=lambda contestant: contestant.name)
