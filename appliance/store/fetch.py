"""Brings published files into the store, and never the same bytes twice."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import holding
from appliance.core.progress import ByteProgress
from appliance.core.wording import size_text
from appliance.gguf.header import read_header
from appliance.store import hub
from appliance.store.download import Download, download
from appliance.store.hashing import remember
from appliance.store.home import home
from appliance.store.hub import Listing, PublishedFile
from appliance.store.hub_requests import NotFound
from appliance.store.layout import download_path
from appliance.store.lock import HashSource, LockedFile, stays_inside
from appliance.store.shelf import files_on_disk, find_twin, share


class NoLongerServed(ApplianceError):
    pass


def check_disk(needed_bytes: int) -> None:
    home().mkdir(parents=True, exist_ok=True)
    if needed_bytes > (free := shutil.disk_usage(home()).free):
        raise ApplianceError(
            f"This needs {size_text(needed_bytes)} in {home()}, and {size_text(free)} are free. "
            "Make room, or set APPLIANCE_HOME to a folder on a larger disk."
        )


def check_online(offline: bool, wanted: str) -> None:
    if offline or hub.hub_is_offline():
        raise ApplianceError(f"{wanted} needs the Hub, and offline it is not asked. Run this online once.")


def bytes_to_fetch(listing: Listing, progress: ByteProgress) -> dict[Path, int]:
    """By the place where each file would arrive, so that a file that two models need counts once."""
    on_disk, needed = files_on_disk(), {}
    for file in listing.files.values():
        if not (file.sha256 and find_twin(file.size, file.sha256, on_disk, progress)):
            arrival = _arrival(listing, file)
            needed[arrival] = max(0, file.size - (arrival.stat().st_size if arrival.exists() else 0))
    return needed


def fetch(listing: Listing, progress: ByteProgress, offline: bool) -> list[LockedFile]:
    """Fetches every file of the listing, which together make one model."""
    locked: list[LockedFile] = []
    for file in listing.files.values():
        arrival = _arrival(listing, file)
        arrival.parent.mkdir(parents=True, exist_ok=True)
        # Of two pulls of one file, the second waits here and then finds the first one's bytes.
        with holding(arrival.parent):
            twin = file.sha256 and find_twin(file.size, file.sha256, files_on_disk(), progress)
            sha256 = file.sha256 if twin and file.sha256 else _download(listing, file, arrival, progress, offline)
            target = download_path(locked[0].sha256 if locked else sha256, file.name)
            if twin:
                share(twin, target, sha256)
                arrival.unlink(missing_ok=True)
            else:
                _admit(arrival, target, sha256, f"{file.name} of {listing.repository}")
        source: HashSource = "hub" if file.sha256 else "first-use"
        locked.append(LockedFile(name=file.name, size=file.size, sha256=sha256, sha256_from=source))
    return locked


def _arrival(listing: Listing, file: PublishedFile) -> Path:
    try:
        name = PurePosixPath(stays_inside(file.name)).name
    except ValueError as error:
        raise InputError(f"{listing.repository}: {error}") from error
    address = f"{listing.repository}/{listing.commit}/{file.name}"
    return home() / "partial" / (file.sha256 or hashlib.sha256(address.encode()).hexdigest()) / name


def _download(listing: Listing, file: PublishedFile, arrival: Path, progress: ByteProgress, offline: bool) -> str:
    check_online(offline, f"{file.name} is not on this machine, so it")
    url = hub.file_url(listing.repository, listing.commit, file.name)
    try:
        with progress(f"Downloading {arrival.name}", file.size) as advance:
            return download(Download(url, listing.repository, file.size, file.sha256), arrival, advance)
    except ApplianceError as error:
        with suppress(OSError):
            if not arrival.stat().st_size:
                arrival.unlink()
        if isinstance(error, NotFound) and error.code != "RepoNotFound":
            raise NoLongerServed(
                f"{listing.repository} no longer serves {file.name} at commit {listing.commit[:8]}."
            ) from error
        raise


def _admit(arrival: Path, target: Path, sha256: str, name: str) -> None:
    """A publisher can upload a broken file too, and its hash is then as right as any."""
    try:
        if target.suffix.casefold() == ".gguf":
            read_header(arrival, name)
    except InputError:
        arrival.unlink()
        raise
    target.parent.mkdir(parents=True, exist_ok=True)
    arrival.replace(target)
    remember(target, sha256)
