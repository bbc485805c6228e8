"""The record is a SQLite file with everything that a run observed. A run has no other state."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter

from appliance.core.calls import (
    INHERITED,
    OWN_PHASES,
    REPLACED,
    RETRY,
    Call,
    Choice,
    Prompt,
    Reply,
    Scoring,
    phase_of,
    recorded_fields,
)
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.observations import (
    Host,
    LoadFacts,
    Observations,
    Readings,
    RecordedCall,
    RecordedLoad,
    Sample,
    Serving,
)
from appliance.scheduler.migrations import upgraded_note, upgraded_reply, upgraded_request
from appliance.scheduler.sqlite_pages import PAGE_BYTES, reading_address

RECORD_FORMAT = 2
T = TypeVar("T")
SPARE = "spare:"  # begins the name of a note's second copy

# `sittings` holds the attempts: one row for each start or resume.
# `spare_notes` lies on other pages than `notes`, so that one lost page cannot take both copies of the settings.
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sittings (id INTEGER PRIMARY KEY, started_at REAL NOT NULL, facts TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS loads (id INTEGER PRIMARY KEY, model TEXT NOT NULL, at REAL NOT NULL, facts TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS calls (
    key TEXT PRIMARY KEY, model TEXT NOT NULL, finished_at REAL NOT NULL, load_id INTEGER REFERENCES loads,
    reply TEXT NOT NULL, request TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS samples (at REAL NOT NULL, model TEXT, phase TEXT, readings TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS spare_notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {RECORD_FORMAT};
COMMIT;
"""


class DamagedRecord(ApplianceError):
    def __init__(self, path: Path | None) -> None:
        super().__init__(f"{path} is damaged.")


class Record:
    def __init__(self, path: Path | None, *, write: bool = True) -> None:
        """Opens or creates the file. Without a path, the record is kept in memory."""
        self._path = path
        self._is_writable = write
        self.used_keys: set[str] | None = None  # whose replies the method got in its latest run or replay
        try:
            address = ":memory:" if not path else path.absolute().as_uri() if write else reading_address(path)
            self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
            [version] = self._database.execute("PRAGMA user_version").fetchone()
            if version > RECORD_FORMAT:
                raise InputError(f"{path} has format {version}; this release reads {RECORD_FORMAT}. Upgrade appliance.")
            if write:
                self._database.executescript(
                    f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                )
                if version < RECORD_FORMAT:  # older rows stay as they are, and are upgraded as they are read
                    self._database.executescript(_SCHEMA)
            self._is_empty = not (version or write)  # its writer was stopped before it made the tables
        except sqlite3.Error as error:
            if _shows_damage(error):
                raise DamagedRecord(path) from error
            raise ApplianceError(
                f"{path} cannot be opened as a record: {error}. Check the disk and the permissions."
            ) from error

    def __enter__(self) -> Self:
        return self

    def close(self) -> None:
        """May be called twice."""
        if self._is_writable:
            # Without a write-ahead log, the file can be copied alone and read from a read-only disk.
            with suppress(sqlite3.DatabaseError):
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close()
        if _shows_damage(error):
            raise DamagedRecord(self._path) from error

    def __len__(self) -> int:
        return self._value("SELECT count(*) FROM calls") or 0

    @cached_property
    def _keys(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM calls")}

    @property
    def finished(self) -> bool:
        return bool(self.note("finished")) and not self.note("retrying")

    def finish(self, outcome: Any) -> None:
        """Stores the outcome, and sets aside the replies that the method did not use."""
        if self.used_keys is not None:
            self._set_aside(REPLACED, [key for key in self._keys - self.used_keys if phase_of(key) not in OWN_PHASES])
        self.add_notes(outcome=outcome, checkpoint=None, finished=True, retrying=False, reported=False)

    def reopen(self, keys: Sequence[str]) -> None:
        """Has these calls asked again. Their replies stay under other keys, since they were paid for."""
        self.add_notes(checkpoint=None, finished=False, retrying=True)
        self._set_aside(RETRY, keys)

    def typed_note(self, name: str, kind: type[T]) -> T | None:
        return None if (value := self.note(name)) is None else _parsed(kind, value)

    def note(self, name: str) -> Any:
        stored = self._value("SELECT CAST(value AS BLOB) FROM notes WHERE name = ?", name)
        try:
            return None if stored is None else upgraded_note(name, json.loads(stored))
        except (ValueError, TypeError) as error:
            raise DamagedRecord(self._path) from error

    def add_notes(self, **notes: Any) -> None:
        rows = [(name, _json(value)) for name, value in notes.items()]
        # A replay restores the two large ones.
        spares = [(SPARE + name, value) for name, value in rows if name not in ("outcome", "checkpoint")]
        self._write("REPLACE INTO notes VALUES (?, ?)", *rows, commit=False)
        self._write("REPLACE INTO spare_notes VALUES (?, ?)", *spares)

    def call_under(self, key: str) -> tuple[str, Reply] | None:
        if key not in self._keys:
            return None
        request, reply = self._database.execute("SELECT request, reply FROM calls WHERE key = ?", (key,)).fetchone()
        return upgraded_request(request), _reply(reply)

    def call_in(self, row: int) -> tuple[str, str, Reply, int | None]:
        """Returns the row's key, stored request, reply and load."""
        query = "SELECT key, request, reply, load_id FROM calls WHERE rowid = ?"
        key, request, reply, load_id = self._database.execute(query, (row,)).fetchone()
        return key, upgraded_request(request), _reply(reply), load_id

    def requests(self) -> Iterator[tuple[int, str]]:
        """Yields each row's number and stored request, the newest first."""
        for row, request in self._database.execute("SELECT rowid, request FROM calls ORDER BY rowid DESC"):
            yield row, upgraded_request(request)

    def add_replies(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None) -> None:
        """Sets aside any reply that these keys have, since it answered another request."""
        rows = [(c.key, c.model.name, time.time(), load_id, _json(reply), stored_request(c)) for c, reply in answered]
        if outdated := [call.key for call, _ in answered if call.key in self._keys]:
            self._set_aside(REPLACED, outdated)
        self._write("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", *rows)
        self._keys.update(call.key for call, _ in answered)

    def add_own(self, phase: str, call: Call, reply: Reply, load_id: int | None = None) -> None:
        """Stores one of the scheduler's own calls, or a try that does not count."""
        last_row = self._value("SELECT max(rowid) FROM calls")
        self.add_replies([(replace(call, key=f"{phase}/{last_row or 0}/{call.key}"), reply)], load_id)

    def _set_aside(self, phase: str, keys: Collection[str]) -> None:
        self._write(f"UPDATE calls SET key = '{phase}/row' || rowid || '/' || key WHERE key = ?", *zip(keys))
        self._keys.difference_update(keys)

    def add_attempt(self, host: Host) -> None:
        self._write("INSERT INTO sittings VALUES (NULL, ?, ?)", (time.time(), _json(host)))

    def add_load(self, model: str, facts: LoadFacts) -> int:
        self._write("INSERT INTO loads VALUES (NULL, ?, ?, ?)", (model, time.time(), _json(facts)))
        return int(self._value("SELECT max(id) FROM loads"))

    def update_load(self, load_id: int, facts: LoadFacts) -> None:
        self._write("UPDATE loads SET facts = ? WHERE id = ?", (_json(facts), load_id))

    def add_sample(self, model: str | None, phase: str | None, readings: Readings) -> None:
        self._write("INSERT INTO samples VALUES (?, ?, ?, ?)", (time.time(), model, phase, _json(readings)))

    def calls(self, *models: str) -> list[RecordedCall]:
        where = f"WHERE model IN ({','.join('?' * len(models))})" if models else ""
        query = f"SELECT key, model, finished_at, load_id, reply FROM calls {where} ORDER BY rowid"
        rows = self._database.execute(query, models)
        return [RecordedCall(key, model, at, load_id, _reply(reply)) for key, model, at, load_id, reply in rows]

    def loads(self) -> list[RecordedLoad]:
        rows = self._database.execute("SELECT * FROM loads ORDER BY id")
        return [RecordedLoad(row, model, at, _parsed(LoadFacts, json.loads(text))) for row, model, at, text in rows]

    def attempts(self) -> list[Host]:
        rows = self._database.execute("SELECT facts FROM sittings ORDER BY id")
        return [_parsed(Host, json.loads(facts)) for (facts,) in rows]

    def samples(self) -> list[Sample]:
        rows = self._database.execute("SELECT * FROM samples ORDER BY rowid")
        return [Sample(at, model, phase, _parsed(Readings, json.loads(text))) for at, model, phase, text in rows]

    def serving(self) -> dict[str, Serving] | None:
        return self.typed_note("usage", dict[str, Serving])

    def observations(self) -> Observations:
        attempts_at = [at for (at,) in self._database.execute("SELECT started_at FROM sittings")]
        lists = self.calls(), self.loads(), self.attempts(), self.samples()
        notes = bool(self.note("salvaged")), None if self.finished else self.note("stopped")
        return Observations(*lists, self.serving() or {}, attempts_at, *notes, self._prompt)

    def inherit(self, earlier: "Record", names: Mapping[str, str]) -> int:
        """Copies another run's replies, for `ReplyCache` to find. `names` gives each model's name there.

        Left out are timed calls, and what the store keeps of a reference, since that holds for one engine only.
        """
        rows: list[tuple[object, ...]] = []
        for name, there in names.items():
            query = "SELECT key, finished_at, reply, request FROM calls WHERE model = ? ORDER BY rowid"
            for key, at, text, stored in earlier._database.execute(query, (there,)):
                reply, request = _reply(text), json.loads(upgraded_request(stored))
                is_usable = phase_of(key) == INHERITED or phase_of(key) not in OWN_PHASES
                if is_usable and not (reply.failure or request.get("timed") or "text" in request.get("form", {})):
                    copy = replace(reply, details=replace(reply.details, reused=True))
                    rows.append(
                        (f"{INHERITED}/{len(rows)}", name, at, None, _json(copy), _json(request | {"model": name}))
                    )
        self._write("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", *rows, commit=False)
        self.add_notes(inherited=True)
        return len(rows)

    def _prompt(self, key: str) -> Prompt:
        request = json.loads(self._value("SELECT request FROM calls WHERE key = ?", key))
        form = request.get("form") or {}
        if kind := Choice if "options" in form else Scoring if "distribution" in form else None:
            request["form"] = _parsed(kind, form)  # pydantic would take it for a schema
        return _parsed(Prompt, request)

    def _value(self, query: str, *parameters: object) -> Any:
        row = None if self._is_empty else self._database.execute(query, parameters).fetchone()
        return row[0] if row else None

    def _write(self, statement: str, *rows: Sequence[object], commit: bool = True) -> None:
        try:
            with self._database if commit else nullcontext():
                self._database.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            raise OperatorError(f"Cannot write {self._path}: {error}. Check that the disk has room.") from error


def _shows_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _json(value: Any) -> str:
    return json.dumps(value, default=recorded_fields, separators=(",", ":"))


def stored_request(call: Call) -> str:
    return _json({"model": call.model.name, "seed": call.seed, **recorded_fields(call.prompt)})


def _reply(text: str) -> Reply:
    return _parsed(Reply, upgraded_reply(json.loads(text)))


_adapter = cache(TypeAdapter[Any])


def _parsed(kind: type[T], value: object) -> T:
    parsed: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    return parsed
