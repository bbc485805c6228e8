"""Derives a run's result from its record, and writes the files that show it. It calls no model."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from appliance.core.errors import ApplianceError
from appliance.core.files import exclusive_lock, write_atomically
from appliance.core.progress import Progress
from appliance.core.run_folder import PAGE, RESULT, SUMMARY
from appliance.core.wording import counted
from appliance.evals.common.digest import Digest, record_state, write_digest
from appliance.evals.common.redaction import withheld_failures
from appliance.evals.common.result import Result, Run
from appliance.render.blocks import View
from appliance.render.markdown import for_markdown
from appliance.render.page import for_page
from appliance.runs.digest import digest_of
from appliance.runs.folders import existing_run, reading_run, resume_command
from appliance.runs.metadata import metadata_in, result_of
from appliance.runs.registry import eval_of
from appliance.scheduler.record import Record


def view_of(result: Result) -> View:
    return eval_of(result.kind).view(result)


def load_run(run: Path, runs_dir: Path) -> Result:
    with reading_run(folder := existing_run(run, runs_dir)) as record:
        return _derive(folder, record, Progress())[1]


def report_again(run: Path, runs_dir: Path, progress: Progress) -> Result:
    """Gives the result also where the folder cannot be written."""
    folder, obstacle = existing_run(run, runs_dir), None
    with ExitStack() as stack:
        try:
            stack.enter_context(
                exclusive_lock(folder, wait=False)
            )  # or a retry could begin between reading and writing
        except BlockingIOError:
            obstacle = "another process holds the folder"
        finished, result = _derive(folder, stack.enter_context(reading_run(folder)), progress)
        try:
            if not obstacle:
                _write_files(finished, result)
        except OSError as error:
            obstacle = error.strerror
    if obstacle:
        progress.note(f"The files in {folder} were not written again: {obstacle}.")
    return result


def write_report(folder: Path, record: Record, progress: Progress) -> Result:
    """Also closes the record, because closing changes the file, whose last state the digest must hold."""
    finished, result = _derive(folder, record, progress)
    digest = _write_files(finished, result)
    record.add_notes(reported=True)
    record.close()
    write_digest(folder, digest._replace(record_state=record_state(folder)))
    return result


def write_interim_report(folder: Path, record: Record, progress: Progress) -> Result:
    """Of the stages that a stopped run has completed."""
    _write_files(*(derived := _derive(folder, record, progress)))
    return derived[1]


def _derive(folder: Path, record: Record, progress: Progress) -> tuple[Run[Any], Result]:
    metadata = metadata_in(folder, record)
    if not record.finished and record.note("checkpoint") is None:
        calls = counted(len(record), "call")
        raise ApplianceError(f"{folder} is unfinished after {calls}. Go on with: {resume_command(folder)}")
    run, result = result_of(folder, record, metadata)
    for name, failure in withheld_failures(run.observed).items():
        progress.note(f"A call to {name} failed: {failure}")
    return run, result


def _write_files(run: Run[Any], result: Result) -> Digest:
    folder, view, document = result.folder, view_of(result), result.to_json()
    write_atomically(folder / PAGE, for_page(view))
    write_atomically(folder / SUMMARY, for_markdown(view))
    digest = digest_of(run, result, len(document))._replace(record_state=record_state(folder))
    if run.observed.stopped is None:  # a digest tells the leaderboard that the run is finished
        write_digest(folder, digest)
    write_atomically(folder / RESULT, document)  # last, so that whoever finds it finds the others too
    return digest
