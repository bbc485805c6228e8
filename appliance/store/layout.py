"""Where an entry's files lie in the store. Folders are named by content, so many locks share one store."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from appliance.core.progress import ByteProgress
from appliance.store.hashing import sha256_of
from appliance.store.home import home
from appliance.store.lock import Entry, LockedFile, Recipe


@dataclass(frozen=True)
class StoredFile:
    path: Path
    sha256: str | None = None  # the expected hash; None for a file that is not locked

    @property
    def present(self) -> bool:
        return self.path.is_file()

    def is_intact(self, progress: ByteProgress) -> bool:
        return self.present and sha256_of([self.path], progress) == [self.sha256]


def download_path(first_sha256: str, name: str) -> Path:
    """Shards share the first one's folder, because llama.cpp finds them by name."""
    return home() / "models" / first_sha256 / PurePosixPath(name).name


def downloads_of(files: list[LockedFile]) -> list[StoredFile]:
    return [StoredFile(download_path(files[0].sha256, file.name), file.sha256) for file in files]


def built_file(entry: Entry, recipe: Recipe) -> StoredFile:
    sources = hashlib.sha256("".join(entry.hashes).encode()).hexdigest()
    imatrix = f"-{recipe.imatrix.sha256[:16]}" if recipe.imatrix else ""
    path = home() / "built" / sources / f"{recipe.quant}{imatrix}.gguf"
    checksum = checksum_path(path)
    # Without its checksum file, a built file matches nothing and is built again.
    return StoredFile(path, checksum.read_text().strip() if checksum.exists() else "unknown")


def checksum_path(built: Path) -> Path:
    """A built file's own hash lies beside it: the lock pins only its source and recipe."""
    return built.with_suffix(".sha256")


def ggufs_of(entry: Entry) -> list[StoredFile]:
    """Returns the files that llama.cpp loads."""
    return [built_file(entry, entry.recipe)] if entry.recipe else downloads_of(entry.files)


def unquantized(entry: Entry, recipe: Recipe) -> StoredFile:
    """Returns the quantizer's input."""
    return built_file(entry, Recipe(quant="f16")) if recipe.converter else downloads_of(entry.files)[0]


def paths_of(entry: Entry) -> set[Path]:
    """Returns every file that the entry needs: its GGUFs, and whatever they are built from."""
    files = downloads_of(entry.files)
    if recipe := entry.recipe:
        files += [built_file(entry, recipe), unquantized(entry, recipe)]
        files += downloads_of([recipe.imatrix]) if recipe.imatrix else []
    return {file.path for file in files}


def link(source: Path, target: Path, *, hard: bool = False) -> None:
    """Puts a file into the store without copying it. Where no hard link is possible, it makes a symbolic one."""
    if (source := source.resolve()) == target.resolve():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if hard:
        with suppress(OSError):
            target.hardlink_to(source)
    if not target.exists():
        target.symlink_to(source)
