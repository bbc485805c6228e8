"""What an endpoint's replies say about how it was really asked and served."""

from collections.abc import Iterator, Sequence
from typing import Any

from appliance.core.calls import Reply
from appliance.core.models import SAMPLERS, Endpoint, Model
from appliance.evals.common.redaction import public_model_id


def endpoint_facts(endpoint: Endpoint, replies: Sequence[Reply]) -> dict[str, Any]:
    details = [{k: v for k, v in vars(reply.details).items() if v} for reply in replies]
    sent = [each["sent"] for each in details if "sent" in each]
    return {
        "provider": endpoint.provider,
        "model": public_model_id(endpoint.model),
        "served_by": sorted({public_model_id(each["served_by"]) for each in details if each.get("served_by")}),
        "hosts": sorted({each["host"] for each in details if "host" in each}),
        "sent": list({str(each): each for each in sent}.values()),
        "not_sent": [name for name in SAMPLERS if any(name in each.get("not_sent", ()) for each in details)],
    }


def endpoint_warnings(model: Model, facts: dict[str, Any]) -> Iterator[str]:
    if len(facts["served_by"]) > 1:
        yield f"{model.name} was served by several models during the run: {', '.join(facts['served_by'])}."
    if len(facts["hosts"]) > 1:
        yield f"{model.name} ran at several hosts, whose quants may differ: {', '.join(facts['hosts'])}."
    if not model.competes:
        return
    if any("temperature" not in sent for sent in facts["sent"]):
        yield f"{model.name} takes no temperature, so it answered at its provider's default."
    if model.generation.temperature and facts["not_sent"]:
        yield f"{model.name} takes no {' or '.join(facts['not_sent'])}, so its server's defaults held for that."
