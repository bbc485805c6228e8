"""The commands that change or list what models.lock pins."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.completion import aliases, lock_names
from appliance.cli.options import PATH, always_offline, json_option, offline_option, sha256_option
from appliance.cli.output import say, show
from appliance.cli.progress import byte_progress
from appliance.core.errors import ApplianceError, InputError
from appliance.core.wording import size_text

if TYPE_CHECKING:
    from appliance.store.lock import Entry

name_option = click.option("--name", help="The lock name to give it.")


@click.command()
@click.argument("model", required=False, shell_complete=aliases)
@click.option("--quant", "quants", multiple=True, metavar="Q", help="Such as q4_k_m. May repeat.")
@click.option("--revision", metavar="R", help="A commit, branch or tag. Default: main.")
@click.option("--file", metavar="NAME", help="The published file, where a quant names several or none.")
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
    """Fetch an ALIAS or OWNER/REPO, check its SHA256 and pin it.

    Without MODEL, fetch everything in models.lock, exactly as locked.
    """
    from appliance.cli.lock_view import pin_change
    from appliance.store.pull import DownloadSpec, Puller

    if model is None and (quants or revision or file or sha256):
        raise InputError("Name the model too: appliance pull qwen-27b --quant q4_k_m")
    if len(quants) > 1 and (file or sha256):
        raise InputError("--file and --sha256 speak of one file. Pull one --quant at a time.")
    puller = Puller(byte_progress, offline=offline)
    for name in _names_to_pull(model, quants, file):
        puller.want(DownloadSpec(name, revision, file, sha256, update))
    pulled = puller.pull()
    changes = [pin_change(each.name, each.before, each.entry) for each in pulled if each.before]
    if update:
        say("\n".join(changes) or "No pin moved.")
    _show_entries({each.name: each.entry for each in pulled}, json_wanted, changes=changes)


def _names_to_pull(model: str | None, quants: tuple[str, ...], file: str | None) -> list[str]:
    from appliance.gguf.quants import is_named_as_companion, quant_of
    from appliance.store.catalogue import source_of
    from appliance.store.lock import read_lock

    if model is None:
        return list(read_lock())
    model = model.strip().removeprefix("https://").removeprefix("huggingface.co/").removeprefix("hf.co/").rstrip("/")
    if quants:
        return list(dict.fromkeys(f"{model}:{quant.strip().casefold()}" for quant in quants))
    if ":" in model or model.casefold() in read_lock():
        return [model]
    if file:
        quant = None if is_named_as_companion(file) else quant_of(file)
        return [f"{model}:{quant or Path(file).stem}"]
    source_of(model)  # an unknown name is the better thing to hear of
    raise InputError(f"Say which quant: appliance pull {model} --quant q4_k_m")


@click.command()
@click.argument("file", type=PATH, required=False)
@name_option
@sha256_option
@click.option("--scan", is_flag=True, help="Lock what the Hub's cache, LM Studio and Ollama hold.")
@always_offline
@json_option
def add(file: Path | None, name: str | None, sha256: str | None, scan: bool, json_wanted: bool) -> None:
    """Lock a file where it lies. Nothing is copied."""
    from appliance.store.add import add_file, add_scanned

    if file and not scan:
        _show_entries(add_file(file, name, sha256, byte_progress), json_wanted)
        return
    if file or name or sha256 or not scan:
        raise InputError("Give either a FILE or --scan alone.")
    outcomes = dict(add_scanned(byte_progress))
    skipped = [f"{found}: {outcome}" for found, outcome in outcomes.items() if isinstance(outcome, ApplianceError)]
    for reason in skipped:
        say(f"Skipped {reason}")
    if not outcomes:
        say("Found no GGUF model in the Hub's cache, LM Studio or Ollama.")
    entries = {found: outcome for found, outcome in outcomes.items() if not isinstance(outcome, ApplianceError)}
    if entries or json_wanted:
        _show_entries(entries, json_wanted, skipped=skipped)


@click.command()
@click.argument("source", metavar="NAME", shell_complete=lock_names)
@click.option("--quant", required=True, metavar="Q", help="Such as q4_k_m.")
@click.option("--imatrix", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="An importance matrix.")
@name_option
@always_offline
@json_option
def quantize(source: str, quant: str, imatrix: Path | None, name: str | None, json_wanted: bool) -> None:
    """Build a quant from a locked F16, BF16 or Q8_0 file, and lock it."""
    from appliance.store.derive import derive

    _show_entries(derive(source, quant.casefold(), name, imatrix, byte_progress), json_wanted)


@click.command("list")
@always_offline
@json_option
def list_models(json_wanted: bool) -> None:
    """Show what models.lock pins, and whether it is in the store."""
    from appliance.store.lock import read_lock

    _show_entries(read_lock(), json_wanted)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...", shell_complete=lock_names)
@always_offline
@json_option
def remove(names: tuple[str, ...], json_wanted: bool) -> None:
    """Unlock a name. Deletes the store's own files that no lock needs."""
    from appliance.store.remove import remove as remove_names

    removed = remove_names(names)
    lines = [f"Removed {', '.join(removed.names)}, and freed {size_text(removed.freed_bytes)}."]
    lines += [f"Kept, as it is in use or not the store's: {path}" for path in removed.kept]
    show(removed, lambda _: "\n".join(lines), json_wanted)


def _show_entries(entries: "dict[str, Entry]", json_wanted: bool, **more: Any) -> None:
    from appliance.cli.lock_view import entries_table, entry_rows

    show({"models": entry_rows(entries), **more}, entries_table, json_wanted)


COMMANDS = (pull, add, quantize, list_models, remove)
