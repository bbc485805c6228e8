"""What every HTTP client here shares: the Hub client's trust store, and the words for a connection that fails."""

import math
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache

import httpx2

from appliance.core.errors import InputError

PROXY_VARIABLES = "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY"


@cache
def trust_store() -> ssl.SSLContext:
    """The system's certificates, or those of SSL_CERT_FILE or SSL_CERT_DIR. The Hub client makes the same call."""
    return httpx2.create_ssl_context()


@contextmanager
def reading_environment() -> Iterator[None]:
    """Around making a client, when proxies and certificates are read."""
    try:
        yield
    except OSError as error:
        raise InputError(f"The certificates in SSL_CERT_FILE cannot be read ({error}). Correct or unset it.") from error
    except (ValueError, httpx2.InvalidURL) as error:
        # The library's own message may quote the proxy's password.
        raise InputError(
            f"A proxy setting cannot be used. Check {PROXY_VARIABLES}, also in lower case: "
            "a proxy's address begins with http://, https://, socks5:// or socks5h://."
        ) from error


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """Retry-After holds seconds or a date."""
    text = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0, float(text)) if math.isfinite(float(text)) else None
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


def certificate_problem(error: BaseException | None) -> str | None:
    """The cause and the remedy, if a certificate is why the connection failed."""
    if error is None:
        return None
    if not isinstance(error, ssl.SSLCertVerificationError):
        return certificate_problem(error.__cause__ or error.__context__)
    return (
        f"its certificate is not trusted ({error.verify_message}). If your company has its own certificate authority, "
        "add that to the system's trust store, or name it in SSL_CERT_FILE"
    )
