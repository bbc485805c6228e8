"""Where an entry's files lie in the store. Folders are named by content, so many locks share one store."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from appliance.store.home import home
from appliance.store.lock import Entry, LockedFile, Recipe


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


def built_file(entry: Entry, recipe: Recipe) -> StoredFile:
    sources = hashlib.sha256("".join(entry.hashes).encode()).hexdigest()
    guided_by = f"-{recipe.imatrix.sha256[:16]}" if recipe.imatrix else ""
    path = home() / "built" / sources / f"{recipe.quant}{guided_by}.gguf"
    note = hash_note(path)
    # Without its note, a built file matches nothing and is built again.
    return StoredFile(path, note.read_text().strip() if note.exists() else "unknown")


def hash_note(built: Path) -> Path:
    """A built file's own hash lies beside it: the lock pins only its source and recipe."""
    return built.with_suffix(".sha256")


def ggufs_of(entry: Entry) -> list[StoredFile]:
    """The files that the engine loads."""
    return [built_file(entry, entry.recipe)] if entry.recipe else downloads_of(entry.files)


def unquantized(entry: Entry, recipe: Recipe) -> StoredFile:
    """What the quantizer starts from."""
    return built_file(entry, Recipe(quant="f16")) if recipe.converter else downloads_of(entry.files)[0]


def paths_of(entry: Entry) -> set[Path]:
    """Everything in the store that the entry stands on."""
    files = downloads_of(entry.files)
    if recipe := entry.recipe:
        files += [built_file(entry, recipe), unquantized(entry, recipe)]
        files += downloads_of([recipe.imatrix]) if recipe.imatrix else []
    return {file.path for file in files}
