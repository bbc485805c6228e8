"""The record: everything a run observed, and its only state."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter

from appliance.core.calls import (
    CHECK,
    OWN_PHASES,
    REPLACED,
    RETRY,
    WARM_UP,
    Call,
    Prompt,
    Reply,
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
from appliance.scheduler.sqlite_pages import PAGE_BYTES, log_of

RECORD_FORMAT = 2
T = TypeVar("T")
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


class Record:
    def __init__(self, path: Path | None, *, write: bool = True) -> None:
        """Without a path it lives in memory."""
        self._path = path
        self._write = write
        self._asked: set[str] = set()  # keys that the method has asked since the record was opened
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
                if not version:
                    self._database.executescript(_SCHEMA)
                elif version < RECORD_FORMAT:  # its rows stay as they are, and are upgraded as they are read
                    self._database.execute(f"PRAGMA user_version = {RECORD_FORMAT}")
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
        self._set_aside(REPLACED, sorted(key for key in self._keys - self._asked if phase_of(key) not in OWN_PHASES))
        self.add_notes(outcome=outcome, finished=True, retrying=False, reported=False)

    def reopen(self, keys: Sequence[str]) -> None:
        """These calls will be asked again. Their replies stay under other keys, since they were paid for."""
        self.add_notes(finished=False, retrying=True)
        self._set_aside(RETRY, keys)

    def typed_note(self, name: str, kind: type[T]) -> T | None:
        return None if (value := self.note(name)) is None else _parsed(kind, value)

    def note(self, name: str) -> Any:
        if self._is_empty:
            return None
        row = self._database.execute("SELECT CAST(value AS BLOB) FROM notes WHERE name = ?", (name,)).fetchone()
        try:
            return upgraded_note(name, json.loads(row[0])) if row else None
        except (ValueError, TypeError) as error:
            raise DamagedRecord(self._path) from error

    def add_notes(self, **notes: Any) -> None:
        rows = [(name, _json(value)) for name, value in notes.items()]
        spares = [(SPARE + name, value) for name, value in rows if name != "outcome"]  # a replay gives that again
        with self._writing() as database:
            database.executemany("REPLACE INTO notes VALUES (?, ?)", rows)
            database.executemany("REPLACE INTO spare_notes VALUES (?, ?)", spares)

    def reply_to(self, call: Call) -> Reply | None:
        """The reply under the call's own key, if it answers the same request."""
        if call.key not in self._keys:
            return None
        recorded, reply = self._database.execute(
            "SELECT request, reply FROM calls WHERE key = ?", (call.key,)
        ).fetchone()
        if recorded != (request := _request(call)) and _fingerprint(recorded) != _fingerprint(request):
            return None
        self._asked.add(call.key)
        return _reply(reply)

    def reuse(self, call: Call) -> Reply | None:
        """What an earlier attempt got from the same model for the same request, under whichever key."""
        if (reply := self.reply_to(call)) is not None:
            return reply
        earlier = self._earlier_rows
        if call.key in self._keys:
            self._set_aside(REPLACED, [call.key])
        # These two measure the moment at which they are made.
        if (
            not earlier
            or call.prompt.timed
            or call.prompt.once
            or not (row := earlier.get(_fingerprint(_request(call))))
        ):
            return None
        text, load_id = self._database.execute("SELECT reply, load_id FROM calls WHERE rowid = ?", (row,)).fetchone()
        reply = replace(reply := _reply(text), details=replace(reply.details, reused=True))
        self.add_replies([(call, reply)], load_id)
        return reply

    @cached_property
    def _earlier_rows(self) -> dict[bytes, int]:
        """By request. It is read before the first new call, so that the order in which those finish changes nothing."""
        rows = self._database.execute("SELECT rowid, key, reply, request FROM calls")
        return {
            _fingerprint(request): row
            for row, key, reply, request in rows
            if phase_of(key) not in (CHECK, WARM_UP, RETRY) and not json.loads(reply).get("failure")
        }

    def add_replies(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None) -> None:
        rows = [(c.key, c.model.name, time.time(), load_id, _json(reply), _request(c)) for c, reply in answered]
        with self._writing() as database:
            database.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._keys.update(call.key for call, _ in answered)
        self._asked.update(call.key for call, _ in answered)

    def add_own(self, phase: str, call: Call, reply: Reply, load_id: int | None = None) -> None:
        """A call that no method asked for, or an attempt that does not count."""
        [last_row] = self._database.execute("SELECT max(rowid) FROM calls").fetchone()
        self.add_replies([(replace(call, key=f"{phase}/{last_row or 0}/{call.key}"), reply)], load_id)

    def _set_aside(self, phase: str, keys: Sequence[str]) -> None:
        with self._writing() as database:
            database.executemany(
                f"UPDATE calls SET key = '{phase}/row' || rowid || '/' || key WHERE key = ?", [(key,) for key in keys]
            )
        self._keys.difference_update(keys)

    def add_attempt(self, host: Host) -> None:
        with self._writing() as database:
            database.execute("INSERT INTO sittings VALUES (NULL, ?, ?)", (time.time(), _json(host)))

    def add_load(self, model: str, facts: LoadFacts) -> int:
        with self._writing() as database:
            row = (model, time.time(), _json(facts))
            return database.execute("INSERT INTO loads VALUES (NULL, ?, ?, ?)", row).lastrowid or 0

    def update_load(self, load_id: int, facts: LoadFacts) -> None:
        with self._writing() as database:
            database.execute("UPDATE loads SET facts = ? WHERE id = ?", (_json(facts), load_id))

    def add_sample(self, model: str | None, phase: str | None, readings: Readings) -> None:
        with self._writing() as database:
            database.execute("INSERT INTO samples VALUES (?, ?, ?, ?)", (time.time(), model, phase, _json(readings)))

    def calls(self) -> list[RecordedCall]:
        rows = self._database.execute("SELECT key, model, finished_at, load_id, reply FROM calls ORDER BY rowid")
        return [RecordedCall(key, model, at, load_id, _reply(reply)) for key, model, at, load_id, reply in rows]

    def loads(self) -> list[RecordedLoad]:
        rows = self._database.execute("SELECT * FROM loads ORDER BY id")
        return [
            RecordedLoad(load_id, model, at, _parsed(LoadFacts, json.loads(facts)))
            for load_id, model, at, facts in rows
        ]

    def attempts(self) -> list[Host]:
        rows = self._database.execute("SELECT facts FROM sittings ORDER BY id")
        return [_parsed(Host, json.loads(facts)) for (facts,) in rows]

    def samples(self) -> list[Sample]:
        rows = self._database.execute("SELECT * FROM samples ORDER BY rowid")
        return [Sample(at, model, phase, _parsed(Readings, json.loads(text))) for at, model, phase, text in rows]

    def serving(self) -> dict[str, Serving] | None:
        return self.typed_note("usage", dict[str, Serving])

    def observations(self) -> Observations:
        [started_at] = self._database.execute("SELECT min(started_at) FROM sittings").fetchone()
        lists = self.calls(), self.loads(), self.attempts(), self.samples()
        return Observations(*lists, self.serving() or {}, started_at or 0.0, bool(self.note("salvaged")), self._prompt)

    def _prompt(self, key: str) -> Prompt:
        [request] = self._database.execute("SELECT request FROM calls WHERE key = ?", (key,)).fetchone()
        return _parsed(Prompt, json.loads(request))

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
    return _json({"model": call.model.name, "seed": call.seed, **recorded_fields(call.prompt)})


def _fingerprint(request: str) -> bytes:
    """Equal for requests that ask the same. Within a record, a model's name stands for one identity."""
    asked = upgraded_request(json.loads(request))
    if not asked["generation"]["temperature"]:
        del asked["seed"]  # nothing is drawn
    return hashlib.sha256(json.dumps(asked).encode()).digest()


def _reply(text: str) -> Reply:
    return _parsed(Reply, upgraded_reply(json.loads(text)))


_adapter = cache(TypeAdapter[Any])


def _parsed(kind: type[T], value: object) -> T:
    parsed: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    return parsed


def looks_whole(path: Path) -> bool:
    """Whether the file is a database of the length that its header states. Far quicker than opening it."""
    with path.open("rb", buffering=0) as file:
        header, size = file.read(32), file.seek(0, os.SEEK_END)
    return header.startswith(b"SQLite format 3\0") and size >= int.from_bytes(header[16:18]) * int.from_bytes(
        header[28:]
    )
