"""The kinds of run. Each is a method and a way to report on it; all else they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rich.console import Group

from appliance.core.asking import Asking
from appliance.core.settings import Battle, FidelityRun, Settings
from appliance.engine.record import Record
from appliance.methods import fidelity, speed
from appliance.methods.battle import play
from appliance.methods.battle.transcript import Transcript
from appliance.report.battle_result import battle_result
from appliance.report.battle_summary import battle_summary
from appliance.report.result import Begun, Result, fidelity_result, speed_result
from appliance.report.summary import fidelity_summary, speed_summary


@dataclass(frozen=True)
class Kind:
    name: str
    settings: type[Settings]
    revision: int
    method: Callable[[Any], Asking[Any]]
    outcome: type  # of the method
    result: Callable[[Record, Begun[Any], Any], Result]
    summary: Callable[[Result], Group]


KINDS = {
    kind.name: kind
    for kind in (
        Kind("battle", Battle, play.REVISION, play.play_battle, Transcript, battle_result, battle_summary),
        Kind("speed", Settings, speed.REVISION, speed.time_models, type(None), speed_result, speed_summary),
        Kind(
            "fidelity",
            FidelityRun,
            fidelity.REVISION,
            fidelity.measure_fidelity,
            type(None),
            fidelity_result,
            fidelity_summary,
        ),
    )
}


def kind_of(settings: Settings) -> Kind:
    return next(kind for kind in KINDS.values() if kind.settings is type(settings))
