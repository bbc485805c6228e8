"""Finds the files of one quant among all that a repository publishes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from appliance.core.errors import ApplianceError, InputError

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?<![a-z0-9])(?:(?:ud|i1)-)?"
    r"(?:[it]?q\d(?:_(?:\d|k|xxs|xs|s|m|l|xl|xxl|nl))*|bf16|fp?16|fp?32|mxfp4(?:_moe)?|nvfp4)(?![a-z0-9])"
)
# Projectors, draft models and calibration data carry quant labels too.
_NOT_A_MODEL = re.compile(r"mmproj|(^|/)(mtp[-_/]|imatrix[^/]*$)|\.imatrix\.gguf$|(^|[-_./])(dflash|draft)([-_./]|$)")


def quant_of(name: str) -> str | None:
    """The label in a file's name, else in its folder's, in lower case."""
    path = PurePosixPath(name.casefold())
    labels = _QUANT.findall(path.name) or _QUANT.findall(str(path.parent))
    return labels[-1] if labels else None


def shard_names(name: str) -> list[str]:
    """All the files that a model needs, given the name of any one of them."""
    if not (shard := _SHARD.search(name)) or not int(shard[2]):
        return [name]
    return [_SHARD.sub(f"-{number:05}-of-{shard[2]}", name) for number in range(1, int(shard[2]) + 1)]


def models_by_quant(names: Iterable[str]) -> dict[str, list[str]]:
    """For each label, the first file of every model that carries it."""
    found: dict[str, set[str]] = defaultdict(set)
    for name in names:
        lower = name.casefold()
        if lower.endswith(".gguf") and not _NOT_A_MODEL.search(lower) and (quant := quant_of(name)):
            found[quant].add(_SHARD.sub(r"-00001-of-\2", name))
    return {quant: sorted(firsts) for quant, firsts in sorted(found.items())}


def files_of_quant(names: list[str], quant: str, repository: str) -> list[str]:
    models = models_by_quant(names)
    # A repository of importance-matrix quants prefixes every label with "i1-".
    candidates = models.get(quant) or models.get(f"i1-{quant}")
    if not candidates:
        offer = f"It has: {', '.join(models)}." if models else "It has no GGUF file with a quant label."
        if any(re.search(r"\.gguf\.part\d", name) and quant_of(name) in (quant, f"i1-{quant}") for name in names):
            offer += " That quant is there in raw parts: join them with cat, and lock the result with `appliance add`."
        raise InputError(f"{repository} has no {quant} file. {offer}")
    if len(candidates) > 1:
        raise InputError(
            f"{quant} matches several models in {repository}: {', '.join(candidates)}. Choose one with --file."
        )
    return whole_model(names, candidates[0], repository)


def files_named(names: list[str], wanted: str, repository: str) -> list[str]:
    """`wanted` may leave out the folder, and differ in letter case."""
    alike = [name for name in names if f"/{name}".casefold().endswith(f"/{wanted}".casefold())]
    if len(candidates := [wanted] if wanted in names else alike) == 1:
        return whole_model(names, candidates[0], repository)
    offer = ", ".join(candidates or [name for name in names if name.casefold().endswith(".gguf")])
    raise InputError(f"{repository} has {'several files' if candidates else 'no file'} {wanted}. Choose from: {offer}.")


def stem_of(name: str) -> str:
    """A file's name without folder, shard number, quant label and extension, in lower case."""
    stem = _SHARD.sub("", PurePosixPath(name).name).casefold().removesuffix(".gguf")
    return re.sub(r"([-_.])[-_.]+", r"\1", _QUANT.sub("", stem)).strip("-_.") or stem


def whole_model(names: list[str], name: str, repository: str) -> list[str]:
    shards = shard_names(name)
    if missing := sorted(set(shards) - set(names)):
        raise ApplianceError(f"{repository} lacks {missing[0]}, so the model is incomplete. Choose another.")
    return shards
