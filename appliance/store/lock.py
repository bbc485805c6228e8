"""Reads and writes models.lock, which pins each model name to the SHA256 of its files."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import tomli_w
from pydantic import AfterValidator, Field

from appliance.core.documents import TomlTable, did_you_mean, read_toml, validate
from appliance.core.errors import InputError
from appliance.core.files import exclusive_lock, write_atomically
from appliance.store.home import home

LOCK_PATH = Path("models.lock")
LOCK_VERSION = 1
REPOSITORY_PATTERN = r"[A-Za-z0-9][\w.-]*/\w[\w.-]*"
COMMIT_PATTERN = "[0-9a-f]{40}|[0-9a-f]{64}"

_HEADING = "# Written by `appliance pull`. Commit it: it pins the bytes behind each model's name.\n"


def stays_inside(name: str) -> str:
    parts = PurePosixPath(name).parts
    if not parts or name.startswith("/") or ".." in parts or "\\" in name or not name.isprintable():
        raise ValueError(f"the file name {name!r} would leave the store.")
    return name


HashSource = Literal["hub", "user", "first-use"]


class LockedFile(TomlTable):
    name: Annotated[str, AfterValidator(stays_inside)]
    size: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    sha256_from: HashSource


class Recipe(TomlTable):
    """How the GGUF is built from the entry's files. Its own hash may differ between compilers."""

    converter: Literal["smollm2"] | None = None  # None: the files are a GGUF already
    quant: Annotated[str, Field(pattern=r"^[a-z0-9_]+$")]
    imatrix: LockedFile | None = None


class Entry(TomlTable):
    """One locked model. If it was added from disk, its repository and commit may be unknown."""

    repository: Annotated[str, Field(pattern=f"^{REPOSITORY_PATTERN}$")] | None = None
    commit: Annotated[str, Field(pattern=f"^(?:{COMMIT_PATTERN})$")] | None = None
    family: list[str]
    recipe: Recipe | None = None
    files: Annotated[list[LockedFile], Field(min_length=1)]

    @property
    def hashes(self) -> list[str]:
        return [file.sha256 for file in self.files]


class _LockFile(TomlTable):
    version: Literal[1]
    models: dict[str, Entry] = Field(default_factory=dict)


def read_lock(path: Path = LOCK_PATH) -> dict[str, Entry]:
    """Returns the entries by their names in lower case."""
    if not path.exists():
        return {}
    data = read_toml(path)
    version = data.get("version")
    if isinstance(version, int) and version > LOCK_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {LOCK_VERSION}. Upgrade appliance."
        )
    return {name.casefold(): entry for name, entry in validate(_LockFile, data, path).models.items()}


def locked_entry(name: str, lock: dict[str, Entry]) -> Entry:
    if (entry := lock.get(name.casefold())) is None:
        raise InputError(f"{name} is not in {LOCK_PATH}.{did_you_mean(name, lock)} `appliance list` shows what is.")
    return entry


@contextmanager
def editing_lock(path: Path = LOCK_PATH) -> Iterator[dict[str, Entry]]:
    """Yields the entries to change, under a file lock, so that two pulls at once both keep their entry."""
    with exclusive_lock(path.resolve().parent):
        entries = read_lock(path)
        yield entries
        document = _LockFile(version=1, models=dict(sorted(entries.items())))
        write_atomically(path, _HEADING + tomli_w.dumps(document.model_dump(exclude_none=True)))
    register_lock(path)


def check_name_is_free(name: str, entry: Entry, lock: dict[str, Entry]) -> None:
    if (locked := lock.get(name)) and (locked.hashes, locked.recipe) != (entry.hashes, entry.recipe):
        raise InputError(f"{name} is locked to other bytes already. Choose another --name, or remove it first.")


def pin(name: str, entry: Entry, path: Path = LOCK_PATH) -> Entry:
    """Adds an entry. It never replaces one, not even one that another process has just added."""
    with editing_lock(path) as entries:
        check_name_is_free(name, entry, entries)
        return entries.setdefault(name, entry)


def register_lock(path: Path = LOCK_PATH) -> None:
    """Tells the store that this lock uses it, so that `remove` in another folder keeps its files."""
    path = path.resolve()
    with suppress(OSError):  # it is registered already, or the store is read-only
        (home() / "locks").mkdir(parents=True, exist_ok=True)
        (home() / "locks" / hashlib.sha256(bytes(path)).hexdigest()).symlink_to(path)


def registered_locks() -> list[Path]:
    return [link.resolve() for link in home().glob("locks/*") if link.exists()]
