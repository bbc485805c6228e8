"""Hashes large files in parallel, and caches each SHA256 until its file changes."""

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
# File times come from a coarse clock, so two writes within this time can get the same timestamp.
_SETTLED_NS = 20_000_000


def chunks_of(path: Path) -> Iterator[memoryview]:
    """The chunks share one buffer, so each overwrites the last."""
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    with path.open("rb", buffering=0) as file:
        while length := file.readinto(buffer):
            yield buffer[:length]


def parse_sha256(text: str) -> str:
    """Accepts a hash in any letter case, with or without a `sha256:` prefix."""
    digest = text.strip().casefold().removeprefix("sha256:").removeprefix("sha256-").strip()
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(f"{text[:80]} is no SHA256, which has 64 hexadecimal digits. Copy it again.")
    return digest


def sha256_of(paths: Sequence[Path], progress: ByteProgress = silent, *, reread: bool = False) -> list[str]:
    """Unless `reread` is set, a file that is unchanged since it was last hashed is not read again."""
    digests = {path: None if reread else _read_cache(path) for path in paths}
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
    _write_cache(path, before, digest.hexdigest())
    return digest.hexdigest()


def cache_hash(path: Path, sha256: str) -> None:
    """Caches a hash that is known already, as after a download."""
    _write_cache(path, _settled_signature(path), sha256)


def signatures(paths: Sequence[Path]) -> list[list[int] | None]:
    """Returns for each file a value that any write changes, even one that is undone later."""
    return [_signature(path.stat()) if path.exists() else None for path in paths]


def _signature(status: os.stat_result) -> list[int]:
    # A program can restore the modification time, but not the change time.
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _settled_signature(path: Path) -> list[int]:
    status = path.stat()
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NS:
        time.sleep(_SETTLED_NS / 1e9)
    return _signature(status)


def _cache_path(path: Path) -> Path:
    return home() / "checked" / hashlib.sha256(bytes(path.resolve())).hexdigest()


def _write_cache(path: Path, signature: list[int], sha256: str) -> None:
    # The cache is optional: a store that is full or read-only must still verify.
    with suppress(OSError):
        entry = _cache_path(path)
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(entry, json.dumps({"signature": signature, "sha256": sha256}))


def _read_cache(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        entry = json.loads(_cache_path(path).read_text())
        if entry["signature"] == _signature(path.stat()):
            return str(entry["sha256"])
    return None
