"""Removes models from the lock, and deletes the files that no other lock uses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.core.errors import InputError
from appliance.store.layout import checksum_path, paths_of
from appliance.store.lock import LOCK_PATH, editing_lock, locked_entry, read_lock, registered_locks


@dataclass(frozen=True)
class Removed:
    names: list[str]
    freed_bytes: int
    kept: list[str]  # files that another name or another folder's lock still uses, or that lie outside the store


def remove(names: Sequence[str]) -> Removed:
    with editing_lock() as entries:
        gone = {name.casefold(): locked_entry(name, entries) for name in names}
        for name in gone:
            del entries[name]
    paths = {path for entry in gone.values() for path in paths_of(entry)}
    return Removed(list(gone), *delete_unneeded(paths, LOCK_PATH))


def delete_unneeded(paths: set[Path], own_lock: Path) -> tuple[int, list[str]]:
    """Deletes the files that no known lock uses. Returns the bytes freed, and the paths that were kept."""
    try:
        others = [entry for lock in (own_lock, *registered_locks()) for entry in read_lock(lock).values()]
        needed = {path for entry in others for path in paths_of(entry)}
    except InputError:
        needed = set(paths)  # a lock that cannot be read might need any of them
    needed |= {path.resolve() for path in needed}
    freed, kept = 0, []
    for path in sorted(paths):
        if path in needed or path.is_symlink():
            kept += [str(path.resolve())] if path.exists() else []
        elif path.exists() and (status := path.stat()).st_nlink == 1:
            freed += status.st_size
        if path not in needed:
            # Unlinking never follows a link, so a file outside the store is safe.
            path.unlink(missing_ok=True)
            checksum_path(path).unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()
    return freed, kept
