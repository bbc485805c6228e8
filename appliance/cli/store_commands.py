"""The commands that pull, check and list model files."""

from typing import Any

import click

from appliance.cli.options import always_offline, json_option, offline_option
from appliance.cli.output import show
from appliance.core.errors import ApplianceError, InputError


@click.command()
@click.argument("model", required=False)
@click.option("--quant", "quants", multiple=True, metavar="Q", help="Such as q4_k_m. May repeat.")
@offline_option
@json_option
def pull(model: str | None, quants: tuple[str, ...], offline: bool, json_wanted: bool) -> None:
    """Fetch an ALIAS or OWNER/REPO, check its SHA256 and pin it.

    Without MODEL, fetch everything in models.lock, exactly as locked.
    """
    from appliance.cli.progress import byte_progress
    from appliance.report.store_tables import entries_table, entry_rows
    from appliance.store.lock import read_lock
    from appliance.store.pull import pull as pull_model

    if model is None and quants:
        raise InputError("--quant needs a model: appliance pull qwen-27b --quant q4_k_m")
    if model and not quants and ":" not in model:
        raise InputError(f"Say which quant: appliance pull {model} --quant q4_k_m")
    names = [f"{model}:{quant}" for quant in quants] or ([model] if model else list(read_lock()))
    entries = {name.casefold(): pull_model(name, byte_progress, offline=offline) for name in names}
    show({"models": entry_rows(entries)}, entries_table, json_wanted)


@click.command()
@click.argument("models", nargs=-1, metavar="[NAME|FILE]...")
@always_offline
@json_option
def verify(models: tuple[str, ...], json_wanted: bool) -> None:
    """Read files again and compare their SHA256 with models.lock."""
    from appliance.cli.progress import byte_progress
    from appliance.report.store_tables import check_lines
    from appliance.store.locate import locate
    from appliance.store.lock import read_lock
    from appliance.store.verify import check_files

    lock = read_lock()
    files = [(name, file) for name in models or lock for file in locate(name, lock).files]
    checks = check_files(files, byte_progress, reread=True)
    rows: list[dict[str, Any]] = [{**vars(c), "path": str(c.path), "status": c.status} for c in checks]
    show({"files": rows}, check_lines, json_wanted)
    if any(check.status != "ok" for check in checks):
        raise ApplianceError("Not every file matches. `appliance pull` brings back the locked bytes.")


@click.command("list")
@always_offline
@json_option
def list_models(json_wanted: bool) -> None:
    """Show what models.lock pins, and whether it is in the store."""
    from appliance.report.store_tables import entries_table, entry_rows
    from appliance.store.lock import read_lock

    show({"models": entry_rows(read_lock())}, entries_table, json_wanted)
