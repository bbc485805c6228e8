"""The kinds of run. Each is a method and a way to report on it; all else they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rich.console import Group

from appliance.core.asking import Asking
from appliance.core.settings import Battle, FidelityRun, Settings
from appliance.core.suites import Arena, Cycle, Grading, Ping, Vision
from appliance.engine.record import Record
from appliance.methods import cycle, fidelity, grading, ping, speed, vision
from appliance.methods.arena import play as arena
from appliance.methods.arena.bench import check_bench
from appliance.methods.arena.rounds import Round
from appliance.methods.battle import play, rules
from appliance.methods.battle.coverage import juror_coverage
from appliance.methods.battle.transcript import Transcript
from appliance.report.battle_result import battle_result
from appliance.report.battle_summary import battle_summary
from appliance.report.result import Begun, Result, fidelity_result, speed_result
from appliance.report.suites.arena import arena_result
from appliance.report.suites.availability import cycle_result, ping_result
from appliance.report.suites.grading import grade_result
from appliance.report.suites.vision import vision_result
from appliance.report.summary import fidelity_summary, speed_summary, suite_summary


@dataclass(frozen=True)
class Kind:
    name: str
    settings: type[Settings]
    revision: int
    method: Callable[[Any], Asking[Any]]
    outcome: type  # of the method
    result: Callable[[Record, Begun[Any], Any], Result]
    summary: Callable[[Result], Group] = suite_summary
    check: Callable[[Any], object] = lambda settings: None  # refuses settings that cannot be judged
    earlier: Mapping[int, Callable[[Any], Asking[Any]]] = field(default_factory=dict)  # methods by revision

    def method_of(self, revision: int) -> Callable[[Any], Asking[Any]] | None:
        return self.method if revision == self.revision else self.earlier.get(revision)


KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "battle",
            Battle,
            rules.REVISION,
            play.play_battle,
            Transcript,
            battle_result,
            battle_summary,
            juror_coverage,
            {1: partial(play.play_battle, revision=1)},
        ),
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
        Kind(
            "grade",
            Grading,
            grading.REVISION,
            grading.grade_models,
            list[grading.Graded],
            grade_result,
            check=grading.check_judges,
        ),
        Kind("arena", Arena, arena.REVISION, arena.play_arena, list[Round], arena_result, check=check_bench),
        Kind(
            "vision",
            Vision,
            vision.REVISION,
            vision.inspect_images,
            vision.Findings,
            vision_result,
            check=vision.check_viewers,
        ),
        Kind("ping", Ping, ping.REVISION, ping.ping_models, type(None), ping_result),
        Kind("monitor", Cycle, cycle.REVISION, cycle.run_cycle, list[grading.Graded], cycle_result),
    )
}


def kind_of(settings: Settings) -> Kind:
    return next(kind for kind in KINDS.values() if kind.settings is type(settings))
