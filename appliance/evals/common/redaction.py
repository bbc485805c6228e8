"""Keeps a server's words and paths out of what gets posted. They may name an account or a user; the record has them."""

import re

from appliance.core.observations import Observations

# All that follows one of these phrases in a failure was written by a server, or says where it is.
_BEFORE_QUOTE = re.compile(
    r"HTTP \d{3}|an error within the reply|no connection|the connection broke|"
    r"the reply is not in the provider's format|the reply ended with [\w ]*"
)
_ADDRESS = re.compile(r"( at )?\bhttps?://\S+", re.IGNORECASE)
_FOLDERS = re.compile(r"(?<![\w./~-])~?/(?:[^/\n:;,]*[^/\s]/)+")
_LIKE_A_PATH = re.compile(r"^[/~.]|\\|^[a-z]:/|/.*/|/.*\.(gguf|bin|safetensors)$", re.IGNORECASE)


def public_failure(failure: str) -> str:
    """The part of a recorded failure that is in this program's own words."""
    if quote := _BEFORE_QUOTE.search(failure):
        failure = failure[: quote.end()]
        failure += ")" * (failure.count("(") - failure.count(")"))
    return _FOLDERS.sub("", _ADDRESS.sub("", failure))


def withheld_failures(observed: Observations) -> dict[str, str]:
    """For the terminal: each model's last failure that the result does not give in full."""
    failures = ((call.model, call.reply.failure) for call in observed.calls)
    return {model: failure for model, failure in failures if failure and public_failure(failure) != failure}


def public_model_id(model_id: str) -> str:
    """The last part of a path. An id such as "openai/gpt-oss-20b" stays whole."""
    return re.split(r"[/\\]", model_id.rstrip("/\\"))[-1] if _LIKE_A_PATH.search(model_id) else model_id
