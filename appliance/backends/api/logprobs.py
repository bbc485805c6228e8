"""Reads the probabilities of a JSON reply's first value from an endpoint's log-probabilities."""

import math
import re
from collections.abc import Sequence
from typing import Any

from appliance.backends.api.wire import Collected

_OPENING = re.compile(r'\{\s*(?P<key>"[^"]*")\s*:\s*"')  # an object, up to where its first value begins
_ASCII = re.compile(r"[\x00-\x7f]*")
_FLOOR = -100  # servers write -9999 or the like for a log-probability that they do not have
_LEAST_MASS = 0.5  # of the options together; with less, the model would rather have written something else
_MOST_MASS = 1.01  # allows for rounding


def probabilities_of(options: Sequence[str], answer: str, collected: Collected) -> tuple[float, ...] | None:
    """Returns the probability of each option as the answer's first value, or None if they are absent or unreal."""
    try:
        tokens = _tokens_at_value(options, answer, collected)
    except (TypeError, LookupError, AttributeError, OverflowError):  # malformed; the text is a good reply all the same
        return None
    masses = [0.0] * len(options)
    for begun, probability in tokens:
        # Closing quotes tell "A" from "Answer". A token may end within the value, or reach beyond it.
        fitting = [n for n, each in enumerate(options) if f'{each}"'.startswith(begun) or begun.startswith(f'{each}"')]
        if len(fitting) > 1:
            return None
        if fitting:
            masses[fitting[0]] += probability
    total = sum(masses)
    return tuple(mass / total for mass in masses) if total >= _LEAST_MASS else None


def _tokens_at_value(options: Sequence[str], answer: str, collected: Collected) -> list[tuple[str, float]]:
    """Returns how each listed token would begin the first value, with its probability."""
    opening = _OPENING.search(answer)
    if not opening or answer.count(opening["key"]) > 1:  # of several objects, any might be taken for the verdict
        return []
    value, _, rest = answer[opening.end() :].partition('"')
    # A token that holds part of a character is listed garbled, so the comparison ends before the first such one.
    ascii_rest = _ASCII.findall(rest)[0]
    written = f'{opening[0]}{value}"{ascii_rest}'
    stream = "".join(entry["token"] for entry in collected.logprobs)
    # Reasoning may hold drafts of the answer, and so only the last occurrence is the answer itself.
    if value not in options or stream.count(written) < "".join(collected.text).count(written):
        return []
    start, offset = stream.rfind(written), 0
    for entry in collected.logprobs:
        if offset + len(entry["token"]) > start + len(opening[0]):
            texts = [(stream[start:offset] + token, probability) for token, probability in _real_tokens(entry)]
            return [(text[m.end() :], p) for text, p in texts if (m := _OPENING.match(text)) and text[m.end() :]]
        offset += len(entry["token"])
    return []


def _real_tokens(entry: Any) -> list[tuple[str, float]]:
    """Returns the tokens of one position with their probabilities, or none if the server only pretends to know them."""
    listed = [(each["token"], each["logprob"]) for each in entry["top_logprobs"]]
    if entry["token"] not in dict(listed):
        listed.append((entry["token"], entry["logprob"]))
    if not all(math.isfinite(logprob) for _, logprob in [*listed, ("", entry["logprob"])]):
        return []
    real = [(token, math.exp(logprob)) for token, logprob in listed if logprob > _FLOOR]
    is_distribution = len(real) > 1 and sum(probability for _, probability in real) <= _MOST_MASS
    return real if is_distribution and entry["token"] in dict(real) else []
