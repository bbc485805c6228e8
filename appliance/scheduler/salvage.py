"""Tells whether a record is damaged, and makes a new one of the rows that are still whole."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from appliance.core.files import replacing
from appliance.scheduler.record import SPARE, DamagedRecord, Record
from appliance.scheduler.sqlite_pages import log_of, looks_whole, readable_rows, reading_address

# Without `id`, which comes first in a row and is only another name for its rowid.
_COLUMNS = {
    "notes": ("name", "value"),
    "sittings": ("started_at", "facts"),
    "loads": ("model", "at", "facts"),
    "calls": ("key", "model", "finished_at", "load_id", "reply", "request"),
    "samples": ("at", "model", "phase", "readings"),
}


def is_damaged(path: Path) -> bool:
    """Reads every row, since SQLite checks how its pages are linked, and not what they hold."""
    if not path.exists() or not path.stat().st_size:
        return False
    try:
        # A later format or a missing permission is no damage, and raises its own error.
        with Record(path, write=False), closing(sqlite3.connect(reading_address(path), uri=True)) as database:
            database.text_factory = bytes.decode
            if not log_of(path).exists() and not looks_whole(path):
                return True
            if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                return True
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")} & _COLUMNS.keys()
            return any(_table_of(row) != name for name in tables for row in database.execute(f"SELECT * FROM {name}"))
    except (DamagedRecord, UnicodeDecodeError):
        return True


def saved_notes(path: Path) -> Record:
    """Returns a record in memory with the intact notes of a damaged one."""
    record = Record(None)
    record.add_notes(**_notes_among([row for table, _, row in _whole_rows(path) if table == "notes"]))
    return record


def salvage(path: Path) -> None:
    """Replaces the file with its intact rows. The run is unfinished until a replay tells what it lacks."""
    with replacing(path) as scratch:
        notes = []
        with Record(scratch), closing(sqlite3.connect(scratch)) as database, database:  # Record makes the tables
            for table, rowid, row in _whole_rows(path):
                if table == "notes":
                    notes.append(row)
                    continue
                columns, values = ", ".join(_COLUMNS[table]), (rowid, *row[-len(_COLUMNS[table]) :])
                places = ", ".join("?" * len(values))
                database.execute(f"INSERT OR IGNORE INTO {table} (rowid, {columns}) VALUES ({places})", values)
            unplaced = "load_id NOT IN (SELECT id FROM loads) AND load_id IS NOT NULL"
            # A timing says nothing without the placement that it was taken on.
            timed = database.execute(f"SELECT key, request FROM calls WHERE {unplaced}")
            untrusted = [key for key, request in timed if json.loads(request).get("timed")]
            database.execute(f"UPDATE calls SET load_id = NULL WHERE {unplaced}")
        with Record(scratch) as record:
            record.add_notes(**_notes_among(notes))
            record.reopen(untrusted)
        for companion in (log_of(path), path.with_name(f"{path.name}-shm")):
            companion.unlink(missing_ok=True)


def _notes_among(rows: list[tuple[Any, ...]]) -> dict[str, Any]:
    spares_first = sorted(rows, key=lambda row: not row[0].startswith(SPARE))
    notes = {name.removeprefix(SPARE): json.loads(value) for name, value in spares_first}
    if not notes.keys() >= {"kind", "revision", "today", "settings"}:
        notes = {}  # the run cannot be identified, and must be started again
    return notes | {"salvaged": True}


def _whole_rows(path: Path) -> Iterator[tuple[str, int, tuple[Any, ...]]]:
    for rowid, row in readable_rows(path):
        if table := _table_of(row):
            yield table, rowid, row


def _table_of(row: tuple[Any, ...]) -> str | None:
    """Tells a row's table by its shape, since a page does not name it. Returns None for a damaged row."""
    if any(isinstance(value, str) and "\0" in value for value in row):
        return None
    with suppress(ValueError, RecursionError):
        match row:
            case str(), str(value):
                json.loads(value)
                return "notes"
            case None | int(), float() | int(), str(facts) if _is_object(facts):
                return "sittings"
            case float(), None | str(), None | str(), str(readings) if _is_object(readings):
                return "samples"
            case None | int(), str(), float() | int(), str(facts) if _is_object(facts):
                return "loads"
            case str(), str(), float() | int(), None | int(), str(reply), str(request):
                return "calls" if _is_object(reply) and _is_object(request) else None
    return None


def _is_object(text: str) -> bool:
    return isinstance(json.loads(text), dict)
