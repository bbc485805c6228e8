"""Wires a run of any kind: its checks, its folder, the engine and the report."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from appliance import __version__
from appliance.backends.rig import Rig
from appliance.backends.telemetry.nvml import GpuReading, Nvml
from appliance.cli.lineup import Lineup
from appliance.cli.output import as_json, say
from appliance.cli.preflight import check_keys, check_lineup, check_offline, check_placement, pull_missing
from appliance.cli.progress import byte_progress
from appliance.cli.run_folders import existing_run, folder_for, recorded_runs, writing_run
from appliance.cli.run_progress import RunProgress
from appliance.cli.trust import check_trust
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.files import write_atomically
from appliance.core.wording import counted
from appliance.engine.record import Record
from appliance.engine.rehearsal import rehearse
from appliance.engine.scheduler import run_method
from appliance.report.board.digest import write_digest
from appliance.report.board.digesting import digest_of
from appliance.report.folder import PAGE, RECORD, RESULT, SUMMARY
from appliance.report.kinds import kind_of
from appliance.report.observed import beginning, note_beginning, note_outcome, note_settings, result_of
from appliance.report.page.render import html_page, markdown_summary
from appliance.report.result import Begun, Result
from appliance.store.guard import check_unchanged


@dataclass(frozen=True)
class Finished:
    folder: Path
    result: Result


def start_run(lineup: Lineup, *, out: Path | None, pull: bool, fresh: bool, offline: bool) -> Finished:
    idle = Nvml().read()
    check_lineup(lineup, offline)
    check_trust(lineup.settings, lineup)
    check_keys(lineup.settings)
    if lineup.missing:
        pull_missing(lineup, asked=pull, offline=offline)
        check_lineup(lineup := lineup.after_pulling(), offline)
    check_placement(lineup, offline)  # a model that does not fit is refused before gigabytes are hashed
    # Said now, since the user may want to stop the run and change its file.
    for note in (*lineup.settings.false_labels, *lineup.settings.notes):
        say(note)
    settings = lineup.verified(byte_progress)
    folder = folder_for(settings, lineup.stem, out, fresh)
    with writing_run(folder) as record:
        if (begun := beginning(record)) is None:
            note_beginning(record, settings, date.today())
        elif fresh or begun.settings != settings:
            which = "a run" if fresh else "a run with other settings or files"
            raise InputError(f"{folder} holds {which}, which is never overwritten. Choose another --out.")
        else:
            note_settings(record, settings)
        return _play(folder, record, offline, idle)


def resume_run(run: Path | None, *, max_cost_usd: float | None, retry_failed: bool, offline: bool) -> Finished:
    newest = (folder for folder, _ in recorded_runs(finished_too=retry_failed))
    if (folder := existing_run(run) if run else next(newest, None)) is None:
        raise InputError("There is no unfinished run in runs/. Name the folder of one that lies elsewhere.")
    with writing_run(folder) as record:
        begun = _beginning(folder, record)
        if retry_failed and begun.settings.outlasts_outages:
            raise InputError(f"The failures in {folder} are what it measured. Start a new run, or name another one.")
        if max_cost_usd is not None:
            note_settings(record, replace(begun.settings, max_cost_usd=max_cost_usd))
        if retry_failed and kind_of(begun.settings).method_of(begun.revision):
            say(f"Asking {counted(record.forget_failures(), 'failed call')} again.")
        return _play(folder, record, offline, Nvml().read())


def report_run(run: Path) -> Finished:
    folder = existing_run(run)
    with Record(folder / RECORD, write=False) as record:
        return _report(folder, record)


def _play(folder: Path, record: Record, offline: bool, idle: list[GpuReading]) -> Finished:
    if record.note("finished") and not record.note("retrying"):
        say(f"{folder} is finished; nothing is left to ask.")
        return _report(folder, record)
    begun = _beginning(folder, record)
    settings = begun.settings
    if (method := kind_of(settings).method_of(begun.revision)) is None:
        raise ApplianceError(f"{folder} was begun by a later revision of the method. Upgrade appliance.")
    check_offline(settings, offline)
    check_trust(settings)
    if len(record):
        say(f"Resuming {folder}: {counted(len(record), 'call')} already recorded.")
    with _saying_how_to_resume(folder):
        check_unchanged(settings.models, byte_progress)
        rig, rehearsal = Rig(settings, begun.today), rehearse(method(settings), settings.seed)
        # The first word stands, so that resuming beside another program changes no advice.
        record.add_notes(usage=rig.prepare(rehearsal.workloads) | (record.note("usage") or {}))
        record.add_sitting({"appliance": __version__, **rig.describe(idle)})
        with RunProgress(rehearsal.calls_by_phase) as progress:
            outcome = run_method(
                method(settings),
                settings.seed,
                record,
                rig,
                progress,
                settings.models,
                settings.max_cost_usd,
                settings.outlasts_outages,
            )
        note_outcome(record, settings, outcome)
        return _report(folder, record)


def _report(folder: Path, record: Record) -> Finished:
    begun = _beginning(folder, record)
    if not record.note("finished"):
        raise ApplianceError(f"{folder} is unfinished after {counted(len(record), 'call')}. {_resume_hint(folder)}")
    result = result_of(record, begun)
    write_atomically(folder / PAGE, html_page(result))
    write_atomically(folder / SUMMARY, markdown_summary(result))
    # result.json comes last, because it marks the run as finished.
    write_digest(folder, digest_of(record, begun.settings, result, len(document := as_json(result))))
    write_atomically(folder / RESULT, document)
    return Finished(folder, result)


def _beginning(folder: Path, record: Record) -> Begun[Any]:
    if (begun := beginning(record)) is None:
        raise ApplianceError(f"{folder} was stopped before it began. Start it again.")
    return begun


def _resume_hint(folder: Path) -> str:
    return f"Go on with: appliance resume {shlex.quote(str(folder))}"


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OperatorError, OSError) as stop:
        stop.add_note(f"Every finished call is recorded. {_resume_hint(folder)}")
        raise
