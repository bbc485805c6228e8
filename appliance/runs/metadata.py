"""A run's kind, settings and outcome, as its record stores them."""

import shlex
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from appliance.core.errors import ApplianceError
from appliance.evals.common.result import Result, Run, RunMetadata
from appliance.runs.registry import eval_of
from appliance.scheduler.record import Record


def note_metadata(record: Record, run: RunMetadata[Any]) -> None:
    """Also for a run that goes on under today's revision, or with another budget, key variable, price or limit."""
    settings = TypeAdapter(type(run.settings)).dump_python(run.settings, mode="json")
    record.add_notes(kind=run.kind, revision=run.revision, today=run.today.isoformat(), settings=settings)


def metadata_of(record: Record) -> RunMetadata[Any] | None:
    """None for a run that was stopped before it began, or whose settings were lost to damage."""
    if (kind := record.note("kind")) is None:
        return None
    settings = record.typed_note("settings", eval_of(kind).settings)
    return RunMetadata(kind, settings, record.note("revision"), date.fromisoformat(record.note("today")))


def stored_outcome(kind: str, outcome: object) -> object:
    return TypeAdapter[Any](eval_of(kind).outcome).dump_python(outcome, mode="json")


def result_of(folder: Path, record: Record, metadata: RunMetadata[Any]) -> tuple[Run[Any], Result]:
    """Of an unfinished run, the result at its latest checkpoint."""
    run, kind = Run(**vars(metadata), observed=record.observations(), folder=folder), eval_of(metadata.kind)
    return run, kind.result(run, record.typed_note("outcome" if record.finished else "checkpoint", kind.outcome))


def metadata_in(folder: Path, record: Record) -> RunMetadata[Any]:
    """As `metadata_of`, but its absence is an error that names the remedy."""
    if metadata := metadata_of(record):
        return metadata
    if record.note("salvaged"):
        raise ApplianceError(
            f"The settings of {folder} were lost with the damage. To use its saved calls, repeat the command that "
            f"began it, with the same files and with: --out {shlex.quote(str(folder))}"
        )
    raise ApplianceError(f"{folder} was stopped before it began. Start it again.")
