"""Refuses all that can be refused before anything is downloaded, hashed or loaded, and then fetches missing models."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from inspect import signature
from pathlib import Path

from appliance.backends.api.client import key_of
from appliance.backends.machine import Survey
from appliance.backends.machine_backend import MachineBackend
from appliance.backends.planning import Planner
from appliance.config.battle_file import RunInput
from appliance.config.resolution import Config, ResolvedConfig
from appliance.core.errors import ApplianceError, InputError
from appliance.core.models import Endpoint
from appliance.core.progress import Progress
from appliance.core.run_folder import RUNS
from appliance.core.settings import Settings
from appliance.core.wording import printable, size_text, without_home
from appliance.gguf.header import read_model_headers
from appliance.gguf.shape import Shape, shape_of
from appliance.runs.registry import eval_of, file_schema
from appliance.runs.trust import check_trust
from appliance.scheduler.record import Record
from appliance.scheduler.scheduler import check_endpoints
from appliance.store.locate import Located, pull_command
from appliance.store.lock import LOCK_PATH


@dataclass(frozen=True)
class Workspace:
    """Where a run reads and writes, and what it may do."""

    lock: Path = LOCK_PATH
    runs_dir: Path = RUNS
    offline: bool = False
    pull: bool = False  # download missing models without asking
    progress: Progress = Progress()
    deadline: float | None = None  # by time.monotonic


def deadline_after(seconds: float | None) -> float | None:
    if seconds is not None and not seconds > 0:
        raise InputError(f"The time for a run must be a positive number of seconds. It is {seconds}.")
    return seconds and time.monotonic() + seconds


def configure(kind: str, names: Sequence[str], **options: object) -> Config:
    try:
        arguments = signature(make := eval_of(kind).configure).bind(RunInput(names, file_schema()), **options)
    except TypeError as error:
        raise InputError(f"A run of the kind {kind} cannot take these options: {error}.") from error
    return make(*arguments.args, **arguments.kwargs)


def resolve(kind: str, config: Config, workspace: Workspace) -> ResolvedConfig:
    """The checks that need no key, no download and no look at the machine."""
    resolved = ResolvedConfig(config, workspace.lock)
    try:
        eval_of(kind).check(resolved.settings)
        check_offline(resolved.settings, workspace.offline)
    except InputError as error:
        raise InputError(f"{resolved.label}: {error}") from error
    return resolved


def prepare(kind: str, config: Config, workspace: Workspace) -> Settings:
    """Everything up to the first call. The settings carry the hash of every file."""
    progress = workspace.progress
    config = without_unusable(
        kind, config, workspace, lambda one: _make_runnable(kind, one, workspace).verified(progress.task)
    )
    resolved = resolve(kind, config, workspace)
    check_trust(resolved.settings, progress, resolved)
    resolved = _make_runnable(kind, resolved, workspace)
    # Said now, since the user may want to stop the run and change its file.
    for note in (*resolved.settings.false_labels, *resolved.settings.notes):
        progress.note(note)
    return resolved.verified(progress.task)


def _make_runnable(kind: str, resolved: ResolvedConfig, workspace: Workspace) -> ResolvedConfig:
    check_keys(resolved.settings)
    if resolved.missing:
        _pull_missing(resolved, workspace)
        resolved = resolve(kind, resolved.config, workspace)  # headers say more than names did
    _check_placement(resolved, workspace)  # before gigabytes are hashed
    return resolved


def without_unusable(
    kind: str, config: Config, workspace: Workspace, check: Callable[[ResolvedConfig], object] = lambda one: None
) -> Config:
    """In a run that records outages, one model's lost file or key must not stop the others."""
    if not eval_of(kind).settings.records_outages:
        return config
    usable, problems = [], {}
    for table in config.file.models:
        try:
            check(resolve(kind, replace(config, file=config.file.only([table]), judged=False), workspace))
            usable.append(table)
        except ApplianceError as error:
            problems[table.label] = error
    if not usable:
        raise next(iter(problems.values()))
    left_out = (" ".join(without_home(f"{name} was left out: {why}").split()) for name, why in problems.items())
    return replace(config, file=config.file.only(usable), left_out=tuple(left_out))


def check_keys(settings: Settings) -> None:
    for model in settings.models:
        if isinstance(model.source, Endpoint):
            key_of(model.name, model.source)


def check_offline(settings: Settings, offline: bool) -> None:
    for model in settings.models:
        if offline and isinstance(model.source, Endpoint) and not model.source.on_home_network:
            raise InputError(
                f"{model.name} is at {model.source.host}, outside this machine and the home network. "
                "Remove that model, or leave out --offline."
            )


def local_planners(resolved: ResolvedConfig, offline: bool) -> dict[str, tuple[Planner, int]]:
    """With the bytes to download. A model whose header cannot be had is left out."""
    return {
        model.name: (Planner(model, known[0], resolved.settings), known[1])
        for model in resolved.settings.models
        if (located := resolved.located.get(model.name)) and (known := _shape(located, offline))
    }


def _check_placement(resolved: ResolvedConfig, workspace: Workspace) -> None:
    with Survey() as survey:
        for planner, _ in local_planners(resolved, workspace.offline).values():
            planner.check(survey)
            if planner.is_timed:
                planner.check_timing(survey, planner.machine(survey))


def _shape(located: Located, offline: bool) -> tuple[Shape, int] | None:
    try:
        if not located.needs_pull:
            return shape_of(read_model_headers(located.paths)), 0
        from appliance.store.offers import offers_of

        offers = offers_of(located.reference.rpartition(":")[0], offline=offline, quant=located.quant)
    except ApplianceError:
        return None  # pulling it, or checking it, says why
    return next(
        ((each.shape, each.size_bytes) for each in offers if each.quant.removeprefix("i1-") == located.quant), None
    )


def _pull_missing(resolved: ResolvedConfig, workspace: Workspace) -> None:
    names, settings, progress = resolved.missing, resolved.settings, workspace.progress
    commands = "".join(f"\n  {pull_command(name)}" for name in names)
    refusal = InputError(f"{resolved.label} needs models that are not in the store. Add --pull, or run:{commands}")
    if not workspace.pull and (workspace.offline or not progress.is_interactive):
        raise refusal
    from appliance.store.pull import DownloadSpec, Puller

    with Record(None) as unkept:  # tries the keys before a long download
        check_endpoints(settings.models, unkept, MachineBackend(settings, date.today()), Progress())
    puller = Puller(map(DownloadSpec, names), progress.task, offline=workspace.offline, lock=workspace.lock)
    question = f"Download {size_text(puller.check_disk())} for {printable(', '.join(names))}?"
    _check_placement(resolved, workspace)  # before the download too
    if not workspace.pull and not progress.confirm(question):
        raise refusal
    puller.pull()
