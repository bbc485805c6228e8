"""Refuses all that can be refused before anything is downloaded, hashed or loaded, and then fetches what lacks."""

import sys
from datetime import date

import click

from appliance.backends.api.client import key_of
from appliance.backends.machine import Survey
from appliance.backends.planning import Planner
from appliance.backends.machine_backend import MachineBackend
from appliance.config.resolution import ResolvedConfig
from appliance.cli.progress import byte_progress
from appliance.evals.fidelity.reference import check_reference
from appliance.core.asking import together
from appliance.core.errors import ApplianceError, InputError
from appliance.core.models import Endpoint
from appliance.core.settings import Battle, Settings
from appliance.core.wording import printable, size_text
from appliance.scheduler.record import Record
from appliance.scheduler.scheduler import run_method
from appliance.core.progress import Progress
from appliance.runs.registry import kind_of
from appliance.gguf.header import read_model_headers
from appliance.store.locate import Located, pull_command
from appliance.gguf.shape import Shape, shape_of


def check_lineup(lineup: ResolvedConfig, offline: bool) -> None:
    try:
        kind_of(lineup.settings).check(lineup.settings)
        if isinstance(lineup.settings, Battle):
            check_reference(lineup.settings, unpulled=bool(lineup.missing))
        check_offline(lineup.settings, offline)
    except InputError as error:
        raise InputError(f"{lineup.label}: {error}") from error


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


def local_planners(lineup: ResolvedConfig, offline: bool) -> dict[str, tuple[Planner, int]]:
    """With the bytes to download. A model whose header cannot be had is left out."""
    return {
        model.name: (Planner(model, known[0], lineup.settings), known[1])
        for model in lineup.settings.models
        if (located := lineup.located.get(model.name)) and (known := _shape(located, offline))
    }


def check_placement(lineup: ResolvedConfig, offline: bool) -> None:
    with Survey() as survey:
        for planner, _ in local_planners(lineup, offline).values():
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


def pull_missing(lineup: ResolvedConfig, *, asked: bool, offline: bool) -> None:
    names, models = lineup.missing, lineup.settings.models
    commands = "".join(f"\n  {pull_command(name)}" for name in names)
    refusal = InputError(f"{lineup.label} needs models that are not in the store. Add --pull, or run:{commands}")
    if not asked and (offline or not (sys.stdin.isatty() and sys.stderr.isatty())):
        raise refusal
    from appliance.store.pull import Puller, DownloadSpec

    with Record(None) as unkept:  # a rejected key must not show only after the download
        run_method(together([]), 0, unkept, MachineBackend(lineup.settings, date.today()), Progress(), models)
    puller = Puller(byte_progress, offline=offline)
    for name in names:
        puller.want(DownloadSpec(name))
    question = f"Download {size_text(puller.check_disk())} for {printable(', '.join(names))}?"
    check_placement(lineup, offline)  # nor a model that is too large for this machine
    if not asked and not click.confirm(question, default=False, err=True):
        raise refusal
    puller.pull()
