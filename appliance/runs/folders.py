"""Finds and makes run folders."""

import itertools
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import exclusive_lock, replacing
from appliance.core.progress import Progress
from appliance.core.run_folder import DERIVED, RECORD, RESULT
from appliance.core.settings import Settings
from appliance.core.wording import counted
from appliance.runs.metadata import metadata_of
from appliance.scheduler.record import DamagedRecord, Record
from appliance.scheduler.salvage import is_damaged, salvage, saved_notes
from appliance.scheduler.sqlite_pages import log_of


def existing_run(run: Path, runs_dir: Path) -> Path:
    for folder in (run, runs_dir / run, run.parent if run.is_file() else run):
        if (folder / RECORD).is_file():
            return folder
    raise InputError(f"{run} is no run folder: it has no {RECORD}. Runs lie in {runs_dir}/, unless --out was given.")


def recorded_runs(runs_dir: Path, *, finished_too: bool = False) -> Iterator[tuple[Path, Settings | None]]:
    """The newest first. The settings are None where damage to the record took them."""
    for path in sorted(runs_dir.glob(f"*/{RECORD}"), reverse=True):
        with suppress(ApplianceError):
            try:
                with Record(path, write=False) as record:
                    found = _if_wanted(record, finished_too)
            except DamagedRecord:
                with saved_notes(path) as record:
                    found = _if_wanted(record, finished_too)
            yield from ((path.parent, settings) for settings in found)


def _if_wanted(record: Record, finished_too: bool) -> list[Settings | None]:
    # A run that was stopped while it wrote its report must not be begun anew.
    if not finished_too and record.finished and record.note("reported") is not False:
        return []
    if metadata := metadata_of(record):
        return [metadata.settings]
    return [None] if record.note("salvaged") else []


def run_to_resume(runs_dir: Path, *, finished_too: bool) -> Path:
    """The newest unfinished run. Failing that, a finished one that lacks its result or is damaged."""
    newest = (folder for folder, _ in recorded_runs(runs_dir, finished_too=finished_too))
    in_need = (
        folder
        for age, (folder, _) in enumerate(recorded_runs(runs_dir, finished_too=True))
        if not (folder / RESULT).exists() or (not age and is_damaged(folder / RECORD))  # reading them all is slow
    )
    if (folder := next(itertools.chain(newest, in_need), None)) is None:
        raise InputError(f"There is no unfinished run in {runs_dir}/. Name the folder of one that lies elsewhere.")
    return folder


def folder_for(settings: Settings, runs_dir: Path, stem: str, out: Path | None, fresh: bool) -> Path:
    """An unfinished run of the same settings, unless a fresh one is wanted; otherwise a new folder."""
    if out is not None:
        _check_free(out)
        out.mkdir(parents=True, exist_ok=True)
        return out
    if not fresh and (same := [folder for folder, begun in recorded_runs(runs_dir) if begun == settings]):
        return same[0]
    name = f"{datetime.now():%Y%m%d-%H%M%S}-" + re.sub(r"[^\w.-]+", "-", stem)
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        with suppress(FileExistsError):
            (runs_dir / f"{name}{suffix}").mkdir(parents=True)
            break
    return runs_dir / f"{name}{suffix}"


def _check_free(out: Path) -> None:
    if out.is_file():
        raise InputError(f"{out} is a file, and a run needs a folder. Choose another --out.")
    if not (out / RECORD).exists() and (taken := [n for n in DERIVED if (out / n).exists()]):
        raise InputError(f"{out} holds a {taken[0]}, which is never overwritten. Choose another --out.")


@contextmanager
def writing_run(folder: Path, progress: Progress) -> Iterator[Record]:
    """Locks the folder and opens its record. A damaged record is salvaged first."""
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive_lock(folder, wait=False))
        except BlockingIOError as error:
            raise ApplianceError(f"{folder} is being run by another process. Wait for it, or stop it.") from error
        stack.enter_context(_saying_how_to_salvage(folder))
        if kept := _keep_damaged(folder) if is_damaged(folder / RECORD) else None:
            salvage(folder / RECORD)
        record = stack.enter_context(Record(folder / RECORD))
        if kept:
            progress.note(
                f"{folder / RECORD} was damaged. A new record holds the {counted(len(record), 'call')} still whole "
                f"in it. The damaged file is kept as {kept}."
            )
        if not record.finished and metadata_of(record):
            remove_derived(folder)
        yield record


@contextmanager
def cycle_lock(file: Path, runs_dir: Path) -> Iterator[None]:
    """Refuses a second monitoring cycle of this file. That of another file waits, since it would spoil the timings."""
    runs_dir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as locks:
        try:
            locks.enter_context(exclusive_lock(file, wait=False))
        except BlockingIOError as error:
            raise ApplianceError(
                f"A cycle of {file} is still running, and cycles never overlap. Wait for it."
            ) from error
        locks.enter_context(exclusive_lock(runs_dir))
        yield


@contextmanager
def reading_run(folder: Path) -> Iterator[Record]:
    with _saying_how_to_salvage(folder):
        if is_damaged(folder / RECORD):
            raise DamagedRecord(folder / RECORD)
        with Record(folder / RECORD, write=False) as record:
            yield record


def remove_derived(folder: Path) -> None:
    """Deletes the result and the report, so that nobody takes them for those of a run that goes on."""
    for name in DERIVED:
        (folder / name).unlink(missing_ok=True)


def resume_command(folder: Path) -> str:
    return f"appliance resume {shlex.quote(str(folder))}"


def _keep_damaged(folder: Path) -> Path:
    """Copies a damaged record aside, with its derived files, which the new record may not be able to give again."""
    prefix = next(p for n in itertools.count(1) if not (folder / f"{(p := f'damaged-{n}-')}{RECORD}").exists())
    for file in (folder / RECORD, log_of(folder / RECORD), *(folder / name for name in DERIVED)):
        if file.exists():
            with replacing(file.with_name(prefix + file.name)) as scratch:
                shutil.copyfile(file, scratch)
    remove_derived(folder)
    return folder / f"{prefix}{RECORD}"


@contextmanager
def _saying_how_to_salvage(folder: Path) -> Iterator[None]:
    try:
        yield
    except DamagedRecord as damage:
        damage.add_note(f"Save its whole calls, and ask the others again, with: {resume_command(folder)}")
        raise
