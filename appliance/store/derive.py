"""Makes a new quant from a locked model, and locks its source and recipe."""

import shutil
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import replacing
from appliance.core.progress import ByteProgress
from appliance.gguf.contents import bits_per_weight
from appliance.gguf.header import read_header
from appliance.gguf.imatrix import read_imatrix
from appliance.gguf.quantizer import check_buildable
from appliance.store.build import build
from appliance.store.hashing import sha256_of
from appliance.store.layout import download_path, downloads_of
from appliance.store.locate import pull_command
from appliance.store.lock import Entry, LockedFile, Recipe, locked_entry, pin, read_lock, refuse_other
from appliance.store.shelf import is_intact

_LEAST_SOURCE_BITS = 8


def derive(
    source_name: str, quant: str, name: str | None, imatrix: Path | None, progress: ByteProgress
) -> dict[str, Entry]:
    """From an entry that was itself built here, it starts from that entry's own source."""
    lock = read_lock()
    source = locked_entry(source_name, lock)
    check_buildable(quant, guided=imatrix is not None)
    name = (name or f"{source_name.rpartition(':')[0] or source_name}:{quant}").casefold()
    files, converter = downloads_of(source.files), source.recipe.converter if source.recipe else None
    if not all(is_intact(file, progress) for file in files):
        raise ApplianceError(f"The files of {source_name} are missing or changed. Run: {pull_command(source_name)}")
    if not converter:
        tensors = [tensor for file in files for tensor in read_header(file.path).tensors]
        if (bits := bits_per_weight(tensors) or 0) < _LEAST_SOURCE_BITS:
            raise InputError(
                f"{source_name} has {bits:.1f} bits per weight, and quantizing it again would add to its loss. "
                "Start from F16, BF16 or Q8_0."
            )
        if imatrix and read_imatrix(imatrix).keys().isdisjoint(tensor.name for tensor in tensors):
            raise InputError(f"{imatrix} names no tensor of {source_name}. Give this model's importance matrix.")
    recipe = Recipe(converter=converter, quant=quant, imatrix=_keep(imatrix, progress) if imatrix else None)
    entry = source.model_copy(update={"recipe": recipe})
    refuse_other(name, entry, lock)
    build(entry, recipe, progress)
    return {name: pin(name, entry)}


def _keep(imatrix: Path, progress: ByteProgress) -> LockedFile:
    """A copy, because no pull can bring it back."""
    read_imatrix(imatrix)
    [sha256] = sha256_of([imatrix], progress)
    target = download_path(sha256, imatrix.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as scratch:
        shutil.copyfile(imatrix, scratch)
    return LockedFile(name=imatrix.name, size=imatrix.stat().st_size, sha256=sha256, sha256_from="first-use")
