"""Synthetic square images for the judge: ROIs of palms from any sensor, and all else."""

from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

from bioml.data.images import to_picture
from bioml.modalities.palm import synthetic
from bioml.modalities.palm.finder import scenes
from bioml.modalities.palm.finder.anatomy import jitter
from bioml.modalities.palm.finder.network import JUDGED_SIDE, PALM_CENTRE
from bioml.modalities.palm.finder.textures import Grey, Rng, blotches, log_uniform, ridges, texture
from bioml.runtime.progress import progress

_SIDE = 128  # of what squares are cut from
_SHAPE = _SIDE, _SIDE
# Quadratic Bezier curves, as x + iy in shares of the side: the heart, head and life lines.
_PRINCIPAL_LINES = np.array(
    [
        [1.1 + 0.3j, 0.5 + 0.35j, 0.25],
        [0.25j, 0.45 + 0.35j, 0.85 + 0.7j],
        [0.3j, 0.6 + 0.5j, 0.5 + 1.1j],
    ]
)
# Each is a Bezier curve, its width and its shade: the bowl, the canal, the antihelix and its
# branch, the helix in three parts, the lobe and the tragus.
_EAR_PARTS = (
    (-0.1 - 0.2j, 0.1, -0.1 + 0.35j, 0.42, 0.6),
    (-0.25 - 0.02j, -0.2 + 0.1j, -0.2 + 0.3j, 0.16, 0.15),
    (-0.15 + 0.45j, 0.55 + 0.1j, 0.05 - 0.7j, 0.17, 1),
    (0.2 - 0.1j, 0.05 - 0.4j, -0.3 - 0.4j, 0.11, 1),
    (-0.05 - 0.1j, -0.65 - 0.3j, -0.2 - 0.82j, 0.13, 1),
    (-0.25 - 0.8j, 0.4 - 1.1j, 0.52 - 0.3j, 0.14, 1),
    (0.52 - 0.35j, 0.55 + 0.3j, 0.1 + 0.7j, 0.13, 1),
    (0.15 + 0.6j, -0.1 + 0.9j, -0.35 + 0.65j, 0.3, 1),
    (-0.48 - 0.05j, -0.28 + 0.15j, -0.45 + 0.4j, 0.17, 1),
)


class Sources(NamedTuple):
    palms: list[Image.Image]
    others: list[Image.Image]


def make_sources(rng: Rng, count: int, props: scenes.Props) -> Sources:
    def palm() -> Grey:
        return _demo_skin(rng) if rng.random() < 0.08 else _palm_skin(rng)

    def other() -> Grey:
        kind = rng.random()
        if kind < 0.33:
            return 0.5 * np.exp(log_uniform(rng, 0.01, 0.5) * texture(rng, _SIDE) + _shading(rng))
        if kind < 0.37:
            return 0.5 * np.exp(2 * _shading(rng))
        if kind < 0.49:
            return _finger(rng)
        if kind < 0.66:
            return _ear(rng)
        if kind < 0.73:
            return _print(rng)
        return _photo(rng, props, has_hand=kind < 0.89)

    def painted(image: Grey) -> Image.Image:
        return Image.fromarray(to_picture(image))

    palms = [painted(palm()) for _ in progress(range(count), "Painting skin")]
    return Sources(palms, [painted(other()) for _ in range(2 * count)])


def judged_square(rng: Rng, sources: Sources) -> tuple[UInt8[np.ndarray, "h w 4"], bool]:
    """A square, and whether it is a ROI. Both kinds suffer the same defects."""
    is_roi = rng.random() < 0.5
    pool = sources.palms if is_roi else sources.others
    extent = _SIDE * rng.uniform(0.72, 1)
    x, y = rng.uniform(0, _SIDE - extent, 2)
    box = x, y, x + extent, y + extent
    picture = pool[rng.integers(len(pool))].resize((JUDGED_SIDE,) * 2, box=box)
    picture = picture.transpose(Image.Transpose(int(rng.integers(7))))
    if rng.random() < 0.3:
        picture = picture.filter(ImageFilter.GaussianBlur(log_uniform(rng, 0.3, 1.5)))
    if rng.random() < 0.35:
        enhanced = (
            ImageOps.equalize(picture) if rng.random() < 0.4 else ImageOps.autocontrast(picture)
        )
        picture = Image.blend(picture, enhanced, rng.uniform(0.3, 0.9))
    image = np.asarray(picture, np.float32) / 255
    image = rng.uniform(0.5, 1.3) * image ** log_uniform(rng, 0.6, 1.6)
    if rng.random() < 0.08:
        bands = rng.uniform(0, 0.1) * np.sin(np.arange(JUDGED_SIDE) * log_uniform(rng, 0.2, 2))
        image = image * (1 + bands.reshape(rng.permutation([1, JUDGED_SIDE])))
    image += log_uniform(rng, 5e-4, 8e-3) * rng.standard_normal(image.shape, np.float32)
    picture = Image.fromarray(to_picture(image))
    if rng.random() < 0.2:
        _spoil_rim(rng, picture)
    return np.asarray(picture.convert("RGBA")), is_roi


def _spoil_rim(rng: Rng, picture: Image.Image) -> None:
    """Where a ROI reaches past the hand or its image, a margin or a corner is blank."""
    pen = ImageDraw.Draw(picture)
    shade = int(rng.choice([0, rng.uniform(0, 60), 255], p=[0.45, 0.45, 0.1]))
    for _ in range(rng.integers(1, 4)):
        outwards = np.exp(1j * (np.pi / 2 * rng.integers(4) + rng.choice([0, rng.normal(0, 0.5)])))
        reach = (abs(outwards.real) + abs(outwards.imag)) * rng.uniform(0.38, 0.5)
        corners = 0.5 + 0.5j + outwards * (reach + np.array([-1j, 1j, 1 + 1j, 1 - 1j]))
        pen.polygon((JUDGED_SIDE * corners).view(float).tolist(), shade)


def _shading(rng: Rng) -> Grey:
    y, x = np.indices(_SHAPE, np.float32) / _SIDE - rng.uniform(0.3, 0.7, (2, 1, 1))
    vignette = rng.normal(0.3, 0.5) * (x**2 + y**2)
    return rng.uniform(0, 0.14) * blotches(rng, _SHAPE, rng.uniform(40, 130)) - vignette


def _strokes(rng: Rng, curves: list[np.ndarray], wobble: float, width: int) -> Grey:
    """Bezier curves that wander, and fade in and out."""
    canvas = Image.new("L", (2 * _SIDE, 2 * _SIDE))
    pen = ImageDraw.Draw(canvas)
    t = np.linspace(0, 1, 14)
    basis = np.c_[(1 - t) ** 2, 2 * t * (1 - t), t**2]
    for controls in curves:
        points = basis @ controls + np.cumsum(jitter(rng, 0 * t, wobble))
        pen.line((2 * _SIDE * points).view(float).tolist(), int(rng.uniform(90, 255)), width)
    fading = np.clip(0.8 + 0.3 * blotches(rng, _SHAPE, rng.uniform(8, 40)), 0, 2)
    return np.asarray(canvas.reduce(2), np.float32) / 255 * fading


def _short_curves(rng: Rng, count: int, length: float) -> list[np.ndarray]:
    """Most run in one of two directions."""
    directions = rng.choice(rng.uniform(0, np.pi, 2), count) + rng.normal(0, 0.3, count)
    reaches = length * rng.uniform(0.3, 1.5, count) * np.exp(1j * directions)
    middles = rng.random(2 * count).view(complex)
    bends = 0.25j * rng.normal(0, 1, count)
    return list(middles[:, None] + reaches[:, None] * np.c_[-np.ones(count), bends, np.ones(count)])


def _palm_skin(rng: Rng) -> Grey:
    """Creases with their furrows, wrinkles and mottle; and in infrared, veins."""
    turn = np.exp(1j * rng.normal(0, 0.3))
    lines = [
        (jitter(rng, line, 0.07) - 0.5 - 0.5j) * turn + 0.5 + 0.5j for line in _PRINCIPAL_LINES
    ]
    lines += [jitter(rng, lines[n], 0.03) for n in rng.integers(3, size=rng.integers(3))]
    lines += _short_curves(rng, int(rng.integers(4)), 0.25)
    creases = _strokes(rng, lines, rng.uniform(0, 0.004), int(rng.integers(2, 6)))
    furrows = ndimage.gaussian_filter(creases, rng.uniform(2, 6))
    slope = np.tensordot(rng.normal(0, 3, 2), np.gradient(furrows), 1)
    creases = ndimage.gaussian_filter(creases, rng.uniform(0.3, 1.3))
    wrinkles = _strokes(rng, _short_curves(rng, int(log_uniform(rng, 5, 260)), 0.13), 0.002, 2)
    darkness = creases + rng.uniform(0, 2) * furrows + slope + rng.uniform(0.1, 0.7) * wrinkles
    darkness += log_uniform(rng, 0.02, 0.25) * blotches(rng, _SHAPE, rng.uniform(1.2, 4))
    darkness += log_uniform(rng, 0.03, 0.2) * blotches(rng, _SHAPE, rng.uniform(5, 16))
    darkness += log_uniform(rng, 0.02, 0.25) * blotches(rng, _SHAPE, rng.uniform(16, 40))
    darkness += _folds(rng)
    depth = log_uniform(rng, 0.06, 0.5)
    if rng.random() < 0.4:
        veins = _strokes(rng, _short_curves(rng, int(rng.integers(4, 16)), 0.3), 0.015, 6)
        darkness += log_uniform(rng, 0.5, 3.5) * ndimage.gaussian_filter(veins, rng.uniform(1.5, 4))
        depth = log_uniform(rng, 0.04, 0.3)
    return 0.65 * np.exp(_shading(rng) - depth * darkness)


def _folds(rng: Rng) -> Grey:
    """The shade on the ball of the thumb and on the pads, often with close wrinkles."""
    y, x = np.indices(_SHAPE, np.float32) / _SIDE
    shade = np.zeros(_SHAPE, np.float32)
    for _ in range(rng.integers(4)):
        radius = rng.uniform(0.25, 0.9)
        centre = 0.5 + 0.5j + (radius + rng.uniform(0, 0.4)) * np.exp(2j * np.pi * rng.random())
        inwards = radius - np.hypot(x - centre.real, y - centre.imag)
        inwards += 0.02 * blotches(rng, _SHAPE, 40)
        rising = 0.5 + 0.5 * np.tanh(inwards / log_uniform(rng, 0.015, 0.12))
        falling = np.exp(-np.maximum(inwards, 0) / log_uniform(rng, 0.06, 1))
        extent = np.clip(0.7 + 0.5 * blotches(rng, _SHAPE, 70), 0, 1.5)
        fan = np.angle((x - centre.real + 1j * (y - centre.imag)) / (0.5 + 0.5j - centre))
        across = radius * fan if rng.random() < 0.5 else inwards
        wrinkles = np.interp(across, np.linspace(-1, 1, 90), rng.normal(0, 0.3 * rng.random(), 90))
        shade += rising * extent * (rng.normal(0.7, 0.9) * falling + wrinkles)
    return shade


def _ear(rng: Rng) -> Grey:
    """Ridges that overhang hollows and cast sharp shadows, often beside hair."""
    size = log_uniform(rng, 0.25, 0.9)
    centre = complex(*rng.normal(0.5, 0.08, 2))
    turn = np.exp(1j * rng.normal(0, 0.25))
    narrowness = rng.uniform(0.8, 1.7)
    image = np.ones(_SHAPE, np.float32)
    lamp = rng.normal(0, 1, 2)
    t = np.linspace(0, 1, 12)
    basis = np.c_[(1 - t) ** 2, 2 * t * (1 - t), t**2]
    for *controls, width, shade in _EAR_PARTS:
        curve = basis @ jitter(rng, np.array(controls), 0.07)
        curve = centre + size * turn * (narrowness * curve.real + 1j * curve.imag)
        canvas = Image.new("L", _SHAPE)
        thickness = int(_SIDE * size * width * rng.uniform(0.7, 1.4)) + 1
        points = (_SIDE * curve).view(float).tolist()
        ImageDraw.Draw(canvas).line(points, 255, thickness, joint="curve")
        part = np.asarray(canvas, np.float32) / 255
        cover = ndimage.gaussian_filter(part, size * log_uniform(rng, 1.6, 8))
        bulge = ndimage.gaussian_filter(part, thickness / 3)
        if shade == 1:
            shadow = np.roll(bulge, (thickness / 4 * lamp).astype(int), (0, 1))
            image *= 1 - rng.uniform(0, 0.9) * shadow
        light = 1 + 0.1 * thickness * np.tensordot(lamp, np.gradient(bulge), 1)
        image += cover * (shade ** rng.uniform(0.3, 1.3) * light * rng.uniform(0.9, 1.15) - image)
    mottle = rng.uniform(0, 0.03) * blotches(rng, _SHAPE, 3) + 0.05 * blotches(rng, _SHAPE, 25)
    skin = 0.6 * image.clip(0.02) ** rng.uniform(0.5, 1.2) * np.exp(_shading(rng) + mottle)
    y, x = np.indices(_SHAPE, np.float32) / _SIDE
    away = np.hypot(x - centre.real, y - centre.imag) / size - 1
    is_hair = np.clip(rng.uniform(2, 8) * np.minimum(away, blotches(rng, _SHAPE, 90) + 0.3), 0, 1)
    strands = _strokes(rng, _short_curves(rng, 60, 0.25), 0.002, 3)
    return skin + is_hair * (rng.uniform(0.05, 0.4) * (1 + rng.random() * strands) - skin)


def _print(rng: Rng) -> Grey:
    """A fingertip in ink or on glass, whose ridges may be too fine to see."""
    y, x = np.indices(_SHAPE, np.float32) / _SIDE - rng.normal(0.5, 0.04, (2, 1, 1))
    power = rng.uniform(2, 6)
    reach = rng.uniform(0.28, 0.65, 2)
    radius = (abs(x / reach[0]) ** power + abs(y / reach[1]) ** power) ** (1 / power)
    pressed = np.clip(
        log_uniform(rng, 3, 25) * (1 - radius + 0.06 * blotches(rng, _SHAPE, 20)), 0, 1
    )
    ink = 1 + rng.uniform(0.1, 0.5) * ridges(rng, _SIDE) * rng.random()
    for size in (2, 7, 35):
        ink += rng.uniform(0.03, 0.25) * blotches(rng, _SHAPE, size)
    creases = _strokes(rng, _short_curves(rng, int(rng.integers(8)), 0.2), 0.002, 2)
    return 0.85 * np.exp(-rng.uniform(0.3, 1.1) * pressed * ink * (1 - creases))


def _demo_skin(rng: Rng) -> Grey:
    skin = synthetic.make_identity(rng).skin
    reach = rng.integers(56, 90)
    middle = Image.fromarray(skin[150 - reach : 150 + reach, 160 - reach : 160 + reach].astype("f"))
    return 0.65 * np.asarray(middle.resize(_SHAPE)) * np.exp(_shading(rng) / 2)


def _finger(rng: Rng) -> Grey:
    """A finger lit through, or a layer in a scan: a band that crosses the image."""
    y, x = np.indices(_SHAPE, np.float32) / _SIDE - 0.5
    across = abs(y - rng.normal(0, 0.08) - rng.normal(0, 0.1) * x - rng.normal(0, 0.2) * x**2)
    across /= log_uniform(rng, 0.03, 0.3) if rng.random() < 0.3 else rng.uniform(0.2, 0.7)
    curves = [np.array([0, 0.5, 1]) + 1j * (row + rng.normal(0, 0.08, 3)) for row in rng.random(8)]
    veins = ndimage.gaussian_filter(_strokes(rng, curves, 0.01, 5), 1.5)
    joints = rng.uniform(0, 0.4) * np.sin(rng.uniform(6, 14) * x + rng.uniform(0, 6))
    flesh = 0.4 * np.exp(joints - 0.3 * veins + rng.normal(0, 0.5) * np.minimum(across, 1) ** 2)
    cover = np.clip(log_uniform(rng, 3, 30) * (1 - across), 0, 1)
    behind = rng.choice([0.03, 0.1, 0.9]) * np.exp(0.2 * texture(rng, _SIDE))
    return cover * flesh + (1 - cover) * behind


def _photo(rng: Rng, props: scenes.Props, *, has_hand: bool) -> Grey:
    span = _SIDE * (rng.uniform(0.07, 0.44) if has_hand else rng.uniform(0.1, 0.4))
    across = span * np.exp(2j * np.pi * rng.random())
    centre = _SIDE * complex(*rng.normal(0.5, 0.06, 2))
    points = centre + across * (np.array([0, 1]) - PALM_CENTRE + 0.4j)
    photo = scenes.photograph(rng, props, _SIDE, points, has_hand=has_hand, cut=0.1).picture
    return photo[..., :3].mean(axis=2) / 255
