"""What a battle's record holds, in the form in which it is stored."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from pydantic import TypeAdapter

from appliance.core.settings import Battle
from appliance.engine.record import Record
from appliance.methods.battle.play import REVISION
from appliance.methods.battle.transcript import Transcript

_BATTLE, _TRANSCRIPT = TypeAdapter(Battle), TypeAdapter(Transcript)


@dataclass(frozen=True)
class Begun:
    battle: Battle
    revision: int
    today: date


def note_beginning(record: Record, battle: Battle, today: date) -> None:
    record.add_notes(kind="battle", revision=REVISION, today=today.isoformat(), battle=battle_as_json(battle))


def note_settings(record: Record, battle: Battle) -> None:
    """For the same battle with another budget, key variable, price or limit."""
    record.add_notes(battle=battle_as_json(battle))


def battle_as_json(battle: Battle) -> dict[str, Any]:
    stored: dict[str, Any] = _BATTLE.dump_python(battle, mode="json")
    return stored


def beginning(record: Record) -> Begun | None:
    if (battle := record.note("battle")) is None:
        return None
    return Begun(_BATTLE.validate_python(battle), record.note("revision"), date.fromisoformat(record.note("today")))


def note_transcript(record: Record, transcript: Transcript) -> None:
    """Stored, so that a later change of pairing or prompts never rewrites a finished run."""
    record.add_notes(transcript=_TRANSCRIPT.dump_python(transcript, mode="json"), retrying=False)


def transcript_of(record: Record) -> Transcript | None:
    stored = record.note("transcript")
    return None if stored is None else _TRANSCRIPT.validate_python(stored)
