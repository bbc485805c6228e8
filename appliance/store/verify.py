"""Hashes files again, and compares them with the lock, a given hash, a checksum file or a repository."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from appliance.core.documents import did_you_mean, read_text
from appliance.core.errors import InputError
from appliance.core.progress import ByteProgress
from appliance.gguf.header import headers_if_readable, read_header
from appliance.gguf.labels import FalseLabel, false_label
from appliance.gguf.quants import plain_label, quant_of, shard_names
from appliance.store.catalogue import source_of
from appliance.store.hashing import sha256_of
from appliance.store.layout import ggufs_of
from appliance.store.lock import Entry, read_lock

_MOST_COMMITS = 20
_HASH = r"(?:sha256:)?(?P<hash>[0-9a-f]{64})"
_SUM_LINES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (rf"{_HASH}(?:\s+\*?(?P<name>.+))?", rf"SHA2?-?256 ?\((?P<name>.+)\) ?= ?{_HASH}")
]

Status = Literal["ok", "mislabelled", "mismatch", "missing", "unknown"]


@dataclass(frozen=True)
class Finding:
    name: str
    path: Path
    expected: str | None = None
    against: str = ""  # where `expected` comes from, or where it was looked for
    sha256: str | None = None  # None: the file is missing or unreadable
    status: Status = "missing"
    cause: str | None = None  # what is wrong with the header of a file that does not match
    known_label: str | None = None  # the quant label under which these bytes are published or locked
    false_label: FalseLabel | None = None


@dataclass(frozen=True)
class Verification:
    files: list[Finding]


@dataclass(frozen=True)
class _Known:
    file_name: str
    sha256: str
    source: str


def verify(
    models: Sequence[str],
    progress: ByteProgress,
    *,
    sha256: str | None,
    sums: Path | None,
    repo: str | None,
    revision: str | None,
    offline: bool,
) -> Verification:
    """Takes lock names and paths. Without any, it checks everything in `sums`, or else in the lock."""
    lock, listed = read_lock(), _read_sums(sums) if sums else {}
    if sums and not models:
        files = [Finding(name, sums.parent / name) for name in listed]
    elif not (files := _files_of(models or list(lock), lock, with_shards=not sha256)):
        raise InputError("Nothing is locked in this folder. Name a file, or go to the folder with your models.lock.")
    if repo:
        from appliance.store.hub import check_online

        repo = source_of(repo).repository
        check_online(offline, "--repo")

    files = _hashed(files[:1] if sha256 else files, progress)
    if sha256:
        files = [replace(files[0], expected=sha256, against="the given hash")]
    elif sums:
        known = [_Known(name, digest, f"{name} in {sums.name}") for name, digest in listed.items()]
        files = [_matched(file, known, sums.name, by_name=True) for file in files]
    elif repo:
        known = _published_hashes(repo, revision, files)
        files = [_matched(file, known, repo) for file in files]
    else:
        known = [
            _Known(file.path.name, file.sha256, f"{name} in the lock")
            for name, entry in lock.items()
            for file in ggufs_of(entry)
            if file.sha256
        ]
        files = [file if file.expected else _matched(file, known, "the lock") for file in files]
    return Verification([_with_status(file) if file.sha256 else file for file in files])


def _files_of(references: Sequence[str], lock: dict[str, Entry], *, with_shards: bool) -> list[Finding]:
    files = []
    for reference in references:
        if entry := lock.get(reference.casefold()):
            against = "its build" if entry.recipe else "the lock"
            files += [Finding(reference, file.path, file.sha256, against) for file in ggufs_of(entry)]
        elif (path := Path(reference)).is_dir():
            raise InputError(f"{reference} is a folder. Name its files: {path / '*.gguf'}")
        elif path.exists() or ":" not in reference:
            shards = shard_names(path.name) if with_shards else [path.name]
            files += [Finding(str(path.with_name(shard)), path.with_name(shard)) for shard in shards]
        else:
            raise InputError(f"{reference} is neither in models.lock nor a file.{did_you_mean(reference, lock)}")
    return list(dict.fromkeys(files))


def _hashed(files: Sequence[Finding], progress: ByteProgress) -> list[Finding]:
    readable = [file.path for file in files if file.path.is_file() and os.access(file.path, os.R_OK)]
    found = dict(zip(readable, sha256_of(readable, progress, reread=True), strict=True))
    return [replace(file, sha256=found.get(file.path)) for file in files]


def _published_hashes(repository: str, revision: str | None, findings: Sequence[Finding]) -> list[_Known]:
    """Goes back through earlier commits until every file's hash has been found."""
    from appliance.store import hub

    def known(listing: hub.Listing, when: str) -> list[_Known]:
        return [
            _Known(file.name, file.sha256, f"{file.name} in {repository} at {when} {listing.commit[:8]}")
            for file in listing.files.values()
            if file.sha256
        ]

    def all_found() -> bool:
        return {finding.sha256 for finding in findings} <= {None, *(each.sha256 for each in published)}

    listing = hub.list_repository(repository, revision)
    if not (published := known(listing, "commit")) and any(name.endswith(".gguf") for name in listing.files):
        raise hub.no_access(repository)
    for commit in [] if revision or all_found() else hub.earlier_commits(repository, _MOST_COMMITS):
        published += known(hub.list_repository(repository, commit), "the earlier commit")
        if all_found():
            break
    return published


def _matched(finding: Finding, known: Sequence[_Known], where: str, *, by_name: bool = False) -> Finding:
    """Finds the known file with the same hash. With `by_name`, a file whose name is known must match that one."""
    same_name = [each for each in known if f"/{finding.path.as_posix()}".endswith(f"/{each.file_name}")] or [
        each for each in known if PurePosixPath(each.file_name).name.casefold() == finding.path.name.casefold()
    ]
    eligible = same_name if by_name and same_name else [*same_name, *known]
    if same := next((each for each in eligible if each.sha256 == finding.sha256), None):
        return replace(finding, expected=same.sha256, against=same.source, known_label=quant_of(same.file_name))
    if same_name:
        return replace(finding, expected=same_name[0].sha256, against=same_name[0].source)
    return replace(finding, expected=None, against=where)


def _with_status(finding: Finding) -> Finding:
    finding = replace(finding, false_label=_false_label(finding))
    if finding.sha256 == finding.expected:
        # Under the label that its publisher gave it, a file is what it claims to be, even if that label is false.
        renamed = finding.false_label and _differ(finding.false_label.label, finding.known_label)
        return replace(finding, status="mislabelled" if renamed else "ok")
    finding = replace(finding, status="mismatch" if finding.expected else "unknown")
    try:
        if finding.path.suffix.casefold() == ".gguf":
            read_header(finding.path, "It")
    except InputError as error:
        return replace(finding, cause=str(error))
    return finding


def _false_label(finding: Finding) -> FalseLabel | None:
    """Checks the label against the tensors, and against `known_label`, which can tell closer quants apart."""
    headers = headers_if_readable(map(finding.path.with_name, shard_names(finding.path.name)))
    in_lock_name = quant_of(finding.name.rpartition(":")[2]) if finding.name != str(finding.path) else None
    label, known = in_lock_name or quant_of(finding.path.name), finding.known_label
    falsehood = false_label(headers, label)
    if not falsehood and label and known and _differ(label, known) and not false_label(headers, known):
        return FalseLabel(label, known, f"The label {label.upper()} is false: the file is really {known.upper()}.")
    return falsehood


def _differ(label: str, other: str | None) -> bool:
    """A shortened label counts as the same, such as q4_k for ud-q4_k_xl."""
    return other is not None and not f"{plain_label(other)}_".startswith(f"{plain_label(label)}_")


def _read_sums(path: Path) -> dict[str, str]:
    """Reads the output of sha256sum, shasum or openssl. A bare hash in X.sha256 belongs to the file X."""
    sums: dict[str, str] = {}
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        if not (line := raw.strip()) or line.startswith(("#", "```")):
            continue
        if not (match := next(filter(None, (pattern.fullmatch(line) for pattern in _SUM_LINES)), None)):
            raise InputError(
                f"{path}, line {number}: expected a SHA256 of 64 digits and a file name, not {line[:90]!r}."
            )
        name, sha256 = (match["name"] or path.stem).replace("\\", "/").removeprefix("./"), match["hash"].lower()
        if sums.setdefault(name, sha256) != sha256:
            raise InputError(f"{path}, line {number}: {name} is listed twice, with different hashes. Keep one.")
    if not sums:
        raise InputError(f"{path} lists no file. Give the output of sha256sum.")
    return sums
