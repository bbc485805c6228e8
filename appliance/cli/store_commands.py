"""The commands that download, lock, list and check model files."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.completion import aliases, lock_names, models_or_files
from appliance.cli.options import PATH, always_offline, json_option, offline_option, sha256_option
from appliance.cli.output import say, show
from appliance.cli.progress import byte_progress
from appliance.core.errors import ApplianceError, InputError
from appliance.core.wording import size_text

if TYPE_CHECKING:
    from appliance.store.describe import ModelList

name_option = click.option("--name", help="The lock name to give it.")


@click.command()
@click.argument("model", required=False, shell_complete=aliases)
@click.option("--quant", "quants", multiple=True, metavar="Q", help="Such as q4_k_m. May repeat.")
@click.option("--revision", metavar="R", help="A commit, branch or tag. Default: main.")
@click.option("--file", metavar="NAME", help="The file to download, if the quant matches several or none.")
@sha256_option
@click.option("--update", is_flag=True, help="Move the pin to what is published now, and show the change.")
@offline_option
@json_option
def pull(
    model: str | None,
    quants: tuple[str, ...],
    revision: str | None,
    file: str | None,
    sha256: str | None,
    update: bool,
    offline: bool,
    json_wanted: bool,
) -> None:
    """Download a model, check its SHA256 and pin it in models.lock.

    MODEL is an alias or OWNER/REPO. Without it, download everything in models.lock, exactly as locked.
    """
    from appliance.store.pull import DownloadSpec, Puller, names_to_pull

    if model is None and (quants or revision or file or sha256):
        raise InputError("Name the model too: appliance pull qwen-27b --quant q4_k_m")
    if len(quants) > 1 and (file or sha256):
        raise InputError("--file and --sha256 speak of one file. Pull one --quant at a time.")
    specs = [DownloadSpec(name, revision, file, sha256, update) for name in names_to_pull(model, quants, file)]
    pulled = Puller(specs, byte_progress, offline=offline).pull()
    if update:
        say("\n".join(pulled.changes) or "No pin moved.")
    _show_models(pulled, json_wanted)


@click.command()
@click.argument("file", type=PATH, required=False)
@name_option
@sha256_option
@click.option("--scan", is_flag=True, help="Add every model in the Hub's cache, LM Studio and Ollama.")
@always_offline
@json_option
def add(file: Path | None, name: str | None, sha256: str | None, scan: bool, json_wanted: bool) -> None:
    """Add a local GGUF file to models.lock, without copying it."""
    from appliance.store.add import add_file, add_scanned

    if file and not scan:
        _show_models(add_file(file, name, sha256, byte_progress), json_wanted)
        return
    if file or name or sha256 or not scan:
        raise InputError("Give either a FILE or --scan alone.")
    scanned = add_scanned(byte_progress)
    for reason in scanned.skipped:
        say(f"Skipped {reason}")
    if not (scanned.models or scanned.skipped):
        say("Found no GGUF model in the Hub's cache, LM Studio or Ollama.")
    if scanned.models or json_wanted:
        _show_models(scanned, json_wanted)


@click.command()
@click.argument("source", metavar="NAME", shell_complete=lock_names)
@click.option("--quant", required=True, metavar="Q", help="Such as q4_k_m.")
@click.option("--imatrix", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="An importance matrix.")
@name_option
@always_offline
@json_option
def quantize(source: str, quant: str, imatrix: Path | None, name: str | None, json_wanted: bool) -> None:
    """Quantize a locked F16, BF16 or Q8_0 model, and lock the result."""
    from appliance.store.build import add_quant

    _show_models(add_quant(source, quant.casefold(), name, imatrix, byte_progress), json_wanted)


@click.command("list")
@always_offline
@json_option
def list_models(json_wanted: bool) -> None:
    """List the models in models.lock, and whether each is downloaded."""
    from appliance.store.describe import list_locked

    _show_models(list_locked(), json_wanted)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...", shell_complete=lock_names)
@always_offline
@json_option
def remove(names: tuple[str, ...], json_wanted: bool) -> None:
    """Remove a model from the lock, and delete its files if no other lock uses them."""
    from appliance.store.remove import remove

    removed = remove(names)
    lines = [f"Removed {', '.join(removed.names)}, and freed {size_text(removed.freed_bytes)}."]
    lines += [f"Kept, as it is in use or not the store's: {path}" for path in removed.kept]
    show(removed, lambda _: "\n".join(lines), json_wanted)


@click.command()
@click.argument("models", nargs=-1, metavar="[NAME|FILE]...", shell_complete=models_or_files)
@sha256_option
@click.option("--sums", type=PATH, metavar="FILE", help="Compare with a checksum file, as sha256sum writes it.")
@click.option("--repo", metavar="OWNER/REPO", help="Name the published file that has these bytes.")
@click.option("--revision", metavar="R", help="With --repo: look at this commit only.")
@offline_option
@json_option
def verify(
    models: tuple[str, ...],
    sha256: str | None,
    sums: Path | None,
    repo: str | None,
    revision: str | None,
    offline: bool,
    json_wanted: bool,
) -> None:
    """Hash files again and compare their SHA256, by default with models.lock."""
    from appliance.cli.store_view import verification_failure, verification_lines
    from appliance.store.verify import verify

    if sum(map(bool, (sha256, sums, repo))) > 1 or (revision and not repo):
        raise InputError("Give at most one of --sha256, --sums and --repo. --revision goes with --repo.")
    if (sha256 and len(models) != 1) or (repo and not models):
        raise InputError("Name the file to check: appliance verify FILE --sha256 HEX, or FILE... --repo OWNER/REPO")
    checked = verify(models, byte_progress, sha256=sha256, sums=sums, repo=repo, revision=revision, offline=offline)
    show(checked, verification_lines, json_wanted)
    if failure := verification_failure(checked, against_lock=not (sha256 or sums or repo)):
        raise ApplianceError(failure)


@click.command()
@click.argument("model", metavar="NAME|FILE", shell_complete=models_or_files)
@click.option("--against", metavar="NAME|FILE", shell_complete=models_or_files, help="The model to compare it with.")
@always_offline
@json_option
def inspect(model: str, against: str | None, json_wanted: bool) -> None:
    """Show what a GGUF file really holds, whatever its name says."""
    from appliance.cli.store_view import inspection_lines
    from appliance.store.describe import inspect_model

    show(inspect_model(model, against, byte_progress), inspection_lines, json_wanted)


def _show_models(models: "ModelList", json_wanted: bool) -> None:
    from appliance.cli.store_view import models_view

    show(models, models_view, json_wanted)


COMMANDS = (pull, add, quantize, list_models, remove, verify, inspect)
