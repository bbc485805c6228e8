"""Caches a fidelity reference's replies and distributions, so that a later run need not load it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from zipfile import is_zipfile

from appliance.core.calls import Call, Reply, Scored, Scoring, recorded_fields
from appliance.core.files import write_atomically
from appliance.store.home import home


def distribution_path(name: str) -> Path:
    return home() / "references" / f"{name}.npz"


def keep_reply(call: Call, reply: Reply, computed_by: str) -> None:
    """`computed_by` names the llama.cpp build and devices. Others round differently, which looks like divergence."""
    if call.prompt.reusable and not reply.failure:
        kept = {"text": reply.text, "scored": reply.scored, "computed_by": computed_by}
        _reply_path(call).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(_reply_path(call), json.dumps(kept, default=vars))


def kept_reply(call: Call, computed_by: str) -> Reply | None:
    form = call.prompt.form
    if call.prompt.reusable and (not isinstance(form, Scoring) or is_zipfile(distribution_path(form.distribution))):
        with suppress(OSError, ValueError):
            kept = json.loads(_reply_path(call).read_text())
            if kept["computed_by"] == computed_by:
                return Reply(kept["text"], scored=kept["scored"] and Scored(**kept["scored"]))
    return None


def _reply_path(call: Call) -> Path:
    request = json.dumps([call.model.identity, call.prompt], default=recorded_fields)
    return home() / "references" / f"{hashlib.sha256(request.encode()).hexdigest()}.json"
