"""The Python interface. Nothing here prints, prompts or exits: faults are raised, and all else goes to `progress`."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from appliance.backends.machine import Assumed
from appliance.config.resolution import Config
from appliance.core.calls import Call
from appliance.core.documents import path_from
from appliance.core.errors import ApplianceError, InputError, OperatorError
from appliance.core.models import Model
from appliance.core.progress import Progress
from appliance.core.run_folder import RUNS
from appliance.evals.arena.result import ArenaResult
from appliance.evals.battle.result import BattleResult
from appliance.evals.common.result import Result
from appliance.evals.grading.result import GradingResult
from appliance.evals.monitor.kind import CycleResult
from appliance.evals.ping.kind import PingResult
from appliance.evals.vision.result import VisionResult
from appliance.runs.dry_run import DryRun, dry_run
from appliance.runs.preflight import Workspace, configure, deadline_after
from appliance.runs.reports import load_run
from appliance.runs.runner import start_run
from appliance.store.lock import LOCK_PATH

__all__ = [
    "ApplianceError",
    "ArenaResult",
    "BattleResult",
    "Call",
    "CycleResult",
    "DryRun",
    "GradingResult",
    "InputError",
    "Model",
    "OperatorError",
    "PingResult",
    "Progress",
    "Result",
    "VisionResult",
    "load",
    "plan",
    "run",
]

StrPath = str | PathLike[str]
Sources = StrPath | Sequence[StrPath]


class _Common(TypedDict, total=False):
    out: StrPath | None
    pull: bool
    fresh: bool
    offline: bool
    lock: StrPath
    runs_dir: StrPath
    progress: Progress | None
    max_time_s: float | None


class _OfBattle(_Common, total=False):
    from_run: StrPath | None
    max_questions: int | None


@overload
def run(source: Sources, *, kind: Literal["battle"] = "battle", **options: Unpack[_OfBattle]) -> BattleResult: ...
@overload
def run(source: Sources, *, kind: Literal["grade"], **options: Unpack[_Common]) -> GradingResult: ...
@overload
def run(source: Sources, *, kind: Literal["arena"], **options: Unpack[_Common]) -> ArenaResult: ...
@overload
def run(source: Sources, *, kind: Literal["vision"], **options: Unpack[_Common]) -> VisionResult: ...
@overload
def run(source: Sources, *, kind: Literal["ping"], **options: Unpack[_Common]) -> PingResult: ...
@overload
def run(source: Sources, *, kind: Literal["monitor"], **options: Unpack[_Common]) -> CycleResult: ...
@overload
def run(source: Sources, *, kind: str, **options: Any) -> Result: ...
def run(
    source: Sources,
    *,
    kind: str = "battle",
    out: StrPath | None = None,
    pull: bool = False,
    fresh: bool = False,
    offline: bool = False,
    lock: StrPath = LOCK_PATH,
    runs_dir: StrPath = RUNS,
    progress: Progress | None = None,
    max_time_s: float | None = None,
    from_run: StrPath | None = None,
    **options: Any,
) -> Result:
    """Runs what the command `kind` runs, and returns its result. An unfinished run of the same settings goes on.

    `source` is a battle file, or for `speed` and `fidelity` the models. `options` are that command's own.
    """
    if not isinstance(progress := progress or Progress(), Progress):
        raise InputError("`progress` must be an instance of appliance.Progress, or of a subclass.")
    workspace = Workspace(_path(lock), _path(runs_dir), offline, pull, progress, deadline_after(max_time_s))
    return start_run(
        kind,
        _config(source, kind, options),
        workspace,
        out=_path(out) if out else None,
        fresh=fresh,
        earlier=_path(from_run) if from_run else None,
    )


def plan(
    source: Sources,
    *,
    kind: str = "battle",
    vram_bytes: Sequence[int] | None = None,
    ram_bytes: int | None = None,
    offline: bool = False,
    lock: StrPath = LOCK_PATH,
    from_run: StrPath | None = None,
    **options: Any,
) -> DryRun:
    """The dry run. `vram_bytes`, one size for each card, and `ram_bytes` plan for another machine."""
    if vram_bytes is not None and (not isinstance(vram_bytes, Sequence) or min(vram_bytes, default=2**20) < 2**20):
        raise InputError("`vram_bytes` is a list with each card's bytes, such as [24 * 2**30].")
    assumed = Assumed(None if vram_bytes is None else tuple(vram_bytes), ram_bytes)
    return dry_run(
        kind,
        _config(source, kind, options),
        Workspace(_path(lock), offline=offline),
        assumed,
        _path(from_run) if from_run else None,
    )


def load(folder: StrPath, *, runs_dir: StrPath = RUNS) -> Result:
    """The result of a finished run, derived from its record. It writes nothing, and needs no model."""
    return load_run(_path(folder), _path(runs_dir))


def _path(path: StrPath) -> Path:
    return path_from(Path(), fspath(path))  # no shell has expanded its ~


def _config(source: Sources, kind: str, options: Mapping[str, object]) -> Config:
    names = [source] if isinstance(source, str | PathLike) else source
    if not isinstance(names, Sequence) or not all(isinstance(name, str | PathLike) for name in names):
        raise InputError("`source` is the path of a battle file, or a list of models.")
    return configure(kind, [str(_path(name)) if str(name)[:1] == "~" else fspath(name) for name in names], **options)
