"""A download that resumes, hashes as it streams, and only ever yields the right bytes."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx2

from appliance.core.errors import ApplianceError
from appliance.core.progress import Advance
from appliance.store.hashing import chunks_of
from appliance.store.hub_requests import get, refusal

_CHUNK_BYTES = 4 * 2**20
_RANGE_BYTES = 8 * 2**30  # the Hub's file servers answer 400 when one request is for too much, which may be 50 GB
_PAUSES_S = (0, 0.5, 2, 5, 15)  # between attempts that brought nothing new


@dataclass(frozen=True)
class Download:
    url: str
    repository: str
    size: int
    sha256: str | None


class _Broken(Exception):
    pass


class _NoRanges(_Broken):
    pass


def download(wanted: Download, target: Path, advance: Advance) -> str:
    """Goes on from what `target` holds, and returns the SHA256. The caller keeps other processes out."""
    partial = _Partial(target, advance)
    _complete(wanted, partial)
    if wanted.sha256 not in (None, partial.sha256) and partial.pieced_together:
        partial.restart()  # the part from before, or an odd resume, may be what is wrong
        _complete(wanted, partial)
    if wanted.sha256 not in (None, partial.sha256):
        partial.path.unlink()
        raise ApplianceError(
            f"{target.name} arrived with the wrong bytes.\n  expected SHA256 {wanted.sha256}\n"
            f"  received SHA256 {partial.sha256}\nIt was discarded and not locked. Pull again; "
            "if it happens again, the server or a proxy sends another file."
        )
    with partial.path.open("rb") as file:
        os.fsync(file.fileno())
    return partial.sha256


class _Partial:
    """The bytes so far, and their running hash."""

    def __init__(self, path: Path, advance: Advance) -> None:
        self.path = path
        self.length = 0
        self.pieced_together = False
        self._advance = advance
        self._digest = hashlib.sha256()
        path.touch()
        for chunk in chunks_of(path):
            self._digest.update(chunk)
            self._grew(len(chunk))

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def restart(self) -> None:
        self.path.write_bytes(b"")
        self._grew(-self.length)
        self._digest = hashlib.sha256()
        self.pieced_together = False

    def append(self, chunks: Iterator[bytes]) -> None:
        # Hashing on a second thread overlaps with receiving and writing.
        with self.path.open("ab") as file, ThreadPoolExecutor(1) as hasher:
            hashing: Future[None] | None = None
            for chunk in chunks:
                file.write(chunk)
                if hashing:
                    hashing.result()
                hashing = hasher.submit(self._digest.update, chunk)
                self._grew(len(chunk))

    def _grew(self, length: int) -> None:
        self.length += length
        self._advance(length)


def _complete(wanted: Download, partial: _Partial) -> None:
    if partial.length > wanted.size:
        partial.restart()
    partial.pieced_together = partial.length > 0
    pauses, furthest, ranged = iter(_PAUSES_S), partial.length, True
    while partial.length < wanted.size:
        try:
            _attempt(wanted, partial, ranged=ranged)
        except (httpx2.HTTPError, _Broken) as error:
            ranged, partial.pieced_together = not isinstance(error, _NoRanges), partial.length > 0
            if partial.length > furthest:
                pauses, furthest = iter(_PAUSES_S), partial.length
            if (pause := next(pauses, None)) is None:
                raise ApplianceError(
                    f"The download of {partial.path.name} keeps breaking ({error or type(error).__name__}). "
                    "Pull again: it goes on where it stopped."
                ) from error
            time.sleep(pause)


def _attempt(wanted: Download, partial: _Partial, *, ranged: bool) -> None:
    """Asks for the next range, or for the whole file."""
    headers, end = {"Accept-Encoding": "identity"}, min(partial.length + _RANGE_BYTES, wanted.size)
    if ranged:
        headers["Range"] = f"bytes={partial.length}-{end - 1}"
    with get(wanted.url, headers) as response:
        status = response.status_code
        if status >= 500 or status in (408, 409, 425) or (status == 400 and not ranged):
            raise _Broken(f"HTTP {status}")
        if status not in (200, 206, 416):
            raise refusal(response, wanted.repository)
        stated = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        start = 0 if status == 200 else int(stated[1]) if stated else None
        if start is None or start > partial.length:
            raise _NoRanges("the server does not resume")
        if status == 200 and response.headers.get("Content-Length", str(wanted.size)) != str(wanted.size):
            # A login or error page in the file's place must not cost the gigabytes that we have.
            raise _Broken(f"{response.url.host} offers {response.headers['Content-Length']} bytes, not {wanted.size}")
        partial.append(window_of(response, partial.length - start, wanted.size - partial.length))
    if partial.length < end:
        raise _Broken("the connection ended early")


def window_of(response: httpx2.Response, skip: int, length: int) -> Iterator[bytes]:
    """A server may start earlier than it was asked to, or send more than the file."""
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
