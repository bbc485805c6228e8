"""Upgrades the values of record format 1 as they are read. A resumed run mixes formats, so newer values pass."""

import json
from dataclasses import fields
from typing import Any

from appliance.core.runtime import Runtime


def upgraded_note(name: str, value: Any) -> Any:
    """Format 1 has a file's runtime settings beside its other keys."""
    for model in value.get("models", []) if name == "settings" else []:
        if "files" in (source := model["source"]) and "runtime" not in source:
            source["runtime"] = {each.name: source.pop(each.name) for each in fields(Runtime) if each.name in source}
    return value


def upgraded_request(text: str) -> str:
    """Format 1 spells out defaults, and includes two cache hints."""
    if '"reusable":' not in text:
        return text
    request = json.loads(text)
    if (form := request.get("form")) and form.get("text", "") is None:
        del form["text"]
    for key in ("reusable", "stem", *(key for key in ("form", "timed") if not request.get(key))):
        request.pop(key, None)
    return json.dumps(request, separators=(",", ":"))


def upgraded_reply(reply: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has the figures of a scored text among the details."""
    if "surprise" in (details := reply.get("details", {})):
        reply["scored"] = details | {"nll": details["surprise"], "same_top": details.get("agreed", 0)}
    return reply
