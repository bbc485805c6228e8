"""Tells three kinds of fault apart: passing (retry), final (record it) and the operator's (stop)."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx


class PassingFault(Exception):
    def __init__(self, cause: str, retry_after_s: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


class FinalFault(Exception):
    """This call cannot succeed, though others may."""


class OperatorFault(Exception):
    """No call will succeed until the operator acts."""


def fault_for(status: int, headers: httpx.Headers, message: str) -> Exception:
    cause = f"HTTP {status}: {message}"
    if status in (408, 409, 425, 429) or status >= 500:
        return PassingFault(cause, _retry_after(headers))
    if status in (401, 402, 403, 404, 405, 407) or 300 <= status < 400:
        return OperatorFault(cause)
    return FinalFault(cause)


def _retry_after(headers: httpx.Headers) -> float | None:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return None
