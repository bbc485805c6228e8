"""The kinds of run. Each is a method and a way to report on it; all else they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rich.console import Group
from appliance.evals.monitor import method as cycle
from appliance.evals.ping import method as ping
from appliance.evals.speed import method as speed
from appliance.evals.grading import method as grading
from appliance.evals.vision import method as vision
from appliance.evals.fidelity import method as fidelity
from appliance.evals.arena import play as arena
from appliance.evals.battle import play, rules

from appliance.core.asking import Asking
from appliance.core.settings import Battle, FidelityRun, Settings
from appliance.core.suites import Arena, Cycle, Grading, Ping, Vision
from appliance.scheduler.record import Record
from appliance.evals.arena.bench import check_bench
from appliance.evals.arena.rounds import Round
from appliance.evals.battle.coverage import juror_coverage
from appliance.evals.battle.transcript import Transcript
from appliance.evals.battle.result import battle_result
from appliance.evals.battle.view import battle_summary
from appliance.evals.common.result import RunMetadata, Result, fidelity_result, speed_result
from appliance.evals.arena.result import arena_result
from appliance.evals.ping.result import cycle_result, ping_result
from appliance.evals.grading.result import grade_result
from appliance.evals.vision.result import vision_result
from appliance.evals.common.view import fidelity_summary, speed_summary, suite_summary


@dataclass(frozen=True)
class Kind:
    name: str
    settings: type[Settings]
    revision: int
    method: Callable[[Any], Asking[Any]]
    outcome: type  # of the method
    result: Callable[[Record, RunMetadata[Any], Any], Result]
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
