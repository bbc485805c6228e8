"""Puts bytes that are on this machine already into their place in the store, without copying them."""

import os
from collections.abc import Iterable
from pathlib import Path

from appliance.core.progress import ByteProgress
from appliance.store.hashing import remember, sha256_of
from appliance.store.home import home
from appliance.store.layout import StoredFile
from appliance.store.scan import files_elsewhere


def is_intact(file: StoredFile, progress: ByteProgress) -> bool:
    return file.present and sha256_of([file.path], progress) == [file.sha256]


def files_on_disk() -> list[Path]:
    return [path for path in (*home().glob("models/*/*"), *files_elsewhere()) if os.access(path, os.R_OK)]


def find_twin(size: int, sha256: str, candidates: Iterable[Path], progress: ByteProgress) -> Path | None:
    """Only a file of the right size is worth hashing."""
    alike = (path for path in candidates if path.stat().st_size == size)
    return next((path for path in alike if is_intact(StoredFile(path, sha256), progress)), None)


def point_at(source: Path, target: Path) -> None:
    """The file stays its owner's: the store holds only a symbolic link."""
    if source.resolve() != target.resolve():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.symlink_to(source.resolve())


def share(source: Path, target: Path, sha256: str) -> None:
    """A hard link where the file system allows one, so that the bytes outlive their other name."""
    if source.resolve() == target.resolve():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        point_at(source, target)
    remember(target, sha256)
