"""Draws the example set for `vision`: metal plates with four holes, some with a planted defect."""

import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.core.files import exclusive_lock, write_atomically
from appliance.store.home import home

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

COUNT, DEFECTIVE = 300, 150
DEFECTS = ("scratch", "crack", "rust", "missing hole", "chipped edge")
EXAMPLE_INSPECTION = (
    "The image shows a square metal plate with four round holes. A defect is a scratch, a crack, rust, a missing hole "
    "or a chipped edge. Grain, lighting, position and rotation vary, and are no defects."
)
_SIDE, _EDGE, _HOLE_INSET, _HOLE_RADIUS = 256, 44, 28, 10
_BENCH = (38, 52, 70)


def example_images(seed: int) -> Path:
    """The folder, with its labels.csv. It is drawn once for each seed."""
    folder = home() / "example-images" / f"plates-1-seed{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive_lock(folder):
        if not (folder / "labels.csv").exists():
            _draw_set(folder, seed)
    return folder


def _draw_set(folder: Path, seed: int) -> None:
    kinds = [DEFECTS[number % len(DEFECTS)] if number < DEFECTIVE else "" for number in range(COUNT)]
    random.Random(seed).shuffle(kinds)
    rows = ["file,defect,kind"]
    for number, kind in enumerate(kinds, 1):
        plate(f"{seed}/{number}", kind).save(folder / (name := f"plate-{number:03}.png"), compress_level=1)
        rows.append(f"{name},{'yes' if kind else 'no'},{kind}")
    write_atomically(folder / "labels.csv", "\n".join([*rows, ""]))  # last, so that it marks the set as whole


def plate(seed: str, defect: str) -> "Image":
    """The same seed gives the same plate with any defect, or with none."""
    from PIL import Image, ImageDraw

    chance, low, high = random.Random(seed), _EDGE, _SIDE - _EDGE
    image = Image.new("RGB", (_SIDE, _SIDE), _BENCH)
    draw, grey = ImageDraw.Draw(image), chance.randint(150, 200)
    for y in range(low, high + 1):
        shade = grey + chance.randint(-4, 4)
        draw.line([(low, y), (high, y)], (shade, shade, shade + 4))
    angle, shift = chance.uniform(-20, 20), (chance.randint(-12, 12), chance.randint(-12, 12))
    holes = [(x, y) for x in (low + _HOLE_INSET, high - _HOLE_INSET) for y in (low + _HOLE_INSET, high - _HOLE_INSET)]
    if defect == "missing hole":
        holes.pop(chance.randrange(len(holes)))
    elif defect:
        _PAINTERS[defect](draw, chance, grey)
    for hole in holes:
        draw.circle(hole, _HOLE_RADIUS, _BENCH)
    return image.rotate(angle, Image.Resampling.BILINEAR, translate=shift, fillcolor=_BENCH)


def _spot(chance: random.Random) -> tuple[float, float]:
    """Clear of the holes and the edges."""
    return chance.uniform(100, 156), chance.uniform(100, 156)


def _scratch(draw: "ImageDraw", chance: random.Random, grey: int) -> None:
    (x, y), heading, half = _spot(chance), chance.uniform(0.3, 2.8), chance.uniform(10, 40)
    dx, dy, shade = half * math.cos(heading), half * math.sin(heading), grey + chance.randint(30, 55)
    draw.line([(x - dx, y - dy), (x + dx, y + dy)], (shade,) * 3, chance.randint(1, 2))


def _crack(draw: "ImageDraw", chance: random.Random, grey: int) -> None:
    points = [(chance.uniform(100, 156), float(_EDGE))]
    for _ in range(chance.randint(3, 8)):
        points.append((points[-1][0] + chance.uniform(-7, 7), points[-1][1] + chance.uniform(5, 11)))
    draw.line(points, (grey - chance.randint(70, 130),) * 3, chance.randint(1, 2))


def _rust(draw: "ImageDraw", chance: random.Random, grey: int) -> None:
    (x, y), reach = _spot(chance), chance.uniform(2, 8)
    for _ in range(12):
        colour = (chance.randint(135, 165), chance.randint(70, 95), 40)
        draw.circle((chance.gauss(x, reach), chance.gauss(y, reach)), chance.uniform(1, reach / 2 + 1), colour)


def _chip(draw: "ImageDraw", chance: random.Random, grey: int) -> None:
    y, size = chance.uniform(95, 160), chance.uniform(5, 16)
    draw.polygon([(_EDGE - 1, y - size), (_EDGE + size, y + chance.uniform(-4, 4)), (_EDGE - 1, y + size)], _BENCH)


_PAINTERS: dict[str, Callable[["ImageDraw", random.Random, int], None]] = {
    "scratch": _scratch,
    "crack": _crack,
    "rust": _rust,
    "chipped edge": _chip,
}
