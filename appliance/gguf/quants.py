"""Parses the quant labels and shard numbers in file names, and finds a quant's files in a repository."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from appliance.core.errors import ApplianceError, InputError

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
# Publishers and forks keep adding parts, as in Q6_K_P and IQ4_KS_R4. So any short part counts, except these words.
_WORD = r"it|v\d+|\d+[bk]|\d\d+|base|chat|fix|gguf|hf|i1|imat|lora|mtp|new|old|qat|test"
_QUANT = re.compile(
    r"(?<![a-z0-9])(?:(?:ud|i1)-)?"
    rf"(?:(?:[ipt]?q\d|(?:mx|nv)fp\d)(?:_(?!(?:{_WORD})(?![a-z0-9]))[a-z0-9]{{1,4}})*|bf16|fp?16|fp?32)(?![a-z0-9])"
)
# Projectors, calibration data and draft heads carry quant labels too. Their usual names save reading a header.
_NOT_A_MODEL = re.compile(r"mmproj|(^|/)imatrix[^/]*$|\.imatrix\.gguf$")
_DRAFT = re.compile(r"(^|/)mtp[-_/]|(^|[-_./])(dflash\d?|dspark|draft|eagle-?3)([-_./]|$)")


def quant_of(name: str) -> str | None:
    """Returns the label in a file's name, or else in its folder's, in lower case."""
    path = PurePosixPath(name.casefold())
    labels = _QUANT.findall(path.name) or _QUANT.findall(str(path.parent))
    return labels[-1] if labels else None


def plain_label(label: str) -> str:
    """Drops a publisher's prefix, and spells fp16 and fp32 as llama.cpp does."""
    return re.sub(r"^fp(?=16|32)", "f", re.sub(r"^(ud|i1)-", "", label))


def is_named_as_companion(name: str) -> bool:
    return bool(_NOT_A_MODEL.search(name.casefold()) or _DRAFT.search(name.casefold()))


def shard_names(name: str) -> list[str]:
    """Returns the names of all shards, given any one of them."""
    if not (shard := _SHARD.search(name)) or not int(shard[2]):
        return [name]
    return [_SHARD.sub(f"-{number:05}-of-{shard[2]}", name) for number in range(1, int(shard[2]) + 1)]


def models_by_quant(names: Iterable[str]) -> dict[str, list[str]]:
    """Maps each label to the first file of every model that has it."""
    found: dict[str, set[str]] = defaultdict(set)
    ggufs = [name for name in names if name.casefold().endswith(".gguf") and not _NOT_A_MODEL.search(name.casefold())]
    # If every file is named like a draft head, the word is part of the model's own name.
    for name in [name for name in ggufs if not is_named_as_companion(name)] or ggufs:
        if quant := quant_of(name):
            found[quant].add(_SHARD.sub(r"-00001-of-\2", name))
    return {quant: sorted(firsts) for quant, firsts in sorted(found.items())}


def files_of_quant(
    names: list[str], quant: str, repository: str, kind_of: Callable[[str], str | None] = lambda first: None
) -> list[str]:
    """`kind_of` returns a file's `companion_kind`. It reads a header, so it is called only if names are ambiguous."""
    models = models_by_quant(names)
    # A repository of importance-matrix quants prefixes every label with "i1-".
    labels = (quant, f"i1-{quant}")
    firsts = [first for label in labels for first in models.get(label, [])]
    in_doubt = len(firsts) > 1 or len({stem_of(first) for each in models.values() for first in each}) > 1
    whole = [first for first in firsts if in_doubt and set(shard_names(first)) <= set(names)]
    companions = {first: kind for first in whole if (kind := kind_of(first))}
    models = {label: left for label, each in models.items() if (left := [f for f in each if f not in companions])}
    candidates = models.get(labels[0]) or models.get(labels[1])
    if not candidates:
        offer = f"It has: {', '.join(models)}." if models else "It has no GGUF file with a quant label."
        offer += "".join(f" {first} is {kind}, not a model." for first, kind in companions.items())
        if any(re.search(r"\.gguf\.part\d", name) and quant_of(name) in labels for name in names):
            offer += " That quant is there in raw parts: join them with cat, and lock the result with `appliance add`."
        raise InputError(f"{repository} has no {quant} file. {offer}")
    if len(candidates) > 1:
        raise InputError(
            f"{quant} matches several models in {repository}: {', '.join(candidates)}. Choose one with --file."
        )
    return _all_shards(names, candidates[0], repository)


def files_named(names: list[str], wanted: str, repository: str) -> list[str]:
    """`wanted` may leave out the folder, and differ in letter case."""
    alike = [name for name in names if f"/{name}".casefold().endswith(f"/{wanted}".casefold())]
    if len(candidates := [wanted] if wanted in names else alike) == 1:
        return _all_shards(names, candidates[0], repository)
    offer = ", ".join(candidates or [name for name in names if name.casefold().endswith(".gguf")])
    raise InputError(f"{repository} has {'several files' if candidates else 'no file'} {wanted}. Choose from: {offer}.")


def stem_of(name: str) -> str:
    """Returns a file's name without folder, shard number, quant label and extension, in lower case."""
    stem = _SHARD.sub("", PurePosixPath(name).name).casefold().removesuffix(".gguf")
    return re.sub(r"([-_.])[-_.]+", r"\1", _QUANT.sub("", stem)).strip("-_.") or stem


def _all_shards(names: list[str], name: str, repository: str) -> list[str]:
    shards = shard_names(name)
    if missing := sorted(set(shards) - set(names)):
        raise ApplianceError(f"{repository} lacks {missing[0]}, so the model is incomplete. Choose another.")
    return shards
