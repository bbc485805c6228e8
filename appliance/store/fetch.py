"""Brings published files into the store, and never the same bytes twice."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import holding
from appliance.core.wording import size_text
from appliance.store import hub
from appliance.store.download import Download, Refused, download, partial_path
from appliance.store.hashing import sha256_of
from appliance.store.home import home
from appliance.store.hub import Listing, PublishedFile
from appliance.store.layout import download_path
from appliance.store.lock import LockedFile, stays_inside
from appliance.store.progress import Progress


def check_disk(needed_bytes: int) -> None:
    home().mkdir(parents=True, exist_ok=True)
    if needed_bytes > (free := shutil.disk_usage(home()).free):
        raise ApplianceError(
            f"This needs {size_text(needed_bytes)} in {home()}, and {size_text(free)} are free. "
            "Make room, or set APPLIANCE_HOME to a folder on a larger disk."
        )


def check_online(offline: bool, wanted: str) -> None:
    if offline or hub.hub_is_offline():
        raise ApplianceError(f"{wanted} is not in the store, and offline nothing is fetched. Pull it online first.")


def fetch(listing: Listing, progress: Progress, offline: bool) -> list[LockedFile]:
    """Fetches every file of the listing, which together make one model."""
    files = list(listing.files.values())
    try:
        for file in files:
            stays_inside(file.name)
    except ValueError as error:
        raise InputError(f"{listing.repository}: {error}") from error
    if (first_sha256 := files[0].sha256) is None:
        raise hub.no_access(listing.repository)
    targets = [download_path(first_sha256, file.name) for file in files]
    check_disk(_bytes_to_fetch(files, targets))
    targets[0].parent.mkdir(parents=True, exist_ok=True)
    with holding(targets[0].parent):
        return [
            LockedFile(
                name=file.name,
                size=file.size,
                sha256=_fetch_file(listing, file, target, progress, offline),
                sha256_from="hub" if file.sha256 else "first-use",
            )
            for file, target in zip(files, targets, strict=True)
        ]


def _bytes_to_fetch(files: Sequence[PublishedFile], targets: Sequence[Path]) -> int:
    def held(target: Path) -> int:
        return max((path.stat().st_size for path in (target, partial_path(target)) if path.exists()), default=0)

    return sum(max(0, file.size - held(target)) for file, target in zip(files, targets, strict=True))


def _fetch_file(listing: Listing, file: PublishedFile, target: Path, progress: Progress, offline: bool) -> str:
    if file.sha256 and target.is_file() and sha256_of([target], progress) == [file.sha256]:
        return file.sha256
    check_online(offline, file.name)
    url = hub.file_url(listing.repository, listing.commit, file.name)
    try:
        with progress(f"Downloading {target.name}", file.size) as advance:
            return download(Download(url, hub.authorization(), file.size, file.sha256), target, advance)
    except Refused as refusal:
        if refusal.status in (401, 403):
            raise hub.no_access(listing.repository) from refusal
        raise ApplianceError(
            f"{listing.repository} no longer serves {file.name} at commit {listing.commit[:8]} "
            f"(HTTP {refusal.status}). The lock is unchanged."
        ) from refusal
