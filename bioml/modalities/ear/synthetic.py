"""Synthetic ears: a relief of rims and hollows, lit from one side, on skin and hair."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import interpolate

from bioml.data.images import to_picture
from bioml.data.samples import Sample
from bioml.jobs.match.config import Capture, Synthetic

_SIZE = 96, 144
# The outline from the root of the helix round to the lobe; then the antihelix and its fork.
_OUTLINE = [
    (74, 58),
    (72, 30),
    (50, 14),
    (24, 26),
    (18, 60),
    (30, 96),
    (48, 126),
    (68, 120),
    (72, 96),
]
_FOLDS = [[(56, 30), (38, 44), (34, 70), (46, 96), (60, 98)], [(66, 46), (50, 48), (37, 60)]]


def synthesize(settings: Synthetic, seed: int, *, photos: bool = False) -> list[Sample]:
    """Crops of right ears; or `photos` of heads, each with a mask of its ear's box."""

    def captures(_: int, rng: np.random.Generator) -> Iterator[Capture]:
        relief = _relief(rng)
        skin = np.array([0.9, 0.68, 0.58]) * rng.uniform(0.55, 1.05)
        while True:
            ear = _lit(relief, skin, rng)
            yield _photo(ear, skin, rng) if photos else (np.asarray(ear), None)

    return settings.samples(seed, captures)


def _relief(rng: np.random.Generator) -> Image.Image:
    def curve(points: list[tuple[int, int]]) -> list[float]:
        moved = points + rng.normal(0, 3.5, (len(points), 2))
        spline = interpolate.make_interp_spline(np.linspace(0, 1, len(points)), moved, k=2)
        return list(spline(np.linspace(0, 1, 60)).ravel())

    relief = Image.new("L", _SIZE, 60)
    outline = curve(_OUTLINE)
    pen = ImageDraw.Draw(relief)
    pen.polygon(outline, 130)
    x, y, wide, tall = rng.normal([56, 76, 13, 17], 2.5)
    pen.ellipse((x - abs(wide), y - abs(tall), x + abs(wide), y + abs(tall)), 10)
    for line in (outline, *map(curve, _FOLDS)):
        pen.line(line, int(rng.integers(180, 250)), int(rng.integers(5, 10)), "curve")
    return relief.filter(ImageFilter.GaussianBlur(2))


def _lit(relief: Image.Image, skin: np.ndarray, rng: np.random.Generator) -> Image.Image:
    shift = tuple(rng.normal(0, 2, 2))
    degrees = rng.normal(0, 5)
    posed = relief.rotate(degrees, Image.Resampling.BILINEAR, translate=shift, fillcolor=60)
    height = np.asarray(posed) / 255
    down, right = np.gradient(height)
    gain = rng.uniform(0.8, 1.1)
    slope_to_light = down + rng.normal(0, 0.6) * right
    light = gain * (0.55 + 0.5 * height + 2.5 * slope_to_light)
    noise = rng.normal(0, 0.01, (*light.shape, 3))
    return Image.fromarray(to_picture(light[..., None] * skin + noise))


def _photo(
    ear: Image.Image, skin: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    clutter = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
    photo = clutter.resize((320, 240), Image.Resampling.BICUBIC)
    height = int(rng.integers(45, 110))
    width = 2 * height // 3
    x, y = rng.integers([0, 0], [320 - width, 240 - height]).tolist()
    pen = ImageDraw.Draw(photo)
    hair = x - height, y - 1.2 * height, x + 1.6 * height, y + height
    face = x - 0.4 * height, y - 0.6 * height, x + 1.7 * height, y + 1.8 * height
    pen.ellipse(hair, (50, 35, 25))
    pen.ellipse(face, tuple(to_picture(0.64 * skin)))
    photo.paste(ear.resize((width, height)), (x, y))
    mask = np.zeros((240, 320), bool)
    mask[y : y + height, x : x + width] = True
    return np.asarray(photo), mask
