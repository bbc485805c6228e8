"""Reads the digests of all run folders. One that is damaged is named and skipped. Nothing is written."""

# ruff: noqa: PTH116, PTH123  # making a Path for each of thousands of files takes as long as reading them

import json
import os
import sqlite3
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from appliance.core.errors import ApplianceError
from appliance.core.run_folder import DIGEST, RECORD, RESULT
from appliance.core.wording import printable
from appliance.evals.common.digest import GRADED_ANSWER, Digest, parse_digest, record_state
from appliance.scheduler.record import Record
from appliance.scheduler.sqlite_pages import looks_whole

_DAMAGED = f"its {RECORD} is damaged"


@dataclass(frozen=True)
class Runs:
    digests: dict[str, Digest]  # by folder, oldest first
    skipped: dict[str, str]  # why, by folder


class _Skipped(Exception):
    pass


def read_runs(runs: Path) -> Runs:
    folders = sorted(entry.name for entry in os.scandir(runs) if entry.is_dir()) if runs.exists() else []
    by_start: dict[tuple[float, str], list[tuple[str, Digest]]] = defaultdict(list)
    skipped = {}
    for name in (name for name in folders if not name.startswith(".")):
        try:
            if printable(name) != name:
                raise _Skipped("its name is not plain text")
            digest = _digest_in(f"{runs}/{name}")
            by_start[digest.started_at, digest.kind].append((name, digest))
        except _Skipped as reason:
            skipped[printable(name)] = str(reason)
        except OSError as error:
            skipped[name] = f"it cannot be read: {error.strerror}"
    digests = {}
    for _, copies in sorted(by_start.items()):
        # After `--retry-failed`, one copy has more calls than the others.
        kept, digest = max(copies, key=lambda copy: copy[1].calls)
        digests[kept] = digest
        skipped |= {name: f"it is a copy of {kept}" for name, _ in copies if name != kept}
    return Runs(digests, dict(sorted(skipped.items())))


def _digest_in(folder: str) -> Digest:
    """Opening a record is slow, so that is done only if it has changed since its digest was written."""
    stored = None
    with suppress(OSError, ValueError), open(f"{folder}/{DIGEST}", "rb", buffering=0) as file:
        digest = parse_digest(file.read())
        if digest.result_bytes == os.stat(f"{folder}/{RESULT}").st_size and _is_valid(digest):
            stored = digest
            if digest.record_state and digest.record_state == record_state(folder):
                return digest
    record, result = Path(folder, RECORD), Path(folder, RESULT)
    if not record.is_file():
        raise _Skipped(f"it has no {RECORD}")
    if not result.is_file():
        raise _Skipped(f"it has no {RESULT}; `appliance resume` finishes it")
    if not looks_whole(record):
        raise _Skipped(_DAMAGED)
    try:
        with Record(record, write=False) as opened:
            if not opened.finished:
                raise _Skipped("it is unfinished; `appliance resume` finishes it")
            return stored or _derived(opened, result)
    except ApplianceError as error:
        raise _Skipped(str(error).replace(str(record), f"its {RECORD}").rstrip(".")) from error
    except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
        raise _Skipped(_DAMAGED) from error


def _is_valid(digest: Digest) -> bool:
    """Whether it can be pooled, and its identities are safe as file names."""
    known = {who.model for who in digest.models}
    players = [player for game in digest.games for player in game.players]
    return (
        0 <= digest.started_at < 2**36
        and all(model.encode().isalnum() for model in known)
        and known.issuperset(map(attrgetter("model"), [*digest.timings, *digest.pings, *digest.gradings, *players]))
        and all(each.answers and not len(each.answers) % GRADED_ANSWER.itemsize for each in digest.gradings)
    )


def _derived(record: Record, result: Path) -> Digest:
    """The digest of a run whose own is missing or stale. The imports are slow, and seldom needed."""
    from appliance.runs.digest import digest_of
    from appliance.runs.metadata import metadata_of, result_of

    try:
        json.loads(result.read_bytes())["kind"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _Skipped(f"its {RESULT} is damaged; `appliance report` writes it again") from error
    if (metadata := metadata_of(record)) and _is_valid(digest := digest_of(*result_of(Path(), record, metadata), 0)):
        return digest
    raise _Skipped(_DAMAGED)
