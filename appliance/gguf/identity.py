"""Identifies a file from its header: a model's families, vocabulary and base, or the kind of a companion file.

Companions are the GGUF files that are published beside a model: draft heads, projectors, adapters and the like.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from appliance.core.families import families_in, stated_family
from appliance.gguf.header import Header, SkippedArray, array_bytes

_NAMING_KEY = re.compile(r"general\.(name|basename|base_model\.\d+\.(name|repo_url))")
_KINDS = {"mmproj": "a projector", "adapter": "an adapter", "imatrix": "an importance matrix"}  # by `general.type`
_DRAFT_ARCHITECTURE = re.compile(r"^eagle|dflash|dspark|medusa|draft|[-_](assistant|mtp)$")
# A draft head reads its target's hidden states, so it names that model's layers or width, and projects from them.
_TARGET_KEY = re.compile(r"\.(target_layers|target_layer_ids|target_hidden_size|backbone_hidden_size)$")
_TARGET_TENSORS = {"d2t", "fc.weight", "nextn.pre_projection.weight"}


def families_of(header: Header, *names: str) -> tuple[str, ...]:
    """Looks in the metadata and the given names, and only then at the architecture, which families may share."""
    stated = [header.text(key) for key in header.metadata if _NAMING_KEY.fullmatch(key)]
    architecture = header.architecture or "unknown"
    by_architecture = families_in(architecture.removesuffix("moe")) or (stated_family(architecture),)
    return families_in(*stated, *names) or by_architecture


def vocabulary_of(path: Path, header: Header) -> str | None:
    tokens = header.metadata.get("tokenizer.ggml.tokens")
    return hashlib.sha256(array_bytes(path, tokens)).hexdigest() if isinstance(tokens, SkippedArray) else None


def base_of(header: Header, families: tuple[str, ...]) -> str:
    """Names a model by family, architecture and dimensions, so its fine-tunes get the same name."""
    keys = ("block_count", "embedding_length", "feed_forward_length", "expert_count")
    shape = "x".join(str(header.number(f"{header.architecture}.{key}") or 0) for key in keys)
    return f"{'+'.join(families)}/{header.architecture}/{shape}"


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
