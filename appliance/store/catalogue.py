"""Turns an alias or OWNER/REPO into a repository and its families."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from appliance.core.battle_file import OneOrMany
from appliance.core.documents import Table, did_you_mean, read_toml, validate
from appliance.core.errors import InputError
from appliance.store.lock import REPOSITORY_PATTERN

_SHIPPED = Path(__file__).with_name("catalogue.toml")


class Source(Table):
    repository: Annotated[str, Field(pattern=f"^{REPOSITORY_PATTERN}$")]
    family: Annotated[list[str], OneOrMany] = Field(default_factory=list)
    converter: Literal["smollm2"] | None = None


def catalogue() -> dict[str, Source]:
    return {alias: validate(Source, table, _SHIPPED) for alias, table in read_toml(_SHIPPED).items()}


def source_of(name: str) -> Source:
    known = catalogue()
    for alias, source in known.items():
        if name.casefold() in (alias, source.repository.casefold()):
            return source
    if re.fullmatch(REPOSITORY_PATTERN, name):
        return Source(repository=name)
    raise InputError(
        f"{name} is neither in the catalogue nor OWNER/REPO.{did_you_mean(name, known)} "
        f"The catalogue has: {', '.join(known)}."
    )
