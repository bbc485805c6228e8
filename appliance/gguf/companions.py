"""Tells a model from the GGUF files that are published beside one: draft heads, projectors, adapters and the like."""

import re
from collections.abc import Sequence

from appliance.gguf.header import Header

_KINDS = {"mmproj": "a projector", "adapter": "an adapter", "imatrix": "an importance matrix"}  # by `general.type`
_DRAFT_ARCHITECTURE = re.compile(r"^eagle|dflash|dspark|medusa|draft|[-_](assistant|mtp)$")
# A draft head reads its target's hidden states, so it names that model's layers or width, and projects from them.
_TARGET_KEY = re.compile(r"\.(target_layers|target_layer_ids|target_hidden_size|backbone_hidden_size)$")
_TARGET_TENSORS = {"d2t", "fc.weight", "nextn.pre_projection.weight"}


def companion_kind(headers: Sequence[Header]) -> str | None:
    """Names the kind of file, such as "a draft head", or returns None for a model. Takes all shards' headers."""
    if not headers:
        return None
    header, names = headers[0], {tensor.name for each in headers for tensor in each.tensors}
    if kind := _KINDS.get("mmproj" if header.architecture == "clip" else header.text("general.type")):
        return kind
    layers = {name.split(".")[1] for name in names if name.startswith("blk.")}
    # A multi-token prediction (MTP) head that was exported alone lacks the first layer or the embeddings.
    is_partial = bool(layers) and ("0" not in layers or "token_embd.weight" not in names)
    has_target = not names.isdisjoint(_TARGET_TENSORS) or any(map(_TARGET_KEY.search, header.metadata))
    # A whole model may carry such a head too, and then has more layers than any head.
    if _DRAFT_ARCHITECTURE.search(header.architecture) or is_partial or (has_target and len(layers) <= 8):
        return "a draft head"
    return None
