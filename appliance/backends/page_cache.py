"""Brings the next model's files into the page cache while this one works."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_CHUNK_BYTES = 64 * 2**20


async def read_ahead(paths: Sequence[Path], most_bytes: int) -> None:
    with suppress(OSError):  # the load will say what is wrong with the file
        for path in paths:
            length = min(path.stat().st_size, most_bytes)
            most_bytes -= length
            for start in range(0, length, _CHUNK_BYTES):
                await asyncio.to_thread(_read, path, start)


def _read(path: Path, start: int) -> None:
    """Without copying. It opens the file itself, because it may outlive a cancelled caller."""
    with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
        os.sendfile(nowhere.fileno(), file.fileno(), start, _CHUNK_BYTES)
