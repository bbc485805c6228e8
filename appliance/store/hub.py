"""Asks the Hugging Face Hub what a repository holds."""

import re
from dataclasses import dataclass

import httpx2
from huggingface_hub import HfApi, constants, errors, get_token, hf_hub_url
from huggingface_hub.hf_api import RepoFile

from appliance.core.errors import ApplianceError, InputError
from appliance.store.lock import COMMIT_PATTERN

_TIMEOUT_S = 30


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


def authorization() -> dict[str, str]:
    token = get_token()
    return {"Authorization": f"Bearer {token}"} if token else {}


def no_access(repository: str) -> ApplianceError:
    return ApplianceError(
        f"{repository} is gated or private. Accept its terms at {constants.ENDPOINT}/{repository}, "
        "and set HF_TOKEN to a token of that account."
    )


def list_repository(repository: str, revision: str | None = None) -> Listing:
    api = HfApi()
    try:
        commit = api.model_info(repository, revision=revision, timeout=_TIMEOUT_S).sha or ""
        if not re.fullmatch(COMMIT_PATTERN, commit):
            raise ApplianceError(f"{constants.ENDPOINT} named no commit for {repository}. Check HF_ENDPOINT.")
        tree = list(api.list_repo_tree(repository, revision=commit, recursive=True))
    except errors.GatedRepoError as error:
        raise no_access(repository) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"The Hub has no repository {repository}. Check the spelling; a private one needs HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{repository} has no revision {revision}. Check --revision.") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Check the name and HF_TOKEN." if status in (401, 403, 404) else "Try again later."
        raise ApplianceError(f"The Hub answered HTTP {status} for {repository}. {remedy}") from error
    except (httpx2.HTTPError, ValueError) as error:
        raise ApplianceError(
            f"Could not read from {constants.ENDPOINT} ({error}). Check the connection and HF_ENDPOINT."
        ) from error
    files = {item.path: _published(item) for item in tree if isinstance(item, RepoFile)}
    return Listing(repository, commit, files)


def _published(file: RepoFile) -> PublishedFile:
    sha256 = file.lfs.sha256 if file.lfs else ""
    return PublishedFile(file.path, file.size, sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else None)


def earlier_commits(repository: str, most: int) -> list[str]:
    """The newest first. A mirror may keep no history."""
    try:
        return [commit.commit_id for commit in HfApi().list_repo_commits(repository)[1 : most + 1]]
    except (errors.HfHubHTTPError, httpx2.HTTPError):
        return []
