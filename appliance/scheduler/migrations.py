"""Brings what a record of format 1 holds into today's form, as it is read.

A run that was resumed holds rows of both formats, so each function leaves today's form as it is.
"""

from dataclasses import fields
from typing import Any

from appliance.core.runtime import Runtime

Json = dict[str, Any]


def upgraded_note(name: str, value: Any) -> Any:
    """Format 1 has a file's runtime settings beside its other keys."""
    for model in value.get("models", []) if name == "settings" else []:
        if "files" in (source := model["source"]) and "runtime" not in source:
            source["runtime"] = {each.name: source.pop(each.name) for each in fields(Runtime) if each.name in source}
    return value


def upgraded_request(request: Json) -> Json:
    """Format 1 spells out defaults, and holds two hints for caches."""
    if "distribution" in (form := request.get("form") or {}) and form.get("text") is None:
        form.pop("text", None)
    return {
        key: value
        for key, value in request.items()
        if key not in ("reusable", "stem") and (value or key not in ("form", "timed"))
    }


def upgraded_reply(reply: Json) -> Json:
    """Format 1 has the figures of a scored text among the details."""
    if "surprise" in (details := reply.get("details", {})):
        reply["scored"] = details | {"nll": details["surprise"], "same_top": details.get("agreed", 0)}
    return reply
