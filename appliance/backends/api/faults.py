"""Tells what an error means: wait, try again, give up this call, or fetch the operator.

In a cause, the server's own words follow one of the phrases that report/redaction.py knows, which leaves them out.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from appliance.core.network import retry_after_s

Kind = Literal["limited", "busy", "passing", "final", "too long", "key", "credit", "address", "price"]

_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit|"
    r"credit balance is too low|specified (workspace )?api usage limits",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api_key_invalid|api key (is )?not valid|pass a valid api key|api key expired", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum context length|prompt is too long|"
    r"(exceeds|longer than) the (available )?context",
    re.IGNORECASE,
)
_NEVER_WITHIN_LIMIT = re.compile(r"request too large", re.IGNORECASE)  # for a whole minute's tokens
_NO_HOST_FOR_FIELDS = re.compile(r"no endpoints found that can handle", re.IGNORECASE)
_NO_HOST_FOR_PRICE = re.compile(r"no endpoints found.*price", re.IGNORECASE)
_STATUS_OF_TYPE = {"overloaded_error": 529, "rate_limit_error": 429, "exceed_context_size_error": 400}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    cause: str
    retry_after_s: float = 0
    strikes: int = 1  # more for a fault that is worth fewer attempts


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
    cause = " ".join(f"{source}: {_words_of(error)}".split())
    kind: Kind = "final"
    # OpenRouter's 402 with Retry-After only means that too much is in flight.
    if _NO_CREDIT.search(str(error)) or (status == 402 and retry_after_s is None):
        kind = "credit"
    elif status in (401, 403, 407) or _BAD_KEY.search(str(error)):
        kind = "key"
    elif _NO_HOST_FOR_PRICE.search(cause):
        kind = "price"
    elif _NO_HOST_FOR_FIELDS.search(cause) or _NEVER_WITHIN_LIMIT.search(cause):
        kind = "final"
    elif status in (404, 405) or status < 400:
        kind = "address"
    elif status in (402, 429):
        kind = "limited"
    elif _TOO_LONG.search(str(error)):
        kind = "too long"
    elif status in (503, 529) or retry_after_s:
        kind = "busy"
    elif status in (408, 409, 425) or status >= 500:
        kind = "passing"
    return Fault(kind, cause, retry_after_s or 0)


def _words_of(error: Any) -> str:
    if not isinstance(error, dict) or not error.get("message"):
        return str(error)
    # OpenRouter's message is a stock phrase, with the host's own error beside it. Gemini names fields in its details.
    raw = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    further = (error.get("param"), raw, error.get("details"))
    return " ".join([str(error["message"]), *(f"({each})" for each in further if each)])


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """OpenAI states it more finely, and Gemini in the body."""
    if re.fullmatch(r"\d+(\.\d+)?", milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    in_body = re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', body)
    return float(in_body[1]) if (stated := retry_after_s(headers)) is None and in_body else stated
