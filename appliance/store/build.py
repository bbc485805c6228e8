"""Builds GGUF files from verified sources: a new quant for `quantize`, or a locked one again from its recipe."""

import shutil
from collections.abc import Callable
from pathlib import Path

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import exclusive_lock, replacing, write_atomically
from appliance.core.progress import ByteProgress
from appliance.gguf.contents import bits_per_weight
from appliance.gguf.header import read_header
from appliance.gguf.quantizer import check_buildable, quantize, read_imatrix
from appliance.store.describe import ModelList, describe
from appliance.store.hashing import sha256_of
from appliance.store.home import check_disk
from appliance.store.layout import StoredFile, built_file, checksum_path, download_path, downloads_of, unquantized
from appliance.store.locate import pull_command
from appliance.store.lock import Entry, LockedFile, Recipe, check_name_is_free, locked_entry, pin, read_lock

SMOLLM2_FILES = ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json")
_LEAST_SOURCE_BITS = 8


def build(entry: Entry, recipe: Recipe, progress: ByteProgress) -> None:
    check_buildable(recipe.quant, has_imatrix=recipe.imatrix is not None)
    name = entry.repository.partition("/")[2] if entry.repository else entry.files[0].name
    source = unquantized(entry, recipe)
    imatrix = _imatrix_path(recipe.imatrix, progress) if recipe.imatrix else None

    def make(file: StoredFile, write: Callable[[Path], None]) -> None:
        if not file.is_intact(progress):
            check_disk(sum(each.size for each in entry.files))  # an upper bound: a quant is smaller than its source
            with progress(f"Building {file.path.stem} from {name}", None), replacing(file.path) as scratch:
                write(scratch)
            write_atomically(checksum_path(file.path), sha256_of([file.path], progress)[0] + "\n")

    folder = built_file(entry, recipe).path.parent
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive_lock(folder):
        for leftover in folder.glob(".*.tmp"):  # of a build that was killed
            leftover.unlink()
        if recipe.converter:
            from appliance.gguf.convert import convert_smollm2

            sources = [file.path for file in downloads_of(entry.files)]
            make(source, lambda target: convert_smollm2(*sources, target=target, name=name))
        make(built_file(entry, recipe), lambda target: quantize(source.path, target, recipe.quant, imatrix))


def _imatrix_path(imatrix: LockedFile, progress: ByteProgress) -> Path:
    [file] = downloads_of([imatrix])
    if not file.is_intact(progress):
        raise ApplianceError(
            f"The importance matrix {imatrix.name} (SHA256 {imatrix.sha256}) is not in the store. "
            "Get it from whoever made the lock, and run `appliance quantize` with --imatrix."
        )
    return file.path


def add_quant(
    source_name: str, quant: str, name: str | None, imatrix: Path | None, progress: ByteProgress
) -> ModelList:
    """Builds and locks a quant. If the source was itself built here, it starts from the source's own input."""
    lock = read_lock()
    source = locked_entry(source_name, lock)
    check_buildable(quant, has_imatrix=imatrix is not None)
    name = (name or f"{source_name.rpartition(':')[0] or source_name}:{quant}").casefold()
    files, converter = downloads_of(source.files), source.recipe.converter if source.recipe else None
    if not all(file.is_intact(progress) for file in files):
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
    recipe = Recipe(converter=converter, quant=quant, imatrix=_store_imatrix(imatrix, progress) if imatrix else None)
    entry = source.model_copy(update={"recipe": recipe})
    check_name_is_free(name, entry, lock)
    build(entry, recipe, progress)
    return ModelList([describe(name, pin(name, entry))])


def _store_imatrix(imatrix: Path, progress: ByteProgress) -> LockedFile:
    """Copies it into the store, because no pull can bring it back."""
    read_imatrix(imatrix)
    [sha256] = sha256_of([imatrix], progress)
    target = download_path(sha256, imatrix.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as scratch:
        shutil.copyfile(imatrix, scratch)
    return LockedFile(name=imatrix.name, size=imatrix.stat().st_size, sha256=sha256, sha256_from="first-use")
