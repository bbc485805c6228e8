"""`verify`: reads files again, and holds them against the lock, a hash, a checksum file or a repository."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from appliance.core.documents import did_you_mean
from appliance.core.errors import InputError
from appliance.store.hashing import sha256_of
from appliance.store.header import read_header
from appliance.store.layout import ggufs_of
from appliance.store.lock import Entry
from appliance.store.progress import Progress
from appliance.store.quants import shard_names

_MOST_COMMITS = 20

Status = Literal["ok", "mismatch", "missing", "unknown"]


@dataclass(frozen=True)
class Finding:
    name: str
    path: Path
    expected: str | None = None
    sha256: str | None = None  # None: the file is missing or unreadable
    against: str = ""  # whose hash `expected` is, or where none was found
    cause: str | None = None  # what is plainly wrong with a file that does not match

    @property
    def status(self) -> Status:
        if self.sha256 is None:
            return "missing"
        return "unknown" if self.expected is None else "ok" if self.sha256 == self.expected else "mismatch"


@dataclass(frozen=True)
class Known:
    """A hash that some authority gives for a file name."""

    file_name: str
    sha256: str
    label: str


def subjects_of(references: Sequence[str], lock: dict[str, Entry], *, with_shards: bool = True) -> list[Finding]:
    subjects = []
    for reference in references:
        if entry := lock.get(reference.casefold()):
            against = "its build" if entry.recipe else "the lock"
            subjects += [Finding(reference, file.path, file.sha256, against=against) for file in ggufs_of(entry)]
        elif (path := Path(reference)).is_dir():
            raise InputError(f"{reference} is a folder. Name its files: {path / '*.gguf'}")
        elif path.exists() or ":" not in reference:
            shards = shard_names(path.name) if with_shards else [path.name]
            subjects += [Finding(str(path.with_name(shard)), path.with_name(shard)) for shard in shards]
        else:
            raise InputError(f"{reference} is neither in models.lock nor a file.{did_you_mean(reference, lock)}")
    return list(dict.fromkeys(subjects))


def hashed(subjects: Sequence[Finding], progress: Progress) -> list[Finding]:
    readable = [s.path for s in subjects if s.path.is_file() and os.access(s.path, os.R_OK)]
    found = dict(zip(readable, sha256_of(readable, progress, reread=True), strict=True))
    return [replace(subject, sha256=found.get(subject.path)) for subject in subjects]


def known_from_lock(lock: dict[str, Entry]) -> list[Known]:
    return [
        Known(file.path.name, file.sha256, f"{name} in the lock")
        for name, entry in lock.items()
        for file in ggufs_of(entry)
        if file.sha256
    ]


def known_from_repository(repository: str, revision: str | None, findings: Sequence[Finding]) -> list[Known]:
    """Looks back through the history for as long as some file is not accounted for."""
    from appliance.store import hub

    def known(listing: hub.Listing, when: str) -> list[Known]:
        return [
            Known(file.name, file.sha256, f"{file.name} in {repository} at {when} {listing.commit[:8]}")
            for file in listing.files.values()
            if file.sha256
        ]

    def settled() -> bool:
        return {finding.sha256 for finding in findings} <= {None, *(each.sha256 for each in published)}

    listing = hub.list_repository(repository, revision)
    if not (published := known(listing, "commit")) and any(name.endswith(".gguf") for name in listing.files):
        raise hub.no_access(repository)
    for commit in [] if revision or settled() else hub.earlier_commits(repository, _MOST_COMMITS):
        published += known(hub.list_repository(repository, commit), "the earlier commit")
        if settled():
            break
    return published


def matched(finding: Finding, known: Sequence[Known], where: str, *, names_bind: bool = False) -> Finding:
    """The bytes say which file it is. With `names_bind`, a listed name must have its own hash."""
    namesakes = [each for each in known if f"/{finding.path.as_posix()}".endswith(f"/{each.file_name}")] or [
        each for each in known if PurePosixPath(each.file_name).name.casefold() == finding.path.name.casefold()
    ]
    eligible = namesakes if names_bind and namesakes else [*namesakes, *known]
    same = next((each for each in eligible if each.sha256 == finding.sha256), None)
    if match := same or next(iter(namesakes), None):
        return replace(finding, expected=match.sha256, against=match.label)
    return replace(finding, expected=None, against=where)


def with_cause(finding: Finding) -> Finding:
    if finding.status in ("mismatch", "unknown") and finding.path.suffix.casefold() == ".gguf":
        try:
            read_header(finding.path, "It")
        except InputError as error:
            return replace(finding, cause=str(error))
    return finding
