"""The [vision] table of a battle file, the labels of a folder's images, and a vision run's settings."""

import os
import unicodedata
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from appliance.config.battle_file import RunInput
from appliance.config.columns import ROW_FILTERS, Layout, letters
from appliance.config.resolution import Config, untimed
from appliance.config.rows import read_rows
from appliance.core.calls import Image
from appliance.core.documents import Text, TomlTable, path_from
from appliance.core.errors import InputError
from appliance.core.images import UnusableImage, usable_image
from appliance.core.settings import Settings
from appliance.evals.common.councils import Contest, ContestFile
from appliance.evals.vision.example_images import EXAMPLE_INSPECTION, example_images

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
_ANY_DEFECT = "A defect is any damage, contamination or fault of manufacture that you can see."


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


class VisionTable(TomlTable):
    images: Text | None = None
    labels: Text | None = None
    inspect: Text | None = None


class VisionFile(ContestFile):
    vision: VisionTable = VisionTable()


@dataclass(frozen=True, kw_only=True)
class Vision(Contest):
    inspect: str  # what the images show, and what counts as a defect
    images: tuple[LabelledImage, ...]
    unlabelled: tuple[str, ...] = ()
    generated: bool = False


def configure(source: RunInput) -> Config:
    file, path = source.read(VisionFile).with_short_replies(), source.path
    # A council only votes here, so it needs no chair.
    table, councils = file.vision, tuple(replace(each, chair=each.members[0]) for each in file.councils_in(path))
    members = {name for council in councils for name in council.members}
    viewers = [model for model in file.models if model.role in ("both", "answeronly") or model.label in members]
    if local := next((model for model in viewers if not model.provider), None):
        raise InputError(
            f"{path}: {local.label} is a local file, and images go to endpoints only. Serve it with "
            'llama-server --mmproj or with Ollama, and name it with provider = "openai-compatible" or "ollama".'
        )
    if table.labels and not table.images:
        raise InputError(f"{path}: `vision.images` is missing. Name the folder that `labels` is about.")
    folder = path_from(path.parent, table.images) if table.images else example_images(file.seed)
    labels = path_from(path.parent, table.labels) if table.labels else folder / "labels.csv"
    images, unlabelled = read_labelled_images(folder, labels)
    inspect = table.inspect or (_ANY_DEFECT if table.images else EXAMPLE_INSPECTION)

    def build(common: Settings) -> Vision:
        return Vision(
            **vars(common),
            councils=councils,
            inspect=inspect,
            images=images,
            unlabelled=unlabelled,
            generated=not table.images,
        )

    inputs = [folder, *(Path(each.image.path) for each in images if each.image)] if table.images else []
    return Config(untimed(file, viewers), path, build, inputs=inputs)
