"""Classifies an endpoint's errors: wait, retry, fail the call, or stop for the operator.

In a cause, the server's own words follow one of the phrases at which `public_failure` cuts it off.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from appliance.backends.api.wire import Collected
from appliance.core.network import retry_after_s

Kind = Literal["limited", "busy", "transient", "final", "too long", "key", "credit", "address", "price"]

_NO_CREDIT = re.compile(
    r"(?i)insufficient_quota|credit_balance_exhausted|spend_limit|"
    r"credit balance is too low|specified (workspace )?api usage limits"
)
_BAD_KEY = re.compile(r"(?i)api_key_invalid|api key (is )?not valid|pass a valid api key|api key expired")
_TOO_LONG = re.compile(
    r"(?i)exceed_context_size|context_length_exceeded|maximum context length|prompt is too long|"
    r"(exceeds|longer than) the (available )?context"
)
# No host takes the request's fields, or it exceeds a whole minute's token limit.
_NEVER_ACCEPTED = re.compile(r"(?i)no endpoints found that can handle|request too large")
_NO_HOST_FOR_PRICE = re.compile(r"(?i)no endpoints found.*price")
_STATUS_OF_TYPE = {"overloaded_error": 529, "rate_limit_error": 429, "exceed_context_size_error": 400}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    cause: str
    retry_after_s: float = 0
    retry_cost: int = 1  # more for a fault that is worth fewer retries


def fault_of_response(status: int, headers: Mapping[str, str], body: str) -> Fault:
    error: Any = body
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(body)
        error = (error[0] if isinstance(error, list) else error)["error"]  # Gemini wraps its errors in an array
    return _classify(status, error, _retry_after(headers, body), f"HTTP {status}")


def fault_within_reply(collected: Collected) -> Fault | None:
    if error := collected.error:
        status = 500  # unless the error carries the status that it would have had outside a 200
        if isinstance(error, dict):
            code = error.get("code")
            status = code if isinstance(code, int) and code >= 400 else _STATUS_OF_TYPE.get(str(error.get("type")), 500)
        return _classify(status, error, None, "an error within the reply")
    if collected.ending in ("broken", "failed"):
        cause = f"the reply ended with {collected.finish or 'no finish reason'}"
        return Fault("final" if collected.ending == "failed" else "transient", cause)
    return None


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
    elif _NEVER_ACCEPTED.search(cause):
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
        kind = "transient"
    return Fault(kind, cause, retry_after_s or 0)


def _words_of(error: Any) -> str:
    if not isinstance(error, dict) or not error.get("message"):
        return str(error)
    # OpenRouter's message is a stock phrase, with the host's own error beside it. Gemini names fields in its details.
    raw = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    further = (error.get("param"), raw, error.get("details"))
    return " ".join([str(error["message"]), *(f"({each})" for each in further if each)])


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """Also reads OpenAI's header in milliseconds, and the delay in Gemini's body."""
    if re.fullmatch(r"\d+(\.\d+)?", milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    in_body = re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', body)
    return float(in_body[1]) if (stated := retry_after_s(headers)) is None and in_body else stated
