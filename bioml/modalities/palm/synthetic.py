"""Synthetic hands, for the demo and the tests. They prove plumbing, not accuracy.

A hand is drawn in its own coordinates: x to the right and y towards the wrist, with the key points
at (-0.5, 0) and (0.5, 0).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml.data.images import to_picture
from bioml.data.samples import Sample
from bioml.jobs.match.config import Synthetic

_SKIN_PIXELS = 320  # the side of the skin's texture
_SKIN_SPAN = 2.6  # the same, in the hand's coordinates
_SKIN_CORNER = np.array([-1.3, -0.5])
_PRINCIPAL_LINES = (
    ((0.8, 0.35), (0.0, 0.5), (-0.35, 0.12)),
    ((-0.8, 0.5), (-0.1, 0.55), (0.5, 0.95)),
    ((-0.8, 0.55), (0.05, 0.8), (-0.1, 1.6)),
)


class Identity(NamedTuple):
    """What stays the same in every picture of one hand."""

    skin: Float[np.ndarray, "y x"]
    finger_lengths: Float[np.ndarray, "4"]
    mirrored: bool


class SyntheticHand(NamedTuple):
    image: UInt8[np.ndarray, "h w"]
    key_points: Float[np.ndarray, "2 2"]  # as `outline.Hand` has them


def synthesize(settings: Synthetic, seed: int) -> list[Sample]:
    def captures(_: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, None]]:
        identity = make_identity(rng)
        while True:
            yield render_hand(identity, rng).image, None

    return settings.samples(seed, captures)


def make_identity(rng: np.random.Generator) -> Identity:
    """Three principal lines, a hundred wrinkles and a fine mottle."""
    canvas = Image.new("F", (_SKIN_PIXELS, _SKIN_PIXELS))
    pen = ImageDraw.Draw(canvas)
    t = np.linspace(0, 1, 24)[:, None]

    def crease(a: np.ndarray, b: np.ndarray, c: np.ndarray, depth: float, width: int) -> None:
        curve = (1 - t) ** 2 * a + 2 * t * (1 - t) * b + t**2 * c
        pixels = (curve - _SKIN_CORNER) * _SKIN_PIXELS / _SKIN_SPAN
        pen.line(list(pixels.ravel()), fill=depth, width=width)

    for _ in range(100):
        middle = rng.uniform((-0.9, 0), (0.9, 1.7))
        reach = rng.normal(0, 0.14, 2)
        bend = middle + rng.normal(0, 0.04, 2)
        crease(middle - reach, bend, middle + reach, rng.uniform(0.08, 0.25), 1)
    for start, bend, end in _PRINCIPAL_LINES + rng.normal(0, 0.08, (3, 3, 2)):
        crease(start, bend, end, rng.uniform(0.2, 0.35), 3)
    mottle = 0.15 * ndimage.gaussian_filter(rng.standard_normal(canvas.size), 2.5)
    skin = 1 - ndimage.gaussian_filter(np.asarray(canvas), 1.0) + mottle
    lengths = np.array([1.35, 1.55, 1.45, 1.1]) * rng.uniform(0.92, 1.08, 4)
    return Identity(skin, lengths, bool(rng.random() < 0.5))


def render_hand(
    identity: Identity,
    rng: np.random.Generator,
    *,
    shape: tuple[int, int] = (300, 340),
    span: float = 76.0,
    angle: float | None = None,
) -> SyntheticHand:
    """One picture, in a random pose and light. The key points are about `span` pixels apart.

    `angle` turns the hand clockwise, in degrees; by default it is drawn from the whole circle.
    """
    turn = np.radians(rng.uniform(0, 360) if angle is None else angle)
    rotation = np.array([[np.sin(turn), np.cos(turn)], [np.cos(turn), -np.sin(turn)]])
    axes = span * rng.uniform(0.94, 1.06) * rotation
    origin = np.array(shape) / 2 + rng.normal(0, 4, 2) - 0.25 * axes[1]
    pixels = np.indices(shape).transpose(1, 2, 0) - origin
    x, y = (pixels @ np.linalg.inv(axes)).astype(np.float32).transpose(2, 0, 1)
    x = -x if identity.mirrored else x
    distance = _silhouette(x, y, identity.finger_lengths, rng)
    cover = np.clip(0.5 - span * distance / 1.5, 0, 1)

    phases = rng.uniform(0, 2 * np.pi, 2)
    stretched_y = y + 0.012 * np.sin(3 * x + phases[0])
    stretched_x = x + 0.012 * np.sin(3 * y + phases[1])
    from_corner = np.stack([stretched_y, stretched_x]) - _SKIN_CORNER[::-1, None, None]
    places = from_corner * _SKIN_PIXELS / _SKIN_SPAN
    skin = ndimage.map_coordinates(identity.skin, places, order=1, mode="mirror")
    light = rng.uniform(0.55, 0.8) * (1 + rng.normal(0, 0.06) * x + rng.normal(0, 0.05) * y)
    scene = cover * skin * light + (1 - cover) * rng.uniform(0.03, 0.15)
    image = np.maximum(scene, 0) ** rng.uniform(0.8, 1.25) + rng.normal(0, 0.008, shape)
    return SyntheticHand(to_picture(image), origin + np.outer([-0.5, 0.5], axes[0]))


def _silhouette(
    x: np.ndarray, y: np.ndarray, finger_lengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Signed distance to the hand's edge: a rounded palm, and a capsule for each limb."""

    def limb(root_x: float, root_y: float, lean: float, length: float, radius: float) -> np.ndarray:
        dx, dy = np.float32(np.sin(lean)), np.float32(-np.cos(lean))
        along = np.clip((x - root_x) * dx + (y - root_y) * dy, 0, float(length))
        return np.asarray(np.hypot(x - root_x - along * dx, y - root_y - along * dy) - radius)

    palm = np.hypot(np.maximum(np.abs(x) - 0.6, 0), np.maximum(np.abs(y - 0.85) - 0.65, 0)) - 0.2
    leans = np.array([-0.3, -0.09, 0.09, 0.33]) * rng.uniform(0.8, 1.3) + rng.normal(0, 0.02, 4)
    roots = (-0.66, -0.24, 0.24, 0.66)
    fingers = [
        limb(root, 0.15, lean, length, 0.155)
        for root, lean, length in zip(roots, leans, finger_lengths, strict=True)
    ]
    thumb = limb(-0.6, 1.35, rng.uniform(-1.1, -0.85), 1.05, 0.19)
    wrist = limb(0.0, 1.6, np.pi, 3.0, 0.55)
    return np.asarray(np.minimum.reduce([palm, thumb, wrist, *fingers]))
