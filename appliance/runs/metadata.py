"""A run's settings and outcome, as its record stores them."""

from datetime import date
from typing import Any

from pydantic import TypeAdapter

from appliance.core.errors import InputError
from appliance.core.settings import Settings
from appliance.scheduler.record import Record
from appliance.runs.registry import KINDS, kind_of
from appliance.evals.common.result import RunMetadata, Result


def note_beginning(record: Record, settings: Settings, today: date) -> None:
    kind = kind_of(settings)
    record.add_notes(kind=kind.name, revision=kind.revision, today=today.isoformat(), settings=_stored(settings))


def note_settings(record: Record, settings: Settings) -> None:
    """For the same run with another budget, key variable, price or limit."""
    record.add_notes(settings=_stored(settings))


def beginning(record: Record) -> RunMetadata[Any] | None:
    if (name := record.note("kind")) is None:
        return None
    if name not in KINDS:
        raise InputError(f"This release does not know runs of the kind {name}. Upgrade appliance.")
    settings = TypeAdapter(KINDS[name].settings).validate_python(record.note("settings"))
    return RunMetadata(settings, record.note("revision"), date.fromisoformat(record.note("today")))


def note_outcome(record: Record, settings: Settings, outcome: object) -> None:
    """Stored, so that a later change of pairing or prompts never rewrites a finished run."""
    stored = TypeAdapter[Any](kind_of(settings).outcome).dump_python(outcome, mode="json")
    record.finish(stored)


def result_of(record: Record, begun: RunMetadata[Any]) -> Result:
    kind = kind_of(begun.settings)
    result = kind.result(record, begun, TypeAdapter(kind.outcome).validate_python(record.note("outcome")))
    if record.note("salvaged"):
        result["warnings"].append("The record was damaged once. Cost, loads and telemetry lack whatever was lost then.")
    return result


def _stored(value: Settings) -> Any:
    return TypeAdapter(type(value)).dump_python(value, mode="json")
