"""The llama-server command that runs a file as it was measured."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from appliance.core.models import SAMPLERS, Model, Weights
from appliance.core.observations import LoadFacts, Serving
from appliance.core.wording import printable
from appliance.evals.common.result import Run, S
from appliance.evals.speed.method import TIMED_PHASES


def serving_of(model: Model, run: Run[S]) -> Serving | None:
    """How it would run for its user: as planned, or as it was timed, if running out of memory changed that."""
    if (planned := run.observed.serving.get(model.name)) is None:
        return None
    if planned.flags is None:  # format 1 has no flags, and gives the trained context where `use_context` was checked
        context = min(planned.context, run.settings.fidelity.use_context)
        return replace(planned, context=context, flags=["-ngl", "999"] if planned.device == "gpu" else [])
    timed = [LoadFacts(), *run.observed.loads_of(model, *TIMED_PHASES)][-1].for_its_user
    return replace(timed, path=planned.path) if timed else planned


def server_commands(model: Model, serving: Serving, loads: Sequence[LoadFacts]) -> tuple[str, str]:
    """One to post, which shows no private folder, and one with the whole path for the user's own terminal."""
    own, flags = model.generation, ["-c", str(serving.context), "-np", "1", *(serving.flags or [])]
    if own.temperature or own.uses_samplers:  # all of them, or the server adds its own
        samplers = {"temp": own.temperature} | {name.replace("_", "-"): getattr(own, name) for name in SAMPLERS}
        flags += [part for name, value in samplers.items() for part in (f"--{name}", f"{value:g}")]
    else:
        flags += ["--temp", "0"]
    if any(facts.can_reason for facts in loads):
        flags += ["--reasoning-budget", str(own.thinking_budget)] if own.thinking else ["--reasoning", "off"]
    arguments, paths = (
        shlex.join(map(printable, flags)),
        (_public_path(model, serving.path), _for_a_shell(serving.path)),
    )
    return f"llama-server -m {paths[0]} {arguments}", f"llama-server -m {paths[1]} {arguments}"


def public_name(model: Model) -> str:
    """As a command takes it: a lock name, or a path that stays within the battle file's folder, or a file's name."""
    assert isinstance(model.source, Weights)
    typed = PurePosixPath(model.source.reference)
    leads_out = str(typed).startswith(("/", "~")) or ".." in typed.parts
    return typed.name if leads_out else model.source.reference


def _public_path(model: Model, path: str) -> str:
    """For a shell. `path` is where the file lay during the run, with ~ for the home folder."""
    assert isinstance(model.source, Weights)
    stored = model.source.files[0].path
    if not stored.startswith("/"):
        return _for_a_shell(path) if path.startswith("~/") else f'"$APPLIANCE_HOME"/{_for_a_shell(stored)}'
    folder = PurePosixPath() if model.source.pinned else PurePosixPath(public_name(model)).parent
    return _for_a_shell(str(folder / PurePosixPath(stored).name))


def _for_a_shell(path: str) -> str:
    return ("~/" if path.startswith("~/") else "") + shlex.quote(printable(path.removeprefix("~/")))
