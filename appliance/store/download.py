"""Brings published files into the store.

Bytes that are on this machine already are linked. A download resumes after a break and is hashed as it streams.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

import httpx2

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import exclusive_lock
from appliance.core.progress import Advance, ByteProgress
from appliance.gguf.header import read_header
from appliance.store.hashing import cache_hash, chunks_of
from appliance.store.home import home
from appliance.store.hub import Listing, NotFound, PublishedFile, check_online, error_for, get
from appliance.store.layout import StoredFile, download_path, link
from appliance.store.lock import HashSource, LockedFile, stays_inside
from appliance.store.scan import files_elsewhere

_CHUNK_BYTES = 4 * 2**20
_RANGE_BYTES = 8 * 2**30  # the Hub's file servers answer 400 when one request is for too much, which may be 50 GB
_PAUSES_S = (0, 0.5, 2, 5, 15)  # between attempts that brought nothing new


class NoLongerServed(ApplianceError):
    pass


class _Retry(Exception):
    pass


class _NoRanges(_Retry):
    pass


def bytes_to_fetch(listing: Listing, progress: ByteProgress) -> dict[Path, int]:
    """Returns the missing bytes by download path, so that a file that two models need counts once."""
    on_disk, needed = _files_on_disk(), {}
    for file in listing.files.values():
        if not _find_duplicate(file, on_disk, progress):
            part = _partial_path(listing, file)
            needed[part] = max(0, file.size - (part.stat().st_size if part.exists() else 0))
    return needed


def fetch(listing: Listing, progress: ByteProgress, offline: bool) -> list[LockedFile]:
    """Fetches every file of the listing, which together make one model."""
    locked: list[LockedFile] = []
    for file in listing.files.values():
        part = _partial_path(listing, file)
        part.parent.mkdir(parents=True, exist_ok=True)
        # A second pull of the same file waits here, and then finds it in the store.
        with exclusive_lock(part.parent):
            duplicate = _find_duplicate(file, _files_on_disk(), progress)
            sha256 = file.sha256 if duplicate and file.sha256 else _download(listing, file, part, progress, offline)
            target = download_path(locked[0].sha256 if locked else sha256, file.name)
            if duplicate:
                link(duplicate, target, hard=True)  # so that the bytes stay when the other file is deleted
                part.unlink(missing_ok=True)
            else:
                _move_into_store(part, target, f"{file.name} of {listing.repository}")
            cache_hash(target, sha256)
        source: HashSource = "hub" if file.sha256 else "first-use"
        locked.append(LockedFile(name=file.name, size=file.size, sha256=sha256, sha256_from=source))
    return locked


def _files_on_disk() -> list[Path]:
    return [path for path in (*home().glob("models/*/*"), *files_elsewhere()) if os.access(path, os.R_OK)]


def _find_duplicate(file: PublishedFile, candidates: list[Path], progress: ByteProgress) -> Path | None:
    same_size = (path for path in candidates if file.sha256 and path.stat().st_size == file.size)
    return next((path for path in same_size if StoredFile(path, file.sha256).is_intact(progress)), None)


def _partial_path(listing: Listing, file: PublishedFile) -> Path:
    try:
        name = PurePosixPath(stays_inside(file.name)).name
    except ValueError as error:
        raise InputError(f"{listing.repository}: {error}") from error
    address = f"{listing.repository}/{listing.commit}/{file.name}"
    return home() / "partial" / (file.sha256 or hashlib.sha256(address.encode()).hexdigest()) / name


def _download(listing: Listing, file: PublishedFile, part: Path, progress: ByteProgress, offline: bool) -> str:
    check_online(offline, f"{file.name} is not on this machine, so it")
    try:
        with progress(f"Downloading {part.name}", file.size) as advance:
            return _Download(listing, file, part, advance).run()
    except ApplianceError as error:
        with suppress(OSError):
            if not part.stat().st_size:
                part.unlink()
        if isinstance(error, NotFound) and error.code != "RepoNotFound":
            raise NoLongerServed(
                f"{listing.repository} no longer serves {file.name} at commit {listing.commit[:8]}."
            ) from error
        raise


def _move_into_store(part: Path, target: Path, name: str) -> None:
    """Checks the header first: the hash of a broken upload matches too."""
    try:
        if target.suffix.casefold() == ".gguf":
            read_header(part, name)
    except InputError:
        part.unlink()
        raise
    target.parent.mkdir(parents=True, exist_ok=True)
    part.replace(target)


class _Download:
    """One file's download, which goes on from what `path` holds."""

    def __init__(self, listing: Listing, file: PublishedFile, path: Path, advance: Advance) -> None:
        self._listing, self._file, self._path, self._advance = listing, file, path, advance
        self._length = 0
        self._resumed = False
        self._digest = hashlib.sha256()

    def run(self) -> str:
        """Returns the SHA256."""
        self._path.touch()
        for chunk in chunks_of(self._path):
            self._digest.update(chunk)
            self._grew(len(chunk))
        expected, received = self._file.sha256, self._complete()
        if expected not in (None, received) and self._resumed:
            self._restart()  # the earlier part may be wrong, or the server may have resumed at the wrong place
            received = self._complete()
        if expected not in (None, received):
            self._path.unlink()
            raise ApplianceError(
                f"{self._path.name} arrived with the wrong bytes.\n  expected SHA256 {expected}\n"
                f"  received SHA256 {received}\nIt was discarded and not locked. Pull again; "
                "if it happens again, the server or a proxy sends another file."
            )
        with self._path.open("rb") as file:
            os.fsync(file.fileno())
        return received

    def _complete(self) -> str:
        if self._length > self._file.size:
            self._restart()
        self._resumed = self._length > 0
        pauses, furthest, ranged = iter(_PAUSES_S), self._length, True
        while self._length < self._file.size:
            try:
                self._attempt(ranged=ranged)
            except (httpx2.HTTPError, _Retry) as error:
                ranged, self._resumed = not isinstance(error, _NoRanges), self._length > 0
                if self._length > furthest:
                    pauses, furthest = iter(_PAUSES_S), self._length
                if (pause := next(pauses, None)) is None:
                    raise ApplianceError(
                        f"The download of {self._path.name} keeps breaking ({error or type(error).__name__}). "
                        "Pull again: it goes on where it stopped."
                    ) from error
                time.sleep(pause)
        return self._digest.hexdigest()

    def _attempt(self, *, ranged: bool) -> None:
        """Asks for the next range, or for the whole file."""
        headers, end = {"Accept-Encoding": "identity"}, min(self._length + _RANGE_BYTES, self._file.size)
        if ranged:
            headers["Range"] = f"bytes={self._length}-{end - 1}"
        with get(self._listing.url(self._file.name), headers) as response:
            status = response.status_code
            if status >= 500 or status in (408, 409, 425) or (status == 400 and not ranged):
                raise _Retry(f"HTTP {status}")
            if status not in (200, 206, 416):
                raise error_for(response, self._listing.repository)
            stated = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            start = 0 if status == 200 else int(stated[1]) if stated else None
            if start is None or start > self._length:
                raise _NoRanges("the server does not resume")
            if status == 200 and response.headers.get("Content-Length", str(self._file.size)) != str(self._file.size):
                # This may be a login or error page, which must not replace what was downloaded so far.
                raise _Retry(
                    f"{response.url.host} offers {response.headers['Content-Length']} bytes, not {self._file.size}"
                )
            self._append(body_slice(response, self._length - start, self._file.size - self._length))
        if self._length < end:
            raise _Retry("the connection ended early")

    def _restart(self) -> None:
        self._path.write_bytes(b"")
        self._grew(-self._length)
        self._digest = hashlib.sha256()

    def _append(self, chunks: Iterator[bytes]) -> None:
        # Hashing on a second thread overlaps with receiving and writing.
        with self._path.open("ab") as file, ThreadPoolExecutor(1) as hasher:
            hashing: Future[None] | None = None
            for chunk in chunks:
                file.write(chunk)
                if hashing:
                    hashing.result()
                hashing = hasher.submit(self._digest.update, chunk)
                self._grew(len(chunk))

    def _grew(self, length: int) -> None:
        self._length += length
        self._advance(length)


def body_slice(response: httpx2.Response, skip: int, length: int) -> Iterator[bytes]:
    """Yields `length` bytes after the first `skip`, since a server may send more than the range that was asked for."""
    pending: list[bytes] = []
    held = 0
    try:
        for piece in response.iter_bytes():
            kept = piece[skip : skip + length]
            skip, length, held = max(0, skip - len(piece)), length - len(kept), held + len(kept)
            pending.append(kept)
            if not length:
                break
            if held >= _CHUNK_BYTES:
                yield b"".join(pending)
                pending, held = [], 0
    except httpx2.HTTPError:
        yield b"".join(pending)  # what arrived before the break is still good
        raise
    yield b"".join(pending)
