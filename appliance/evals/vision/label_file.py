"""Reads which images of a folder show a defect, and checks each image."""

import os
import unicodedata
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from appliance.config.columns import ROW_FILTERS, Layout, letters
from appliance.config.rows import read_rows
from appliance.core.calls import Image
from appliance.core.errors import InputError
from appliance.core.images import UnusableImage, usable_image

MAX_IMAGES = 100_000
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif")
_LABELS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "defect", "defective", "bad", "nok", "ng"), True),
    **dict.fromkeys(("no", "n", "false", "0", "0.0", "ok", "good", "nodefect", "none"), False),
}
_TABLE = Layout(
    columns={"file": ("filename", "image", "path"), "defect": ("defective", "hasdefect", "label")},
    needed=("file", "defect"),
    refused=(*ROW_FILTERS, "weight", "folder", "directory", "dir", "inspect", "prompt", "question", "system"),
    is_row=lambda cells: letters(cells["defect"]) in _LABELS and cells["file"].strip().casefold().endswith(_SUFFIXES),
)


@dataclass(frozen=True)
class LabelledImage:
    name: str
    defect: bool
    image: Image | None
    problem: str | None = None  # why there is no image


def read_labelled_images(folder: Path, labels: Path) -> tuple[tuple[LabelledImage, ...], tuple[str, ...]]:
    """With the names of the images that have no label."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Name the folder of the images in `vision.images`.")
    present = _images_in(folder)
    defects = _read_labels(labels, present)

    def checked(name: str) -> LabelledImage:
        try:
            return LabelledImage(name, defects[name], usable_image(folder / name))
        except UnusableImage as problem:
            return LabelledImage(name, defects[name], None, str(problem))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = tuple(pool.map(checked, sorted(defects)))
    if not any(each.image for each in images):
        raise InputError(f"No image that {labels} names can be used. {folder / images[0].name}: {images[0].problem}.")
    return images, tuple(name for name in present if name not in defects)


def _images_in(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.casefold() in _SUFFIXES)
    return sorted(str(path) for path in paths if not any(part.startswith(".") for part in path.parts))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ").casefold()


def _read_labels(path: Path, present: list[str]) -> dict[str, bool]:
    # Windows and macOS ignore the case of a name, so their users' lists do too.
    spellings = defaultdict(list)
    for name in present:
        spellings[_folded(name)].append(name)
    defects: dict[str, bool] = {}
    for row in read_rows(path, _TABLE):
        cells = row.cells
        typed = PurePosixPath(cells["file"].replace("\\", "/"))
        if not typed.name or typed.is_absolute() or ".." in typed.parts:
            raise row.fault(f"{cells['file'][:200]!r} is not the name of a file inside the folder of images.")
        # A minus sign would be dropped with the other punctuation, and turn -1 into a defect.
        if cells["defect"].startswith("-") or (defect := _LABELS.get(letters(cells["defect"]))) is None:
            raise row.fault(f"the label {cells['defect'][:80]!r} is unknown. Write yes for a defect, or no.")
        matches = spellings.get(_folded(str(typed)), [])
        name = matches[0] if len(matches) == 1 else str(typed)
        if defects.setdefault(name, defect) != defect:
            raise row.fault(f"{name} has the opposite label further up. Keep one of the rows.")
        if len(defects) > MAX_IMAGES:
            raise InputError(f"{path} names more images than the limit of {MAX_IMAGES:,}.")
    if not defects:
        raise InputError(f"{path} names no images. Add a row for each.")
    return defects
