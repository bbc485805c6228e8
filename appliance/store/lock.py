"""models.lock: which bytes each name stands for. It holds no path of the machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import tomli_w
from pydantic import AfterValidator, Field

from appliance.core.documents import Table, read_toml, validate
from appliance.core.errors import InputError
from appliance.core.files import holding, write_atomically

LOCK_PATH = Path("models.lock")
LOCK_VERSION = 1
REPOSITORY_PATTERN = r"[A-Za-z0-9][\w.-]*/\w[\w.-]*"

_HEADING = "# Written by `appliance pull`. Commit it: it pins the bytes behind each model's name.\n"


def stays_inside(name: str) -> str:
    parts = PurePosixPath(name).parts
    if not parts or name.startswith("/") or ".." in parts or "\\" in name or not name.isprintable():
        raise ValueError(f"the file name {name!r} would leave the store.")
    return name


class LockedFile(Table):
    name: Annotated[str, AfterValidator(stays_inside)]
    size: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    sha256_from: Literal["hub", "user", "first-use"]


class Recipe(Table):
    """How the GGUF is built from the entry's files. Its own hash may differ between compilers."""

    converter: Literal["smollm2"]
    quant: Annotated[str, Field(pattern=r"^[a-z0-9_]+$")]


class Entry(Table):
    repository: Annotated[str, Field(pattern=f"^{REPOSITORY_PATTERN}$")]
    commit: Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
    family: list[str]
    recipe: Recipe | None = None
    files: Annotated[list[LockedFile], Field(min_length=1)]


class _LockFile(Table):
    version: Literal[1]
    models: dict[str, Entry] = Field(default_factory=dict)


def read_lock() -> dict[str, Entry]:
    """Entries by lock name, in lower case."""
    if not LOCK_PATH.exists():
        return {}
    data = read_toml(LOCK_PATH)
    version = data.get("version")
    if isinstance(version, int) and version > LOCK_VERSION:
        raise InputError(
            f"{LOCK_PATH} has format version {version}, and this release reads up to {LOCK_VERSION}. Upgrade appliance."
        )
    return {name.casefold(): entry for name, entry in validate(_LockFile, data, LOCK_PATH).models.items()}


@contextmanager
def editing_lock() -> Iterator[dict[str, Entry]]:
    """Reads afresh under a file lock, so that two pulls at once both keep their entry."""
    with holding(LOCK_PATH.resolve().parent):
        entries = read_lock()
        yield entries
        document = _LockFile(version=1, models=dict(sorted(entries.items())))
        write_atomically(LOCK_PATH, _HEADING + tomli_w.dumps(document.model_dump(exclude_none=True)))
