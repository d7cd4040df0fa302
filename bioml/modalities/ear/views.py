"""Boxes cut from a photo: as they are, or augmented for training."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from bioml.data.images import to_picture
from bioml.training.settings import Augment

_KEPT_SIDE = 640  # of a training photo in memory
_KEPT_EAR = 128  # pixels of height, below which no ear is shrunk further


class MarkedPhoto(NamedTuple):
    """A photo with its ears' true boxes, as rows of x, y, width and height."""

    photo: Image.Image
    boxes: np.ndarray


def marked_photo(pixels: np.ndarray, boxes: np.ndarray) -> MarkedPhoto:
    """Shrunk as far as its ears allow."""
    side = _KEPT_SIDE
    if len(boxes):
        side = min(side, int(max(pixels.shape) * _KEPT_EAR / boxes[:, 3].min()))
    photo = shrunk(pixels, side)
    scale = np.divide(photo.size, pixels.shape[1::-1])
    return MarkedPhoto(photo, boxes * np.tile(scale, 2))


def cut_box(
    photo: Image.Image, box: np.ndarray, size: tuple[int, int], degrees: float = 0.0
) -> np.ndarray:
    """The box, turned about its centre and resized to rows by columns. Edges are repeated."""
    x, y, width, height = box[:4]
    # Resampling at about the photo's own scale, and only then shrinking, avoids aliasing.
    shrink = max(1, int(min(width / size[1], height / size[0]) / 2))
    columns = max(size[1], round(width / shrink))
    rows = max(size[0], round(height / shrink))
    source = np.asarray(photo.reduce(shrink) if shrink > 1 else photo)
    margin = int(np.hypot(width, height) / shrink / 2) + 2
    middle = np.array([x + width / 2, y + height / 2]) / shrink
    left, top = np.floor(middle).astype(int) - margin
    around = source.take(np.arange(top, top + 2 * margin), 0, mode="clip")
    around = around.take(np.arange(left, left + 2 * margin), 1, mode="clip")
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]]) * [width / columns, height / rows] / shrink
    offset = middle - [left, top] - linear @ [columns / 2, rows / 2]
    matrix = np.c_[linear, offset]
    turned = Image.fromarray(around).transform(
        (columns, rows), Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR
    )
    return np.asarray(turned.resize(size[::-1], Image.Resampling.BILINEAR))


def whole(photo: Image.Image) -> np.ndarray:
    """The box of the whole photo."""
    return np.array([0.0, 0.0, *photo.size])


def shrunk(pixels: np.ndarray, side: int) -> Image.Image:
    """At most `side` pixels a side."""
    photo = Image.fromarray(pixels)
    photo.thumbnail((side, side))
    return photo


def varied(
    settings: Augment,
    photo: Image.Image,
    box: np.ndarray,
    size: tuple[int, int],
    rng: np.random.Generator,
) -> np.ndarray:
    """The box with a random zoom, shift, rotation, mirroring and light."""
    zoom = rng.uniform(-1, 0.6)
    stretch = rng.uniform(-0.4, 0.4, 2)
    sides = box[2:4] * np.exp(settings.zoom * (zoom + stretch))
    shift = 0.25 * settings.zoom * rng.uniform(-1, 1, 2)
    middle = box[:2] + box[2:4] * (0.5 + shift)
    degrees = settings.rotation * rng.uniform(-1, 1)
    view = cut_box(photo, np.r_[middle - sides / 2, sides], size, degrees)
    if settings.mirror and rng.random() < 0.5:
        view = view[:, ::-1]
    return relit(settings, view, rng)


def relit(settings: Augment, view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random gain and gamma. Colour views also get a cast, and at times turn grey or blurred."""
    gain, gamma, *cast = np.exp(settings.colour * rng.uniform(-1, 1, 5) * [1, 1, 0.3, 0.3, 0.3])
    curve = gain * np.linspace(0, 1, 256) ** gamma
    if view.ndim == 2:
        return to_picture(curve)[view]
    lookup_table = to_picture(np.outer(cast, curve)).ravel().tolist()
    picture = Image.fromarray(view).point(lookup_table)
    if rng.random() < settings.colour / 2:
        picture = picture.convert("L").convert("RGB")
    if rng.random() < settings.colour:
        coarse = picture.reduce(int(rng.integers(2, 5)))
        picture = coarse.resize(picture.size, Image.Resampling.BICUBIC)
    return np.asarray(picture)
