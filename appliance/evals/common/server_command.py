"""The llama-server command that runs a file as it was measured. It gets posted, so it shows no private folder."""

import shlex
from pathlib import PurePosixPath

from appliance.core.models import SAMPLERS, Model, Weights
from appliance.core.wording import printable
from appliance.evals.common.measurements import Row


def server_command(model: Model, usage: Row) -> str:
    flags = usage.get("flags", ["-ngl", "999"] if usage["device"] == "gpu" else [])  # release 0.2.0 recorded none
    own = model.generation
    if own.temperature or own.uses_samplers:  # all of them, or the server adds its own
        samplers = {"temp": own.temperature} | {name.replace("_", "-"): getattr(own, name) for name in SAMPLERS}
        flags = [*flags, *(part for name, value in samplers.items() for part in (f"--{name}", f"{value:g}"))]
    else:
        flags = [*flags, "--temp", "0"]
    if usage.get("can_reason"):
        flags += ["--reasoning-budget", str(own.thinking_budget)] if own.thinking else ["--reasoning", "off"]
    arguments = ["-c", str(usage["context"]), "-np", "1", *flags]
    return f"llama-server -m {_public_path(model, usage['path'])} {shlex.join(map(printable, arguments))}"


def with_whole_path(command: str, model: Model, path: str) -> str:
    """For the user's own terminal."""
    return command.replace(f"-m {_public_path(model, path)} ", f"-m {_for_a_shell(path)} ", 1)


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
    return "~/" * path.startswith("~/") + shlex.quote(printable(path.removeprefix("~/")))
