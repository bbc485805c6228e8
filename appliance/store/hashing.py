"""SHA256 of large files, several at once, and a memory of which files have not changed since."""

import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import write_atomically
from appliance.core.progress import Advance, ByteProgress, silent
from appliance.store.home import home

_CHUNK_BYTES = 2**20
# File times come from a coarse clock, so a write just after a fresh one can leave them as they were.
_SETTLED_NS = 20_000_000


def chunks_of(path: Path) -> Iterator[memoryview]:
    """Each chunk is valid until the next."""
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    with path.open("rb", buffering=0) as file:
        while length := file.readinto(buffer):
            yield buffer[:length]


def parse_sha256(text: str) -> str:
    """A hash as people paste it."""
    digest = text.strip().casefold().removeprefix("sha256:").removeprefix("sha256-").strip()
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(f"{text[:80]} is no SHA256, which has 64 hexadecimal digits. Copy it again.")
    return digest


def sha256_of(paths: Sequence[Path], progress: ByteProgress = silent, *, reread: bool = False) -> list[str]:
    """Unless `reread` is set, a file that is unchanged since it was last hashed is not read again."""
    digests = {path: None if reread else _recall(path) for path in paths}
    if unknown := [path for path, digest in digests.items() if digest is None]:
        total = sum(path.stat().st_size for path in unknown)
        abandoned = threading.Event()
        with progress("Checking SHA256", total) as advance, ThreadPoolExecutor(min(4, len(unknown))) as pool:
            try:
                digests |= zip(unknown, pool.map(lambda p: _hash(p, advance, abandoned), unknown), strict=True)
            finally:
                abandoned.set()  # or Ctrl-C would wait for tens of gigabytes
    return [str(digests[path]) for path in paths]


def _hash(path: Path, advance: Advance, abandoned: threading.Event) -> str:
    before = _settled_signature(path)
    digest = hashlib.sha256()
    for chunk in chunks_of(path):
        if abandoned.is_set():
            raise InterruptedError
        digest.update(chunk)
        advance(len(chunk))
    if _signature(path.stat()) != before:
        raise ApplianceError(f"{path} changed while it was being read. Wait until it is complete.")
    _note(path, before, digest.hexdigest())
    return digest.hexdigest()


def remember(path: Path, sha256: str) -> None:
    """For a file that was hashed while it was written."""
    _note(path, _settled_signature(path), sha256)


def signatures(paths: Sequence[Path]) -> list[list[int] | None]:
    """They change with any write, also one that is undone."""
    return [_signature(path.stat()) if path.exists() else None for path in paths]


def _signature(status: os.stat_result) -> list[int]:
    # A program can restore the modification time, but not the change time.
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _settled_signature(path: Path) -> list[int]:
    status = path.stat()
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NS:
        time.sleep(_SETTLED_NS / 1e9)
    return _signature(status)


def _note_path(path: Path) -> Path:
    return home() / "checked" / hashlib.sha256(bytes(path.resolve())).hexdigest()


def _note(path: Path, signature: list[int], sha256: str) -> None:
    # Only a saving: a store that is full or read-only must still verify.
    with suppress(OSError):
        note = _note_path(path)
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, json.dumps({"signature": signature, "sha256": sha256}))


def _recall(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        note = json.loads(_note_path(path).read_text())
        if note["signature"] == _signature(path.stat()):
            return str(note["sha256"])
    return None
