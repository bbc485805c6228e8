"""Reads rows straight from the pages of a SQLite file, as the shell's `.recover` does, which Python's module lacks.

SQLite reaches a row only through the header and the pages above it, so one lost page can hide a whole table from it.
The layout is that of https://www.sqlite.org/fileformat2.html.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

PAGE_BYTES = 4096  # SQLite's default, and that of every record

_TABLE_LEAF = 13
_LOG_HEADER, _FRAME_HEADER = 32, 24
_MOST_LOCAL, _LEAST_LOCAL = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23  # of a row's bytes, on its own page
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}


def log_of(path: Path) -> Path:
    """Returns the path of the write-ahead log, which holds the latest pages until the database is closed."""
    return path.with_name(f"{path.name}-wal")


def reading_address(path: Path) -> str:
    # SQLite would create a log beside a database that was not closed, which a read-only folder forbids.
    immutable = not log_of(path).exists() and not os.access(path.parent, os.W_OK)
    return f"{path.absolute().as_uri()}?mode=ro&immutable={immutable:d}"


def readable_rows(path: Path) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yields the rowid and values of every row in every table. The values may be damaged."""
    with ExitStack() as stack:
        main, log = (
            stack.enter_context(mmap.mmap(stack.enter_context(file.open("rb")).fileno(), 0, access=mmap.ACCESS_READ))
            if file.exists() and file.stat().st_size
            else b""
            for file in (path, log_of(path))
        )
        pages = _Pages(main, log)
        for number in sorted(pages.numbers - pages.free()):
            if (page := pages[number])[0] != _TABLE_LEAF:
                continue
            for pointer in range(8, min(8 + 2 * _number(page, 3, 2), PAGE_BYTES), 2):
                with suppress(ValueError, LookupError, struct.error):
                    yield _row(pages, page, _number(page, pointer, 2))


class _Pages:
    def __init__(self, main: mmap.mmap | bytes, log: mmap.mmap | bytes) -> None:
        self._places = {number: (main, at) for number, at in enumerate(range(0, len(main), PAGE_BYTES), 1)}
        uncommitted = {}
        for at in range(_LOG_HEADER, len(log) - _FRAME_HEADER, _FRAME_HEADER + PAGE_BYTES):
            if log[at + 8 : at + 16] == log[16:24]:  # frames with another salt are left over from an earlier log
                uncommitted[_number(log, at)] = log, at + _FRAME_HEADER
                if _number(log, at + 4):
                    self._places |= uncommitted
                    uncommitted = {}
        self.numbers = self._places.keys()

    def __getitem__(self, number: int) -> bytes:
        file, at = self._places[number]
        return file[at : at + PAGE_BYTES].ljust(PAGE_BYTES, b"\0")

    def free(self) -> set[int]:
        """Returns the pages of the freelist, which may still hold old versions of rows."""
        free: set[int] = set()
        with suppress(KeyError):
            trunk = _number(self[1], 32)
            while trunk and trunk not in free:
                page = self[trunk]
                free |= {trunk, *(_number(page, at) for at in range(8, PAGE_BYTES, 4)[: _number(page, 4)])}
                trunk = _number(page, 0)
        return free


def _row(pages: _Pages, page: bytes, at: int) -> tuple[int, tuple[Any, ...]]:
    length, at = _varint(page, at)
    rowid, at = _varint(page, at)
    if length > len(pages.numbers) * PAGE_BYTES or rowid >= 2**62:
        raise ValueError("no such row fits into the file")
    local = length if length <= _MOST_LOCAL else _LEAST_LOCAL + (length - _LEAST_LOCAL) % (PAGE_BYTES - 4)
    local = local if local <= _MOST_LOCAL else _LEAST_LOCAL
    payload, following = bytearray(page[at : at + local]), _number(page, at + local)
    while len(payload) < length:
        overflow = pages[following]
        payload += overflow[4 : 4 + length - len(payload)]
        following = _number(overflow, 0)
    return rowid, tuple(_values(bytes(payload)))


def _values(payload: bytes) -> Iterator[Any]:
    header_end, in_header = _varint(payload, 0)
    at = header_end
    while in_header < header_end:
        kind, in_header = _varint(payload, in_header)
        if kind >= 13 and kind % 2:
            yield payload[at : (at := at + (kind - 13) // 2)].decode()
        elif kind == 7:
            yield struct.unpack(">d", payload[at : (at := at + 8)])[0]
        elif kind in _INTEGER_BYTES:
            yield int.from_bytes(payload[at : (at := at + _INTEGER_BYTES[kind])], signed=True)
        else:
            yield _CONSTANTS[kind]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the value and the offset after it."""
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | data[end - 1] & 0x7F
        if data[end - 1] < 0x80:
            return value, end
    return value << 8 | data[at + 8], at + 9


def _number(data: mmap.mmap | bytes, at: int, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size])


def looks_whole(path: Path) -> bool:
    """Tells whether the file is a database of the length that its header states, far faster than opening it."""
    with path.open("rb", buffering=0) as file:
        header, size = file.read(32), file.seek(0, os.SEEK_END)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:])
    return header.startswith(b"SQLite format 3\0") and size >= page_bytes * pages
