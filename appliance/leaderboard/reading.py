"""Reads the digests of all run folders. One that is damaged is named and skipped. Nothing is written."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from appliance.core.errors import ApplianceError
from appliance.core.run_folder import DIGEST, RECORD, RESULT
from appliance.core.wording import printable
from appliance.evals.common.digest import GRADED_ANSWER, Digest, parse_digest
from appliance.scheduler.record import Record
from appliance.scheduler.sqlite_pages import looks_whole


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
            digest = _digest_in(runs / name)
            by_start[digest.started_at, digest.kind].append((name, digest))
        except _Skipped as reason:
            skipped[printable(name)] = str(reason)
        except OSError as error:
            skipped[name] = f"it cannot be read: {error.strerror}"
    digests = {}
    for _, copies in sorted(by_start.items()):
        # After `--retry-failed`, one of them knows more.
        kept, digest = max(copies, key=lambda copy: copy[1].calls)
        digests[kept] = digest
        skipped |= {name: f"it is a copy of {kept}" for name, _ in copies if name != kept}
    return Runs(digests, dict(sorted(skipped.items())))


def _digest_in(folder: Path) -> Digest:
    record, result = folder / RECORD, folder / RESULT
    if not record.is_file():
        raise _Skipped(f"it has no {RECORD}")
    if not result.is_file():
        raise _Skipped(f"it has no {RESULT}; `appliance resume` finishes it")
    if not looks_whole(record):
        raise _Skipped(f"its {RECORD} is damaged")
    with _opened(record) as opened:
        if not opened.finished:
            raise _Skipped("it is unfinished; `appliance resume` finishes it")
    with suppress(OSError, ValueError):
        digest = parse_digest((folder / DIGEST).read_bytes())
        if digest.result_bytes == result.stat().st_size and _is_closed(digest):
            return digest
    return _from_record(folder)


def _is_closed(digest: Digest) -> bool:
    """Whether it can be pooled, and its identities can name pages."""
    known = {who.model for who in digest.models if who.model.isascii() and who.model.isalnum()}
    parts: tuple[Sequence[Any], ...] = (
        digest.models,
        digest.timings,
        digest.pings,
        digest.gradings,
        *(game.players for game in digest.games),
    )
    if any(not each.answers or len(each.answers) % GRADED_ANSWER.itemsize for each in digest.gradings):
        return False
    return 0 <= digest.started_at < 2**36 and all(each.model in known for part in parts for each in part)


def _from_record(folder: Path) -> Digest:
    """For a run whose digest is missing or stale. The imports are slow, and most leaderboards need neither."""
    from appliance.runs.digest import digest_of
    from appliance.runs.metadata import metadata_of, result_of

    try:
        json.loads((folder / RESULT).read_bytes())["kind"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _Skipped(f"its {RESULT} is damaged; `appliance report` writes it again") from error
    with _opened(folder / RECORD) as record:
        if metadata := metadata_of(record):
            digest = digest_of(*result_of(record, metadata), 0)
            if _is_closed(digest):
                return digest
    raise _Skipped(f"its {RECORD} is damaged")


@contextmanager
def _opened(path: Path) -> Iterator[Record]:
    try:
        with Record(path, write=False) as record:
            yield record
    except ApplianceError as error:
        raise _Skipped(str(error).replace(str(path), f"its {RECORD}").rstrip(".")) from error
    except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
        raise _Skipped(f"its {RECORD} is damaged") from error
