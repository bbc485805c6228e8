"""The trust store and the connection errors that all HTTP clients share."""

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
    """Loads the system's certificates, or those of SSL_CERT_FILE or SSL_CERT_DIR, as the Hub client does."""
    return httpx2.create_ssl_context()


@contextmanager
def reading_environment() -> Iterator[None]:
    """Explains a bad proxy or certificate setting, which shows when a client is created."""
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
    """Reads Retry-After, which holds seconds or a date."""
    text = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0, float(text)) if math.isfinite(float(text)) else None
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


def certificate_problem(error: BaseException | None) -> str | None:
    """Returns the cause and the remedy, if a certificate is why the connection failed."""
    if error is None:
        return None
    if not isinstance(error, ssl.SSLCertVerificationError):
        return certificate_problem(error.__cause__ or error.__context__)
    return (
        f"its certificate is not trusted ({error.verify_message}). If your company has its own certificate authority, "
        "add that to the system's trust store, or name it in SSL_CERT_FILE"
    )
