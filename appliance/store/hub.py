"""Asks the Hugging Face Hub what a repository holds."""

import json
import re
from dataclasses import dataclass
from urllib.parse import quote

import httpx2
from huggingface_hub import HfApi, constants, errors, hf_hub_url
from huggingface_hub.hf_api import RepoFile

from appliance.core.errors import ApplianceError, InputError
from appliance.store.hub_requests import NotFound, get, refusal, token_remedy
from appliance.store.lock import COMMIT_PATTERN


@dataclass(frozen=True)
class PublishedFile:
    name: str
    size: int
    sha256: str | None  # the Hub has none for small files, and hides those of a gated repository


@dataclass(frozen=True)
class Listing:
    repository: str
    commit: str
    files: dict[str, PublishedFile]


def hub_is_offline() -> bool:
    return constants.HF_HUB_OFFLINE


def file_url(repository: str, commit: str, name: str) -> str:
    return hf_hub_url(repository, name, revision=commit)


def list_repository(repository: str, revision: str | None = None) -> Listing:
    try:
        commit = _commit_of(repository, revision)
        tree = list(HfApi().list_repo_tree(repository, revision=commit, recursive=True))
    except NotFound as error:
        if error.code == "RevisionNotFound":
            raise InputError(f"{repository} has no revision {revision}. Check --revision.") from error
        if error.code == "RepoNotFound":
            raise InputError(
                f"The Hub has no repository {repository}. Check the spelling; a private one needs {token_remedy()}."
            ) from error
        raise
    except errors.HfHubHTTPError as error:
        raise refusal(error.response, repository) from error
    except (httpx2.HTTPError, ValueError) as error:
        raise ApplianceError(
            f"Could not read from {constants.ENDPOINT} ({error}). Check the connection, any proxy and HF_ENDPOINT."
        ) from error
    files = {item.path: _published(item) for item in tree if isinstance(item, RepoFile)}
    return Listing(repository, commit, files)


def _commit_of(repository: str, revision: str | None) -> str:
    """The Hub client's `model_info` asks the same, but gives up at a rate limit."""
    at = f"/revision/{quote(revision, safe='')}" if revision else ""
    with get(f"{constants.ENDPOINT}/api/models/{repository}{at}") as response:
        if not response.is_success:
            raise refusal(response, repository)
        about = json.loads(response.read())
    commit = str(about.get("sha")) if isinstance(about, dict) else ""
    if not re.fullmatch(COMMIT_PATTERN, commit):
        raise ApplianceError(f"{constants.ENDPOINT} named no commit for {repository}. Check HF_ENDPOINT.")
    return commit


def _published(file: RepoFile) -> PublishedFile:
    sha256 = file.lfs.sha256 if file.lfs else ""
    return PublishedFile(file.path, file.size, sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else None)


def earlier_commits(repository: str, most: int) -> list[str]:
    """The newest first. A mirror may keep no history."""
    try:
        return [commit.commit_id for commit in HfApi().list_repo_commits(repository)[1 : most + 1]]
    except (errors.HfHubHTTPError, httpx2.HTTPError):
        return []
