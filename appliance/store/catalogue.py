"""Turns an alias or OWNER/REPO into a repository and its families."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from appliance.core.documents import OneOrMany, TomlTable, did_you_mean, read_toml, validate
from appliance.core.errors import InputError
from appliance.core.families import stated_family
from appliance.store.home import home
from appliance.store.lock import REPOSITORY_PATTERN

_SHIPPED = Path(__file__).with_name("catalogue.toml")


class Source(TomlTable):
    repository: Annotated[str, Field(pattern=f"^{REPOSITORY_PATTERN}$")]
    family: Annotated[list[str], OneOrMany] = Field(default_factory=list)
    converter: Literal["smollm2"] | None = None
    # For `appliance init`.
    billions: Annotated[float, Field(gt=0)] | None = None  # of parameters
    active_billions: Annotated[float, Field(gt=0)] | None = None  # for each token, in a mixture of experts
    only_quant: str | None = None  # where the repository has no other
    suggested: bool = False  # `init` proposes the largest suggested model that fits
    juror_quant: str | None = None

    @property
    def families(self) -> list[str]:
        return sorted({stated_family(family) for family in self.family})


def catalogue() -> dict[str, Source]:
    """The working folder's entries override the store's, which override the shipped ones."""
    paths = [_SHIPPED, home() / _SHIPPED.name, Path(_SHIPPED.name)]
    return {
        alias.casefold(): validate(Source, table, f"{path}: [{alias}]")
        for path in paths
        if path.exists()
        for alias, table in read_toml(path).items()
    }


def source_of(name: str) -> Source:
    known = catalogue()
    by_repository = {source.repository.casefold(): source for source in known.values()}
    if source := (by_repository | known).get(name.casefold()):
        return source
    if re.fullmatch(REPOSITORY_PATTERN, name):
        return Source(repository=name)
    raise InputError(
        f"{name} is neither in the catalogue nor OWNER/REPO.{did_you_mean(name, known)} "
        f"The catalogue has: {', '.join(known)}."
    )
