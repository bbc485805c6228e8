"""Talks to the Hugging Face Hub and its file servers, through the Hub client's session and with its token.

Requests wait out rate limits. Errors say who refused and why: the Hub marks its own refusals with headers.
"""

import itertools
import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import httpx2
from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers  # type: ignore[attr-defined]

from appliance.core.errors import ApplianceError, InputError
from appliance.core.network import PROXY_VARIABLES, certificate_problem, reading_environment, retry_after_s
from appliance.core.wording import duration_text
from appliance.store.lock import COMMIT_PATTERN

_TIMEOUT_S = 60
_PAUSES_S = (1, 5, 15, 30, 60, 90, 120)  # together longer than the five minutes over which the Hub counts requests
_LONGEST_WAIT_S = 3600
_PAGE_BYTES, _QUOTED_CHARACTERS = 2**16, 200

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # a library prints nothing; the command line adds its own handler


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

    def url(self, name: str) -> str:
        return hf_hub_url(self.repository, name, revision=self.commit)


class NotFound(ApplianceError):
    """The repository, the revision or the file is not there."""

    def __init__(self, message: str, code: str | None) -> None:
        super().__init__(message)
        self.code = code  # the Hub's X-Error-Code


def is_offline(offline: bool) -> bool:
    return offline or constants.HF_HUB_OFFLINE


def check_online(offline: bool, action: str) -> None:
    if is_offline(offline):
        raise ApplianceError(f"{action} needs the Hub, and offline it is not asked. Run this online once.")


@contextmanager
def get(url: str, headers: dict[str, str] | None = None) -> Iterator[httpx2.Response]:
    """Yields the unread response, of any status but 429. The token does not follow a redirect to another origin."""
    with reading_environment():
        session = get_session()
    for attempt in itertools.count():
        try:
            with session.stream("GET", url, headers=build_hf_headers(headers=headers), timeout=_TIMEOUT_S) as response:
                if (wait_s := _wait_s(response, attempt)) is None:
                    yield response
                    return
        except httpx2.ProxyError as error:
            if re.match(r"5\d\d ", str(error)):
                raise  # the proxy itself failed, so the caller may retry
            raise ApplianceError(
                f"The proxy gave no connection to {error.request.url.host} ({error}). "
                f"Have that host allowed, or check {PROXY_VARIABLES}."
            ) from error
        except httpx2.ConnectError as error:
            if problem := certificate_problem(error):
                raise ApplianceError(f"No connection to {error.request.url.host}: {problem}.") from error
            raise
        _log.warning("%s asks for a pause (HTTP %d). Waiting %.0f s.", response.url.host, response.status_code, wait_s)
        time.sleep(wait_s)


def _wait_s(response: httpx2.Response, attempt: int) -> float | None:
    """Returns how long to wait before a retry, or None if the server asks for no pause."""
    stated_s, limit = retry_after_s(response.headers), parse_ratelimit_headers(response.headers)
    if response.status_code != 429 and not (response.status_code == 503 and stated_s):
        return None
    # Every response has a RateLimit header, so it is the reason only when nothing remains. It counts whole seconds.
    wait_s = max(stated_s or 0, limit.reset_in_seconds + 1 if limit and not limit.remaining else 0)
    if attempt >= len(_PAUSES_S) or wait_s > _LONGEST_WAIT_S:
        raise ApplianceError(
            f"{response.url.host} takes no more requests for now (HTTP {response.status_code}). Try again "
            f"{f'in {duration_text(wait_s)}' if wait_s else 'later'}. With HF_TOKEN, the Hub allows more."
        )
    return max(wait_s, _PAUSES_S[attempt])


def _token_remedy() -> str:
    also = ", and HF_HUB_DISABLE_IMPLICIT_TOKEN unset" if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else ""
    return f"HF_TOKEN{also}"


def no_access(repository: str) -> ApplianceError:
    return ApplianceError(
        f"{repository} is gated or private. Accept its terms at {constants.ENDPOINT}/{repository}. "
        f"It then needs a token of that account in {_token_remedy()}."
    )


def error_for(response: httpx2.Response, repository: str) -> ApplianceError:
    status, host, code = response.status_code, response.url.host, response.headers.get("X-Error-Code")
    message = response.headers.get("X-Error-Message")
    words = message or _page_text(response)
    answer = f"{host} answered HTTP {status} for {repository}{f' ({words})' if words else ''}."
    is_from_hub = response.url.netloc == httpx2.URL(constants.ENDPOINT).netloc
    if status in (404, 410):
        return NotFound(f"{answer} Check the name and HF_ENDPOINT.", code)
    if message == "Invalid credentials in Authorization header":
        return ApplianceError("The Hub rejects the token. Set HF_TOKEN to a valid one, or run: hf auth login")
    if code == "GatedRepo":
        return no_access(repository)
    if code == "RepoNotFound" or (status == 401 and is_from_hub):
        return NotFound(str(no_access(repository)), "RepoNotFound")
    if status == 402:
        return ApplianceError("The Hub's download allowance is used up (HTTP 402). Pull again later.")
    if status >= 500:
        return ApplianceError(f"{answer} Try again later.")
    if code or message:
        return ApplianceError(f"{answer} Check the repository's page, and what HF_TOKEN is allowed to read.")
    if status in (401, 403, 407, 451):
        return ApplianceError(
            f"{answer} That is not the Hub's own refusal: a firewall or a proxy probably blocks {host}. "
            "Have that host allowed, or set HF_ENDPOINT to a mirror."
        )
    return ApplianceError(f"{answer} Check HF_ENDPOINT, and any proxy in between.")


def _page_text(response: httpx2.Response) -> str:
    """Returns the beginning of an error page, without its markup."""
    page = next(response.iter_bytes(_PAGE_BYTES), b"").decode(errors="replace")
    text = re.sub(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>", " ", page)
    return " ".join(text.split())[:_QUOTED_CHARACTERS]


def list_repository(repository: str, revision: str | None = None) -> Listing:
    try:
        commit = _commit_of(repository, revision)
        tree = list(HfApi().list_repo_tree(repository, revision=commit, recursive=True))
    except NotFound as error:
        if error.code == "RevisionNotFound":
            raise InputError(f"{repository} has no revision {revision}. Check --revision.") from error
        if error.code == "RepoNotFound":
            raise InputError(
                f"The Hub has no repository {repository}. Check the spelling; a private one needs {_token_remedy()}."
            ) from error
        raise
    except errors.HfHubHTTPError as error:
        raise error_for(error.response, repository) from error
    except (httpx2.HTTPError, ValueError) as error:
        raise ApplianceError(
            f"Could not read from {constants.ENDPOINT} ({error}). Check the connection, any proxy and HF_ENDPOINT."
        ) from error
    files = {item.path: _published(item) for item in tree if isinstance(item, RepoFile)}
    return Listing(repository, commit, files)


def _commit_of(repository: str, revision: str | None) -> str:
    # The Hub client's `model_info` would do, but gives up at a rate limit.
    at = f"/revision/{quote(revision, safe='')}" if revision else ""
    with get(f"{constants.ENDPOINT}/api/models/{repository}{at}") as response:
        if not response.is_success:
            raise error_for(response, repository)
        about = json.loads(response.read())
    commit = str(about.get("sha")) if isinstance(about, dict) else ""
    if not re.fullmatch(COMMIT_PATTERN, commit):
        raise ApplianceError(f"{constants.ENDPOINT} named no commit for {repository}. Check HF_ENDPOINT.")
    return commit


def _published(file: RepoFile) -> PublishedFile:
    sha256 = file.lfs.sha256 if file.lfs else ""
    return PublishedFile(file.path, file.size, sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else None)


def earlier_commits(repository: str, most: int) -> list[str]:
    """Lists them newest first. A mirror may keep no history, and then there are none."""
    try:
        return [commit.commit_id for commit in HfApi().list_repo_commits(repository)[1 : most + 1]]
    except (errors.HfHubHTTPError, httpx2.HTTPError):
        return []
