"""Builds an entry's GGUF from its verified sources, by the entry's recipe."""

from collections.abc import Callable
from pathlib import Path

from appliance.core.errors import ApplianceError
from appliance.core.files import holding, replacing, write_atomically
from appliance.core.progress import ByteProgress
from appliance.gguf.quantizer import check_buildable, quantize
from appliance.store.fetch import check_disk
from appliance.store.hashing import sha256_of
from appliance.store.layout import StoredFile, built_file, downloads_of, hash_note, unquantized
from appliance.store.lock import Entry, LockedFile, Recipe
from appliance.store.shelf import is_intact

SMOLLM2_FILES = ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json")


def build(entry: Entry, recipe: Recipe, progress: ByteProgress) -> None:
    check_buildable(recipe.quant, guided=recipe.imatrix is not None)
    name = entry.repository.partition("/")[2] if entry.repository else entry.files[0].name
    source = unquantized(entry, recipe)
    imatrix = _imatrix_path(recipe.imatrix, progress) if recipe.imatrix else None

    def make(file: StoredFile, write: Callable[[Path], None]) -> None:
        if not is_intact(file, progress):
            check_disk(sum(each.size for each in entry.files))  # at most; a quant is smaller than its source
            with progress(f"Building {file.path.stem} from {name}", None), replacing(file.path) as scratch:
                write(scratch)
            write_atomically(hash_note(file.path), sha256_of([file.path], progress)[0] + "\n")

    folder = built_file(entry, recipe).path.parent
    folder.mkdir(parents=True, exist_ok=True)
    with holding(folder):
        for leftover in folder.glob(".*.tmp"):  # of a build that was killed
            leftover.unlink()
        if recipe.converter:
            from appliance.gguf.convert import convert_smollm2

            sources = [file.path for file in downloads_of(entry.files)]
            make(source, lambda target: convert_smollm2(*sources, target=target, name=name))
        make(built_file(entry, recipe), lambda target: quantize(source.path, target, recipe.quant, imatrix))


def _imatrix_path(imatrix: LockedFile, progress: ByteProgress) -> Path:
    [file] = downloads_of([imatrix])
    if not is_intact(file, progress):
        raise ApplianceError(
            f"The importance matrix {imatrix.name} (SHA256 {imatrix.sha256}) is not in the store. "
            "Get it from whoever made the lock, and run `appliance quantize` with --imatrix."
        )
    return file.path
