"""Requests to the Hub and its file servers, through the Hub client's own session and with its rule for the token.

It waits out a rate limit, and says who refused and why: the Hub marks its own refusals with headers.
"""

import itertools
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers  # type: ignore[attr-defined]

from appliance.core.errors import ApplianceError
from appliance.core.network import PROXY_VARIABLES, certificate_problem, reading_environment, retry_after_s
from appliance.core.wording import duration_text

_TIMEOUT_S = 60
_PAUSES_S = (1, 5, 15, 30, 60, 90, 120)  # together longer than the five minutes over which the Hub counts requests
_LONGEST_WAIT_S = 3600
_PAGE_BYTES, _QUOTED_CHARACTERS = 2**16, 200


class NotFound(ApplianceError):
    """The repository, the revision or the file is not there."""

    def __init__(self, message: str, code: str | None) -> None:
        super().__init__(message)
        self.code = code  # the Hub's X-Error-Code


@contextmanager
def get(url: str, headers: dict[str, str] | None = None) -> Iterator[httpx2.Response]:
    """The response, unread and of any status but 429. The token does not follow a redirect to another origin."""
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
                raise  # the proxy's own trouble, which may pass
            raise ApplianceError(
                f"The proxy gave no connection to {error.request.url.host} ({error}). "
                f"Have that host allowed, or check {PROXY_VARIABLES}."
            ) from error
        except httpx2.ConnectError as error:
            if problem := certificate_problem(error):
                raise ApplianceError(f"No connection to {error.request.url.host}: {problem}.") from error
            raise
        logging.getLogger(__name__).warning(
            "%s asks for a pause (HTTP %d). Waiting %.0f s.", response.url.host, response.status_code, wait_s
        )
        time.sleep(wait_s)


def _wait_s(response: httpx2.Response, attempt: int) -> float | None:
    """None unless the server asks to come back later."""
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


def token_remedy() -> str:
    return (
        "HF_TOKEN, and HF_HUB_DISABLE_IMPLICIT_TOKEN unset" if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else "HF_TOKEN"
    )


def no_access(repository: str) -> ApplianceError:
    return ApplianceError(
        f"{repository} is gated or private. Accept its terms at {constants.ENDPOINT}/{repository}. "
        f"It then needs a token of that account in {token_remedy()}."
    )


def refusal(response: httpx2.Response, repository: str) -> ApplianceError:
    """The error for a response that is no success."""
    status, host, code = response.status_code, response.url.host, response.headers.get("X-Error-Code")
    message = response.headers.get("X-Error-Message")
    words = message or _words_of(response)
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


def _words_of(response: httpx2.Response) -> str:
    """The beginning of an error page, without its markup."""
    page = next(response.iter_bytes(_PAGE_BYTES), b"").decode(errors="replace")
    text = re.sub(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>", " ", page)
    return " ".join(text.split())[:_QUOTED_CHARACTERS]
