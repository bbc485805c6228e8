"""The commands that examine files and change nothing."""

from pathlib import Path

import click

from appliance.cli.completion import models_or_files
from appliance.cli.options import PATH, always_offline, json_option, offline_option, sha256_option
from appliance.cli.output import show
from appliance.cli.progress import byte_progress
from appliance.core.errors import ApplianceError, InputError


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


COMMANDS = (verify, inspect)
