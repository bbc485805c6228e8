"""Finds and makes run folders."""

import itertools
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import holding
from appliance.core.settings import Settings
from appliance.engine.record import Record
from appliance.report.folder import DIGEST, PAGE, RECORD, RESULT, RUNS, SUMMARY
from appliance.report.observed import beginning


def existing_run(run: Path) -> Path:
    for folder in (run, RUNS / run, run.parent if run.is_file() else run):
        if (folder / RECORD).is_file():
            return folder
    raise InputError(f"{run} is no run folder: it has no {RECORD}. Runs lie in {RUNS}/, unless --out was given.")


def recorded_runs(*, finished_too: bool = False) -> Iterator[tuple[Path, Settings]]:
    """The newest first."""
    for path in sorted(RUNS.glob(f"*/{RECORD}"), reverse=True):
        if finished_too or not path.with_name(RESULT).exists():
            with suppress(ApplianceError), Record(path, write=False) as record:
                if begun := beginning(record):
                    yield path.parent, begun.settings


def folder_for(settings: Settings, stem: str, out: Path | None, fresh: bool) -> Path:
    """An unfinished run of the same settings, unless a fresh one is wanted; otherwise a new folder."""
    if out is not None:
        _check_free(out)
        out.mkdir(parents=True, exist_ok=True)
        return out
    if not fresh and (same := [folder for folder, begun in recorded_runs() if begun == settings]):
        return same[0]
    name = f"{datetime.now():%Y%m%d-%H%M%S}-" + re.sub(r"[^\w.-]+", "-", stem)
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        with suppress(FileExistsError):
            (RUNS / f"{name}{suffix}").mkdir(parents=True)
            break
    return RUNS / f"{name}{suffix}"


def _check_free(out: Path) -> None:
    if not (out / RECORD).exists() and (taken := [n for n in (RESULT, PAGE, SUMMARY, DIGEST) if (out / n).exists()]):
        raise InputError(f"{out} holds a {taken[0]}, which is never overwritten. Choose another --out.")


@contextmanager
def writing_run(folder: Path) -> Iterator[Record]:
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(folder, wait=False))
        except BlockingIOError as error:
            raise ApplianceError(f"{folder} is being run by another process. Wait for it, or stop it.") from error
        yield stack.enter_context(Record(folder / RECORD))
