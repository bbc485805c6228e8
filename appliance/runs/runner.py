"""Takes a run of any kind from its settings to its last call."""

import sqlite3
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from appliance.backends.machine_backend import MachineBackend
from appliance.backends.telemetry.nvml import Nvml
from appliance.config.resolution import Config
from appliance.core.asking import Asking
from appliance.core.backend import Backend
from appliance.core.errors import ApplianceError, InputError, OperatorError, OutOfTime, OverBudget
from appliance.core.progress import Progress
from appliance.core.settings import Settings
from appliance.core.wording import counted
from appliance.evals.common.result import Result, Run, RunMetadata
from appliance.runs.extending import extended, inherit_replies
from appliance.runs.folders import (
    cycle_lock,
    existing_run,
    folder_for,
    remove_derived,
    resume_command,
    run_to_resume,
    writing_run,
)
from appliance.runs.metadata import metadata_in, metadata_of, note_metadata, stored_outcome
from appliance.runs.preflight import Workspace, check_keys, check_offline, prepare
from appliance.runs.registry import eval_of
from appliance.runs.reports import write_interim_report, write_report
from appliance.runs.trust import check_trust
from appliance.scheduler.record import Record
from appliance.scheduler.rehearsal import rehearse
from appliance.scheduler.replay import failed_keys, replay
from appliance.scheduler.scheduler import check_endpoints, run_method
from appliance.store.integrity import check_unchanged

BackendFactory = Callable[[Settings, date], Backend]


def start_run(
    kind: str, config: Config, workspace: Workspace, *, out: Path | None, fresh: bool, earlier: Path | None
) -> Result:
    if earlier:
        existing_run(earlier, workspace.runs_dir)  # a wrong name must not show only after the downloads
    with cycle_lock(config.path, workspace.runs_dir) if kind == "monitor" and config.path else nullcontext():
        backend = _this_machine(workspace)
        settings, fresh = prepare(kind, config, workspace), fresh or not eval_of(kind).resumes
        if earlier:
            settings = extended(kind, settings, earlier, workspace.runs_dir)
        folder = folder_for(settings, workspace.runs_dir, config.path.stem if config.path else "models", out, fresh)
        return run_in(folder, kind, settings, workspace, backend, fresh=fresh)


def run_in(
    folder: Path, kind: str, settings: Settings, workspace: Workspace, backend: BackendFactory, *, fresh: bool = False
) -> Result:
    """Begins a run in the folder, or goes on with the one that it holds."""
    with writing_run(folder, workspace.progress) as record:
        earlier = metadata_of(record)
        if earlier and (fresh or earlier.settings != settings):
            which = "a run" if fresh else "a run with other settings or files"
            raise InputError(f"{folder} holds {which}, which is never overwritten. Choose another --out.")
        begun = earlier or RunMetadata(kind, settings, eval_of(kind).revision, date.today())
        note_metadata(record, replace(begun, settings=settings))
        return _run_to_end(folder, record, workspace, backend)


def resume_run(run: Path | None, workspace: Workspace, *, max_cost_usd: float | None, retry_failed: bool) -> Result:
    runs_dir = workspace.runs_dir
    folder = existing_run(run, runs_dir) if run else run_to_resume(runs_dir, finished_too=retry_failed)
    with writing_run(folder, workspace.progress) as record:
        metadata = metadata_in(folder, record)
        if retry_failed and metadata.settings.records_outages:
            raise InputError(f"The failures in {folder} are what it measured. Start a new run, or name another one.")
        if max_cost_usd is not None:
            note_metadata(record, replace(metadata, settings=replace(metadata.settings, max_cost_usd=max_cost_usd)))
        if retry_failed:
            _reopen_failed(folder, record, metadata, workspace)
        return _run_to_end(folder, record, workspace, _this_machine(workspace))


def _this_machine(workspace: Workspace) -> BackendFactory:
    idle = Nvml().read()  # now, because asking llama.cpp about the cards wakes them

    def backend(settings: Settings, today: date) -> Backend:
        check_unchanged(settings.models, workspace.progress.task)
        return MachineBackend(settings, today, idle)

    return backend


def _method(folder: Path, metadata: RunMetadata[Any]) -> Asking[Any]:
    if metadata.revision > (kind := eval_of(metadata.kind)).revision:
        raise ApplianceError(f"{folder} was begun by a later revision of the method. Upgrade appliance.")
    return kind.method(metadata.settings)


def _reopen_failed(folder: Path, record: Record, metadata: RunMetadata[Any], workspace: Workspace) -> None:
    settings, progress = metadata.settings, workspace.progress
    if failed := failed_keys(_method(folder, metadata), settings.seed, record):
        # What can be refused is refused while the run still has its result.
        check_offline(settings, workspace.offline)
        check_trust(settings, progress)
        check_keys(settings)
        check_unchanged(settings.models, progress.task)
        remove_derived(folder)
        record.reopen(failed)
    progress.note(f"Asking {counted(len(failed), 'failed call')} again.")


def _run_to_end(folder: Path, record: Record, workspace: Workspace, make_backend: BackendFactory) -> Result:
    metadata, progress = metadata_in(folder, record), workspace.progress
    if record.note("salvaged") and not record.finished:
        _finish_if_whole(folder, record, metadata)
    if record.finished:
        progress.note(f"{folder} is finished; nothing is left to ask.")
        return write_report(folder, record, progress)
    check_offline(metadata.settings, workspace.offline)
    check_trust(metadata.settings, progress)
    if len(record):
        progress.note(f"Resuming {folder}: {counted(len(record), 'call')} already recorded.")
    try:
        _ask_the_rest(folder, record, metadata, workspace, make_backend)
        return write_report(folder, record, progress)
    except (KeyboardInterrupt, OperatorError, OSError) as stop:
        stop.add_note(f"Every finished call is recorded. Go on with: {resume_command(folder)}")
        if partial := _report_so_far(folder, record, stop, progress):
            if isinstance(stop, OutOfTime):
                return partial
            progress.stopped(partial)
        raise


def _report_so_far(folder: Path, record: Record, stop: BaseException, progress: Progress) -> Result | None:
    # The disk may be what stopped the run, and its error must not be hidden by another.
    with suppress(ApplianceError, OSError, sqlite3.Error):
        if record.note("checkpoint") is not None:
            why = "time" if isinstance(stop, OutOfTime) else "budget" if isinstance(stop, OverBudget) else "interrupted"
            record.add_notes(stopped=why)
            return write_interim_report(folder, record, progress)
    return None


def _finish_if_whole(folder: Path, record: Record, metadata: RunMetadata[Any]) -> None:
    """Damage that took no call must not need the models, which may be gone by now."""
    if metadata.revision < eval_of(metadata.kind).revision and record.note("outcome") is not None:
        record.add_notes(finished=True, retrying=False, reported=False)  # today's method would ask other things
        return
    replayed = replay(_method(folder, metadata), metadata.settings.seed, record)
    if replayed.done and record.attempts() and record.serving() is not None:
        record.finish(stored_outcome(metadata.kind, replayed.result))


def _ask_the_rest(
    folder: Path, record: Record, metadata: RunMetadata[Any], workspace: Workspace, make_backend: BackendFactory
) -> None:
    settings, kind, progress = metadata.settings, eval_of(metadata.kind), workspace.progress
    backend = make_backend(settings, metadata.today)
    if settings.earlier_run and not record.note("inherited"):
        check_endpoints(
            settings.models, record, make_backend(settings, metadata.today), progress, settings.max_cost_usd
        )
        inherit_replies(record, settings, progress)
    rehearsal = rehearse(_method(folder, metadata), settings.seed)
    # The first attempt's placements stand, so that resuming beside another program changes no advice.
    usage = backend.prepare(rehearsal.workloads) | (record.serving() or {})
    record.add_notes(usage=usage, revision=kind.revision, stopped="interrupted")  # as it would be after kill -9
    record.add_attempt(backend.describe())

    def keep(outcome: object) -> None:
        record.add_notes(checkpoint=stored_outcome(metadata.kind, outcome))
        run = Run(**vars(metadata), observed=replace(record.observations(), stopped=None), folder=folder)
        progress.interim(kind.result(run, outcome))

    if first := kind.first_stage(settings):
        rehearsal = rehearse(kind.method(first), settings.seed)
    with progress.running(rehearsal.calls_by_phase):
        limits = settings.models, settings.max_cost_usd, settings.records_outages
        outcome = run_method(
            _method(folder, metadata),
            settings.seed,
            record,
            backend,
            progress,
            *limits,
            deadline=workspace.deadline,
            keep=keep,
        )
    record.finish(stored_outcome(metadata.kind, outcome))
