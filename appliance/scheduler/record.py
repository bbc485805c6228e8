"""The record: everything a run observed, and its only state."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from appliance.core.calls import RETRY, Call, Reply
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.models import recorded_fields
from appliance.scheduler.sqlite_pages import PAGE_BYTES, log_of

RECORD_FORMAT = 1
SPARE = "spare:"  # begins the name of a note's second copy

_SCHEMA = f"""
BEGIN;
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sittings (id INTEGER PRIMARY KEY, started_at REAL NOT NULL, facts TEXT NOT NULL);
CREATE TABLE loads (id INTEGER PRIMARY KEY, model TEXT NOT NULL, at REAL NOT NULL, facts TEXT NOT NULL);
CREATE TABLE calls (
    key TEXT PRIMARY KEY, model TEXT NOT NULL, finished_at REAL NOT NULL, load_id INTEGER REFERENCES loads,
    reply TEXT NOT NULL, request TEXT NOT NULL
);
CREATE TABLE samples (at REAL NOT NULL, model TEXT, phase TEXT, readings TEXT NOT NULL);
PRAGMA user_version = {RECORD_FORMAT};
COMMIT;
"""
# A table has pages of its own, so no single lost page takes the settings with it, without which no call can be used.
_SPARE_NOTES = "CREATE TABLE IF NOT EXISTS spare_notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)"


class DamagedRecord(ApplianceError):
    def __init__(self, path: Path | None) -> None:
        super().__init__(f"{path} is damaged.")


@dataclass(frozen=True)
class RecordedCall:
    key: str
    model: str
    finished_at: float
    load_id: int | None
    reply: Reply


@dataclass(frozen=True)
class RecordedLoad:
    id: int
    model: str
    at: float
    facts: dict[str, Any]


@dataclass(frozen=True)
class Sample:
    at: float
    model: str | None
    phase: str | None
    readings: dict[str, Any]


class Record:
    def __init__(self, path: Path | None, *, write: bool = True) -> None:
        """Without a path it lives in memory."""
        self._path = path
        self._write = write
        try:
            address = ":memory:" if not path else path.absolute().as_uri() if write else reading_address(path)
            self._database = sqlite3.connect(address, uri=True)
            [version] = self._database.execute("PRAGMA user_version").fetchone()
            if version > RECORD_FORMAT:
                raise InputError(f"{path} has format {version}; this release reads {RECORD_FORMAT}. Upgrade appliance.")
            if write:
                self._database.executescript(
                    f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                )
                if not version:
                    self._database.executescript(_SCHEMA)
                self._database.execute(_SPARE_NOTES)
            self._is_empty = not (version or write)  # its writer was stopped before it made the tables
        except sqlite3.Error as error:
            if _shows_damage(error):
                raise DamagedRecord(path) from error
            raise ApplianceError(
                f"{path} cannot be opened as a record: {error}. Check the disk and the permissions."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._write:
            # Back to one file, which can be copied alone and read from a read-only disk.
            with suppress(sqlite3.DatabaseError):
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()
        if _shows_damage(error):
            raise DamagedRecord(self._path) from error

    def __len__(self) -> int:
        return 0 if self._is_empty else int(self._database.execute("SELECT count(*) FROM calls").fetchone()[0])

    @cached_property
    def _keys(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM calls")}

    @property
    def finished(self) -> bool:
        """No file beside the record has a say in this."""
        return bool(self.note("finished")) and not self.note("retrying")

    def finish(self, outcome: Any) -> None:
        self.add_notes(outcome=outcome, finished=True, retrying=False, reported=False)

    def reopen(self, keys: Sequence[str]) -> None:
        """These calls will be asked again, and so will any whose request then changes. All stay, under other keys."""
        self.add_notes(finished=False, retrying=True)
        self._set_aside(keys)

    def note(self, name: str) -> Any:
        if self._is_empty:
            return None
        row = self._database.execute("SELECT CAST(value AS BLOB) FROM notes WHERE name = ?", (name,)).fetchone()
        try:
            return json.loads(row[0]) if row else None
        except (ValueError, TypeError) as error:
            raise DamagedRecord(self._path) from error

    def add_notes(self, **notes: Any) -> None:
        rows = [(name, _json(value)) for name, value in notes.items()]
        spares = [(SPARE + name, value) for name, value in rows if name != "outcome"]  # a replay gives that again
        with self._writing() as database:
            database.executemany("REPLACE INTO notes VALUES (?, ?)", rows)
            database.executemany("REPLACE INTO spare_notes VALUES (?, ?)", spares)

    def reply_to(self, call: Call) -> Reply | None:
        """None too where the key was recorded with another request."""
        if call.key not in self._keys:
            return None
        request, reply = self._database.execute(
            "SELECT request, reply FROM calls WHERE key = ?", (call.key,)
        ).fetchone()
        return _reply(reply) if request == _request(call) else None

    def recall(self, call: Call) -> Reply | None:
        if (reply := self.reply_to(call)) is None and call.key in self._keys:
            if self.note("retrying"):  # it followed from a failure that is now asked again
                self._set_aside([call.key])
                return None
            raise ApplianceError(
                f"The request {call.key} is not the one in the record, so its reply would not belong to it. "
                "Finish this run with the release that began it, or start again with --fresh."
            )
        return reply

    def request(self, key: str) -> dict[str, Any] | None:
        row = self._database.execute("SELECT request FROM calls WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def add_replies(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None) -> None:
        rows = [(c.key, c.model.name, time.time(), load_id, _json(reply), _request(c)) for c, reply in answered]
        with self._writing() as database:
            database.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._keys.update(call.key for call, _ in answered)

    def add_own(self, phase: str, call: Call, reply: Reply, load_id: int | None = None) -> None:
        """A call that no method asked for, or an attempt that does not count."""
        [last_row] = self._database.execute("SELECT max(rowid) FROM calls").fetchone()
        self.add_replies([(replace(call, key=f"{phase}/{last_row or 0}/{call.key}"), reply)], load_id)

    def _set_aside(self, keys: Sequence[str]) -> None:
        with self._writing() as database:
            database.executemany(
                f"UPDATE calls SET key = '{RETRY}/row' || rowid || '/' || key WHERE key = ?", [(key,) for key in keys]
            )
        self._keys.difference_update(keys)

    def add_sitting(self, facts: dict[str, Any]) -> None:
        with self._writing() as database:
            database.execute("INSERT INTO sittings VALUES (NULL, ?, ?)", (time.time(), _json(facts)))

    def add_load(self, model: str, facts: dict[str, Any]) -> int:
        with self._writing() as database:
            row = (model, time.time(), _json(facts))
            return database.execute("INSERT INTO loads VALUES (NULL, ?, ?, ?)", row).lastrowid or 0

    def update_load(self, load_id: int, facts: dict[str, Any]) -> None:
        with self._writing() as database:
            database.execute("UPDATE loads SET facts = ? WHERE id = ?", (_json(facts), load_id))

    def add_sample(self, model: str | None, phase: str | None, readings: dict[str, Any]) -> None:
        with self._writing() as database:
            database.execute("INSERT INTO samples VALUES (?, ?, ?, ?)", (time.time(), model, phase, _json(readings)))

    def calls(self) -> list[RecordedCall]:
        rows = self._database.execute("SELECT key, model, finished_at, load_id, reply FROM calls ORDER BY rowid")
        return [RecordedCall(key, model, at, load_id, _reply(reply)) for key, model, at, load_id, reply in rows]

    def loads(self) -> list[RecordedLoad]:
        rows = self._database.execute("SELECT * FROM loads ORDER BY id")
        return [RecordedLoad(load_id, model, at, json.loads(facts)) for load_id, model, at, facts in rows]

    def sittings(self) -> list[dict[str, Any]]:
        return [json.loads(facts) for (facts,) in self._database.execute("SELECT facts FROM sittings ORDER BY id")]

    def started_at(self) -> float | None:
        at: float | None = self._database.execute("SELECT min(started_at) FROM sittings").fetchone()[0]
        return at

    def samples(self) -> list[Sample]:
        rows = self._database.execute("SELECT * FROM samples ORDER BY rowid")
        return [Sample(at, model, phase, json.loads(readings)) for at, model, phase, readings in rows]

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise OperatorError(f"Cannot write {self._path}: {error}. Check that the disk has room.") from error


def reading_address(path: Path) -> str:
    """SQLite wants to make a log beside a record that was not closed, which a read-only folder does not allow."""
    immutable = not log_of(path).exists() and not os.access(path.parent, os.W_OK)
    return f"{path.absolute().as_uri()}?mode=ro&immutable={immutable:d}"


def _shows_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _json(value: Any) -> str:
    return json.dumps(value, default=recorded_fields, separators=(",", ":"))


def _request(call: Call) -> str:
    return _json({"model": call.model.name, "seed": call.seed, **vars(call.prompt)})


def _reply(text: str) -> Reply:
    fields = json.loads(text)
    return Reply(**fields | {"probabilities": fields["probabilities"] and tuple(fields["probabilities"])})


def looks_whole(path: Path) -> bool:
    """Whether the file is a database of the length that its header states. Far quicker than opening it."""
    with path.open("rb", buffering=0) as file:
        header, size = file.read(32), file.seek(0, os.SEEK_END)
    return header.startswith(b"SQLite format 3\0") and size >= int.from_bytes(header[16:18]) * int.from_bytes(
        header[28:]
    )
