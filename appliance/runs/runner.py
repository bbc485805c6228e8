"""Wires a run of any kind: its checks, its folder, the engine and the report."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from appliance import __version__
from appliance.backends.machine_backend import MachineBackend
from appliance.core.observations import GpuReading
from appliance.backends.telemetry.nvml import Nvml
from appliance.config.resolution import ResolvedConfig
from appliance.cli.output import as_json, say
from appliance.runs.preflight import check_keys, check_lineup, check_offline, check_placement, pull_missing
from appliance.cli.progress import byte_progress
from appliance.runs.folders import (
    existing_run,
    folder_for,
    reading_run,
    remove_derived,
    resume_command,
    run_to_resume,
    writing_run,
)
from appliance.cli.run_progress import RunProgress
from appliance.runs.trust import check_trust
from appliance.core.asking import Asking
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.files import holding, write_atomically
from appliance.core.wording import counted
from appliance.scheduler.record import Record
from appliance.scheduler.rehearsal import rehearse
from appliance.scheduler.replay import failed_keys, replay
from appliance.scheduler.scheduler import run_method
from appliance.evals.common.digest import write_digest
from appliance.runs.digest import digest_of
from appliance.core.run_folder import PAGE, RESULT, SUMMARY
from appliance.runs.registry import kind_of
from appliance.runs.metadata import beginning, note_beginning, note_outcome, note_settings, result_of
from appliance.render.page import html_page, markdown_summary
from appliance.evals.common.redaction import withheld_failures
from appliance.evals.common.result import RunMetadata, Result
from appliance.evals.common.server_command import with_whole_path
from appliance.store.integrity import check_unchanged


@dataclass(frozen=True)
class Finished:
    folder: Path
    result: Result
    command: str | None  # the recommended one, with the file's whole path


def start_run(lineup: ResolvedConfig, *, out: Path | None, pull: bool, fresh: bool, offline: bool) -> Finished:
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
    folder = existing_run(run) if run else run_to_resume(finished_too=retry_failed)
    with writing_run(folder) as record:
        begun = _beginning(folder, record)
        if retry_failed and begun.settings.outlasts_outages:
            raise InputError(f"The failures in {folder} are what it measured. Start a new run, or name another one.")
        if max_cost_usd is not None:
            note_settings(record, replace(begun.settings, max_cost_usd=max_cost_usd))
        if retry_failed:
            _reopen_failed(folder, record, begun, offline)
        return _play(folder, record, offline, Nvml().read())


def report_run(run: Path) -> Finished:
    """Gives the result also where the folder cannot be written."""
    folder, obstacle = existing_run(run), None
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(folder, wait=False))  # or a retry could begin between reading and writing
        except BlockingIOError:
            obstacle = "another process holds the folder"
        record = stack.enter_context(reading_run(folder))
        finished = _finished(folder, record)
        try:
            if not obstacle:
                _write_derived(folder, record, finished.result)
        except OSError as error:
            obstacle = error.strerror
    if obstacle:
        say(f"The files in {folder} were not written again: {obstacle}.")
    return finished


def _reopen_failed(folder: Path, record: Record, begun: RunMetadata[Any], offline: bool) -> None:
    settings = begun.settings
    if failed := failed_keys(_method(folder, begun)(settings), settings.seed, record):
        # What can be refused is refused while the run still has its result.
        check_offline(settings, offline)
        check_trust(settings)
        check_keys(settings)
        check_unchanged(settings.models, byte_progress)
        remove_derived(folder)
        record.reopen(failed)
    say(f"Asking {counted(len(failed), 'failed call')} again.")


def _finish_if_complete(folder: Path, record: Record, begun: RunMetadata[Any]) -> None:
    """Damage that took no call must not need the models, which may be gone by now."""
    replayed = replay(_method(folder, begun)(begun.settings), begun.settings.seed, record)
    if replayed.done and record.attempts() and record.note("usage") is not None:
        note_outcome(record, begun.settings, replayed.result)


def _method(folder: Path, begun: RunMetadata[Any]) -> Callable[[Any], Asking[Any]]:
    if (method := kind_of(begun.settings).method_of(begun.revision)) is None:
        raise ApplianceError(f"{folder} was begun by a later revision of the method. Upgrade appliance.")
    return method


def _play(folder: Path, record: Record, offline: bool, idle: list[GpuReading]) -> Finished:
    begun = _beginning(folder, record)
    if record.note("salvaged") and not record.finished:
        _finish_if_complete(folder, record, begun)
    if record.finished:
        say(f"{folder} is finished; nothing is left to ask.")
        return _report(folder, record)
    settings, method = begun.settings, _method(folder, begun)
    check_offline(settings, offline)
    check_trust(settings)
    if len(record):
        say(f"Resuming {folder}: {counted(len(record), 'call')} already recorded.")
    with _saying_how_to_resume(folder):
        check_unchanged(settings.models, byte_progress)
        rig, rehearsal = MachineBackend(settings, begun.today, idle), rehearse(method(settings), settings.seed)
        # The first word stands, so that resuming beside another program changes no advice.
        record.add_notes(usage=rig.prepare(rehearsal.workloads) | (record.serving() or {}))
        record.add_attempt(rig.describe())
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
    _write_derived(folder, record, (finished := _finished(folder, record)).result)
    record.add_notes(reported=True)
    return finished


def _finished(folder: Path, record: Record) -> Finished:
    begun = _beginning(folder, record)
    if not record.finished:
        raise ApplianceError(f"{folder} is unfinished after {counted(len(record), 'call')}. {_resume_hint(folder)}")
    result, command = result_of(record, begun), None
    for name, failure in withheld_failures(record).items():
        say(f"A call to {name} failed: {failure}")
    if (advice := result.get("recommendation")) and advice["command"]:
        [model] = [model for model in begun.settings.models if model.name == advice["model"]]
        command = with_whole_path(advice["command"], model, record.note("usage")[model.name]["path"])
    return Finished(folder, result, command)


def _write_derived(folder: Path, record: Record, result: Result) -> None:
    write_atomically(folder / PAGE, html_page(result))
    write_atomically(folder / SUMMARY, markdown_summary(result))
    settings, document = _beginning(folder, record).settings, as_json(result)
    write_digest(folder, digest_of(record, settings, result, len(document)))
    write_atomically(folder / RESULT, document)  # last, so that whoever finds it finds the others too


def _beginning(folder: Path, record: Record) -> RunMetadata[Any]:
    if (begun := beginning(record)) is None and record.note("salvaged"):
        raise ApplianceError(
            f"The settings of {folder} were lost with the damage. To use its saved calls, repeat the command that "
            f"began it, with the same files and with: --out {shlex.quote(str(folder))}"
        )
    if begun is None:
        raise ApplianceError(f"{folder} was stopped before it began. Start it again.")
    return begun


def _resume_hint(folder: Path) -> str:
    return f"Go on with: {resume_command(folder)}"


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OperatorError, OSError) as stop:
        stop.add_note(f"Every finished call is recorded. {_resume_hint(folder)}")
        raise
