"""The [vision] table of a battle file, and a vision run's settings."""

from dataclasses import dataclass, replace
from pathlib import Path

from appliance.config.battle_file import RunInput
from appliance.config.resolution import Config, untimed
from appliance.core.documents import Table, Text, under
from appliance.core.errors import InputError
from appliance.core.settings import Settings
from appliance.evals.common.councils import Contest, ContestFile
from appliance.evals.vision.example_images import EXAMPLE_INSPECTION, example_images
from appliance.evals.vision.label_file import LabelledImage, read_labelled_images

_ANY_DEFECT = "A defect is any damage, contamination or fault of manufacture that you can see."


class VisionTable(Table):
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
    folder = under(path.parent, table.images) if table.images else example_images(file.seed)
    labels = under(path.parent, table.labels) if table.labels else folder / "labels.csv"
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
