"""`verify`: reads files again, and holds them against the lock, a hash, a checksum file or a repository."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from appliance.core.documents import did_you_mean
from appliance.core.errors import InputError
from appliance.core.progress import ByteProgress
from appliance.gguf.header import read_header
from appliance.gguf.labels import FalseLabel, false_label_of
from appliance.gguf.quants import plain_label, quant_of, shard_names
from appliance.store.hashing import sha256_of
from appliance.store.layout import ggufs_of
from appliance.store.lock import Entry

_MOST_COMMITS = 20

Status = Literal["ok", "mislabelled", "mismatch", "missing", "unknown"]


@dataclass(frozen=True)
class Finding:
    name: str
    path: Path
    expected: str | None = None
    sha256: str | None = None  # None: the file is missing or unreadable
    against: str = ""  # whose hash `expected` is, or where none was found
    cause: str | None = None  # what is plainly wrong with a file that does not match
    known_label: str | None = None  # in the name under which these bytes are published or locked
    false_label: FalseLabel | None = None

    @property
    def status(self) -> Status:
        if self.sha256 is None:
            return "missing"
        if self.sha256 != self.expected:
            return "unknown" if self.expected is None else "mismatch"
        # Under the label that its publisher gave it, a file is what it claims to be, even if that label is false.
        return "mislabelled" if self.false_label and _differ(self.false_label.label, self.known_label) else "ok"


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


def hashed(subjects: Sequence[Finding], progress: ByteProgress) -> list[Finding]:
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
    from appliance.store.hub_requests import no_access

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
        raise no_access(repository)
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
    if same:
        return replace(finding, expected=same.sha256, against=same.label, known_label=quant_of(same.file_name))
    if namesakes:
        return replace(finding, expected=namesakes[0].sha256, against=namesakes[0].label)
    return replace(finding, expected=None, against=where)


def with_label_checked(finding: Finding) -> Finding:
    """Against the tensors, and against the name that the same bytes have elsewhere, which tells closer quants apart."""
    if finding.sha256 is None:
        return finding
    shards = [finding.path.with_name(name) for name in shard_names(finding.path.name)]
    in_lock_name = quant_of(finding.name.rpartition(":")[2]) if finding.name != str(finding.path) else None
    label, known = in_lock_name or quant_of(finding.path.name), finding.known_label
    falsehood = false_label_of(shards, label)
    if not falsehood and label and known and _differ(label, known) and not false_label_of(shards, known):
        falsehood = FalseLabel(label, known, f"The label {label.upper()} is false: the file is really {known.upper()}.")
    return replace(finding, false_label=falsehood)


def _differ(label: str, other: str | None) -> bool:
    """A label may leave out parts of another, as q4_k does of ud-q4_k_xl."""
    return other is not None and not f"{plain_label(other)}_".startswith(f"{plain_label(label)}_")


def with_cause(finding: Finding) -> Finding:
    if finding.status in ("mismatch", "unknown") and finding.path.suffix.casefold() == ".gguf":
        try:
            read_header(finding.path, "It")
        except InputError as error:
            return replace(finding, cause=str(error))
    return finding
