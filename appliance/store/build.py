"""Builds an entry's GGUF from its verified sources, by the entry's recipe."""

from collections.abc import Callable
from pathlib import Path

from appliance.core.files import holding, replacing, write_atomically
from appliance.store.fetch import check_disk
from appliance.store.hashing import sha256_of
from appliance.store.layout import StoredFile, built_file, downloads_of, hash_note
from appliance.store.lock import Entry, Recipe
from appliance.store.progress import Progress
from appliance.store.quantizer import check_buildable, quantize


def is_intact(file: StoredFile, progress: Progress) -> bool:
    return file.present and sha256_of([file.path], progress) == [file.sha256]


def build(entry: Entry, recipe: Recipe, progress: Progress) -> None:
    from appliance.store.convert import convert_smollm2

    check_buildable(recipe.quant)
    name = entry.repository.partition("/")[2]
    sources = downloads_of(entry.files)[0].path.parent
    f16 = built_file(entry, "f16").path

    def make(quant: str, write: Callable[[Path], None]) -> None:
        file = built_file(entry, quant)
        if not is_intact(file, progress):
            check_disk(entry.files[0].size)
            with progress(f"Building {name} {quant}", None), replacing(file.path) as scratch:
                write(scratch)
            write_atomically(hash_note(file.path), sha256_of([file.path], progress)[0] + "\n")

    f16.parent.mkdir(parents=True, exist_ok=True)
    with holding(f16.parent):
        for leftover in f16.parent.glob(".*.tmp"):  # of a build that was killed
            leftover.unlink()
        make("f16", lambda target: convert_smollm2(sources, target, name))
        make(recipe.quant, lambda target: quantize(f16, target, recipe.quant))
