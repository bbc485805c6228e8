"""The commands that examine files and change nothing."""

from dataclasses import replace
from pathlib import Path

import click

from appliance.cli.completion import models_or_files
from appliance.cli.options import PATH, always_offline, json_option, offline_option, sha256_option
from appliance.cli.output import show
from appliance.cli.progress import byte_progress
from appliance.core.errors import ApplianceError, InputError
from appliance.core.wording import counted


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
    """Read files again and compare their SHA256. By default, with models.lock."""
    from appliance.cli.verify_view import finding_lines
    from appliance.store import verify as checks
    from appliance.store.lock import read_lock
    from appliance.store.sums import read_sums

    if sum(map(bool, (sha256, sums, repo))) > 1 or (revision and not repo):
        raise InputError("Give at most one of --sha256, --sums and --repo. --revision goes with --repo.")
    if (sha256 and len(models) != 1) or (repo and not models):
        raise InputError("Name the file to check: appliance verify FILE --sha256 HEX, or FILE... --repo OWNER/REPO")
    lock, listed = read_lock(), read_sums(sums) if sums else {}
    if sums and not models:
        subjects = [checks.Finding(name, sums.parent / name) for name in listed]
    elif not (subjects := checks.subjects_of(models or list(lock), lock, with_shards=not sha256)):
        raise InputError("Nothing is locked in this folder. Name a file, or go to the folder with your models.lock.")
    if repo:
        from appliance.store.catalogue import source_of
        from appliance.store.fetch import check_online

        repo = source_of(repo).repository
        check_online(offline, "--repo")

    findings = checks.hashed(subjects[:1] if sha256 else subjects, byte_progress)
    if sha256:
        findings = [replace(findings[0], expected=sha256, against="the given hash")]
    elif sums:
        known = [checks.Known(name, digest, f"{name} in {sums.name}") for name, digest in listed.items()]
        findings = [checks.matched(finding, known, sums.name, names_bind=True) for finding in findings]
    elif repo:
        known = checks.known_from_repository(repo, revision, findings)
        findings = [checks.matched(finding, known, repo) for finding in findings]
    else:
        known = checks.known_from_lock(lock)
        findings = [f if f.expected else checks.matched(f, known, "the lock") for f in findings]

    findings = [checks.with_label_checked(checks.with_cause(finding)) for finding in findings]
    rows = [{"status": finding.status, **vars(finding)} for finding in findings]
    show({"files": rows}, finding_lines, json_wanted)
    if failed := [finding for finding in findings if finding.status != "ok"]:
        statuses = {finding.status for finding in failed}
        if statuses == {"mislabelled"}:
            remedy = "Rename what is mislabelled, or download the quant that you wanted."
        elif statuses == {"unknown"} and not (sums or repo):
            remedy = "Say what to compare with: --sha256, --sums or --repo."
        else:
            remedy = f"Download the right bytes again{'.' if sha256 or sums or repo else ': appliance pull'}"
        raise ApplianceError(f"{len(failed)} of {counted(len(findings), 'file')} did not pass. {remedy}")


@click.command()
@click.argument("model", metavar="NAME|FILE", shell_complete=models_or_files)
@click.option(
    "--against", metavar="NAME|FILE", shell_complete=models_or_files, help="Say how it differs from this one."
)
@always_offline
@json_option
def inspect(model: str, against: str | None, json_wanted: bool) -> None:
    """Show what a GGUF file really holds, whatever its name says."""
    from appliance.cli.inspect_view import inspection_lines
    from appliance.gguf.compare import compare
    from appliance.gguf.contents import contents_of
    from appliance.store.locate import locate_on_disk

    found = locate_on_disk(model)
    document = {"model": model, **vars(contents_of(found.paths, found.families, found.quant)), "against": None}
    if against:
        comparison = compare(found.paths, locate_on_disk(against).paths, byte_progress)
        document["against"] = {"model": against, **vars(comparison)}
    show(document, inspection_lines, json_wanted)


COMMANDS = (verify, inspect)
