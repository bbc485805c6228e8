"""Identifies a model from its header: its families, its vocabulary and its base model."""

import hashlib
import re
from pathlib import Path

from appliance.core.families import families_in, stated_family
from appliance.gguf.header import Header, SkippedArray, array_bytes

_NAMING_KEY = re.compile(r"general\.(name|basename|base_model\.\d+\.(name|repo_url))")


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
