"""Tells what an error means: wait, try again, give up this call, or fetch the operator."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

Kind = Literal["busy", "passing", "final", "key", "credit", "address"]

_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit|"
    r"credit balance is too low|specified (workspace )?api usage limits",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api_key_invalid|api key (is )?not valid|pass a valid api key|api key expired", re.IGNORECASE)
_STATUS_OF_TYPE = {"overloaded_error": 529, "rate_limit_error": 429, "exceed_context_size_error": 400}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    cause: str
    retry_after_s: float = 0


def fault_of_response(status: int, headers: Mapping[str, str], body: str) -> Fault:
    error: Any = body
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(body)
        error = (error[0] if isinstance(error, list) else error)["error"]  # Gemini wraps its errors in an array
    return _classify(status, error, _retry_after(headers, body), f"HTTP {status}")


def fault_within_reply(error: Any) -> Fault:
    """An error inside a 200 carries the status that it would have had, or none."""
    status = 500
    if isinstance(error, dict):
        code = error.get("code")
        status = code if isinstance(code, int) and code >= 400 else _STATUS_OF_TYPE.get(str(error.get("type")), 500)
    return _classify(status, error, None, "an error within the reply")


def _classify(status: int, error: Any, retry_after_s: float | None, source: str) -> Fault:
    message, param = (error.get("message"), error.get("param")) if isinstance(error, dict) else (None, None)
    cause = " ".join(f"{source}: {message or error}{f' ({param})' if param else ''}".split())
    kind: Kind = "final"
    # OpenRouter's 402 with Retry-After only means that too much is in flight.
    if _NO_CREDIT.search(str(error)) or (status == 402 and retry_after_s is None):
        kind = "credit"
    elif status in (401, 403, 407) or _BAD_KEY.search(str(error)):
        kind = "key"
    elif status in (404, 405) or status < 400:
        kind = "address"
    elif status in (402, 429, 503, 529) or retry_after_s:
        kind = "busy"
    elif status in (408, 409, 425) or status >= 500:
        kind = "passing"
    return Fault(kind, cause, retry_after_s or 0)


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    in_body = re.search(r'"retryDelay":\s*"([\d.]+)s"', body)
    for text, unit_s in (
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        (in_body and in_body[1], 1),
    ):
        with suppress(ValueError):
            if text and math.isfinite(float(text)):
                return max(0, float(text) * unit_s)
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
