"""Where an entry's files lie in the store. Folders are named by content, so many locks share one store."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from appliance.store.home import home
from appliance.store.lock import Entry, LockedFile


@dataclass(frozen=True)
class StoredFile:
    path: Path
    sha256: str | None = None  # what it must be, where anything pins it

    @property
    def present(self) -> bool:
        return self.path.is_file()


def download_path(first_sha256: str, name: str) -> Path:
    """Shards share the first one's folder, because llama.cpp finds them by name."""
    return home() / "models" / first_sha256 / PurePosixPath(name).name


def downloads_of(files: list[LockedFile]) -> list[StoredFile]:
    return [StoredFile(download_path(files[0].sha256, file.name), file.sha256) for file in files]


def built_path(entry: Entry, quant: str) -> Path:
    sources = hashlib.sha256("".join(file.sha256 for file in entry.files).encode()).hexdigest()
    return home() / "built" / sources / f"{quant}.gguf"


def built_file(entry: Entry, quant: str) -> StoredFile:
    path = built_path(entry, quant)
    note = hash_note(path)
    # Without its note, a built file matches nothing and is built again.
    return StoredFile(path, note.read_text().strip() if note.exists() else "unknown")


def hash_note(built: Path) -> Path:
    """A built file's own hash lies beside it: the lock pins only its source and recipe."""
    return built.with_suffix(".sha256")


def ggufs_of(entry: Entry) -> list[StoredFile]:
    """The files that the engine loads."""
    return [built_file(entry, entry.recipe.quant)] if entry.recipe else downloads_of(entry.files)
