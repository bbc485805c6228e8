"""The record: everything a run observed, and its only state."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from appliance.core.calls import OWN_PHASES, RETRY, Call, Reply, phase_of
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.models import recorded_fields

RECORD_FORMAT = 1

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
            address = f"{path.absolute().as_uri()}?mode={'rwc' if write else 'ro'}" if path else ":memory:"
            self._database = sqlite3.connect(address, uri=True)
            [version] = self._database.execute("PRAGMA user_version").fetchone()
            if version > RECORD_FORMAT:
                raise InputError(f"{path} has format {version}; this release reads {RECORD_FORMAT}. Upgrade appliance.")
            if write:
                self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
                if not version:
                    self._database.executescript(_SCHEMA)
            self._keys = {key for (key,) in self._database.execute("SELECT key FROM calls")}
            self._length = len(self._keys)
        except sqlite3.Error as error:
            raise ApplianceError(f"{path} cannot be opened as a record: {error}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._write:
            # Back to one file, which can be copied alone and read from a read-only disk.
            with suppress(sqlite3.OperationalError):
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()

    def __len__(self) -> int:
        return self._length

    def note(self, name: str) -> Any:
        row = self._database.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def add_notes(self, **notes: Any) -> None:
        with self._writing() as database:
            database.executemany("REPLACE INTO notes VALUES (?, ?)", [(k, _json(v)) for k, v in notes.items()])

    def recall(self, call: Call) -> Reply | None:
        if call.key not in self._keys:
            return None
        request, reply = self._database.execute(
            "SELECT request, reply FROM calls WHERE key = ?", (call.key,)
        ).fetchone()
        if request != _request(call):
            if self.note("retrying"):  # it followed from a failure that is now asked again
                self._set_aside([call.key])
                return None
            raise ApplianceError(
                f"The request {call.key} is not the one in the record, so its reply would not belong to it. "
                "Finish this run with the release that began it, or start again with --fresh."
            )
        return _reply(reply)

    def request(self, key: str) -> dict[str, Any] | None:
        row = self._database.execute("SELECT request FROM calls WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def add_replies(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None) -> None:
        rows = [(c.key, c.model.name, time.time(), load_id, _json(reply), _request(c)) for c, reply in answered]
        with self._writing() as database:
            database.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._keys.update(call.key for call, _ in answered)
        self._length += len(answered)

    def add_own(self, phase: str, call: Call, reply: Reply, load_id: int | None = None) -> None:
        """A call that no method asked for, or an attempt that does not count."""
        self.add_replies([(replace(call, key=f"{phase}/{len(self)}/{call.key}"), reply)], load_id)

    def forget_failures(self) -> int:
        """So that they are asked again. They stay in the record, under other keys."""
        failed = [c.key for c in self.calls() if c.reply.failure and phase_of(c.key) not in OWN_PHASES]
        if failed:
            self.add_notes(retrying=True)
            self._set_aside(failed)
        return len(failed)

    def _set_aside(self, keys: list[str]) -> None:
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
