"""Paint hands, and other things of skin, as cut-outs to paste into scenes. A pixel is 1 mm."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml.data.images import to_picture
from bioml.modalities.palm import synthetic
from bioml.modalities.palm.finder.anatomy import Anatomy, Limb, jitter, make_anatomy
from bioml.modalities.palm.finder.textures import (
    Colours,
    Grey,
    Rng,
    any_colour,
    blotches,
    log_uniform,
    skin_colour,
    texture,
)

SHAPE = 256, 224
SPAN = 42.0  # the usual distance between the key points
_ORIGIN = 118 + 92j
# Each is a quadratic Bezier curve: the heart line, the head line and the life line.
_PRINCIPAL_LINES = np.array(
    [[48 + 36j, 2 + 36j, -12 + 12j], [-36 + 28j, 0 + 34j, 34 + 58j], [-36 + 31j, 12 + 48j, 6 + 98j]]
)
_Y, _X = np.indices(SHAPE, np.float32) - np.array([_ORIGIN.imag, _ORIGIN.real], "f")[:, None, None]


class CutOut(NamedTuple):
    """`key_points` are x + iy in the picture, or None for what is no hand."""

    picture: Image.Image  # RGBA
    key_points: np.ndarray | None
    is_back: bool = False


class _Canvas:
    """Draws in a hand's coordinates, at twice the resolution."""

    def __init__(self) -> None:
        self._picture = Image.new("L", (2 * SHAPE[1], 2 * SHAPE[0]))
        self._pen = ImageDraw.Draw(self._picture)

    def polygon(self, points: np.ndarray, value: float = 1) -> None:
        self._pen.polygon(self._pixels(points), int(255 * value))

    def line(self, points: np.ndarray, value: float, width: float) -> None:
        self._pen.line(self._pixels(points), int(255 * min(value, 1)), round(2 * width))

    def curve(self, controls: np.ndarray, value: float, width: float) -> None:
        t = np.linspace(0, 1, 10)
        self.line(np.c_[(1 - t) ** 2, 2 * t * (1 - t), t**2] @ controls, value, width)

    def limb(self, limb: Limb, value: float = 1) -> None:
        for joint, radius in zip(*limb, strict=True):
            self._pen.circle(self._pixels(np.array([joint])), 2 * radius, int(255 * value))
        for (a, near), (b, far) in pairwise(zip(*limb, strict=True)):
            side = 1j * (b - a) / abs(b - a)
            self.polygon(np.array([a, b, b, a]) + side * np.array([near, far, -far, -near]), value)

    def image(self) -> Grey:
        return np.asarray(self._picture.reduce(2), np.float32) / 255

    def _pixels(self, points: np.ndarray) -> list[float]:
        return (2 * (points + _ORIGIN) + (1 + 1j)).view(float).tolist()


def paint_hand(rng: Rng, *, is_back: bool = False) -> CutOut:
    """A lit hand of any skin, perhaps with a ring or a sleeve."""
    hand = make_anatomy(rng)
    cover, flesh = _silhouette(rng, hand)
    marks = _back_marks(rng, hand) if is_back else _creases(rng, hand)
    bumps = _knuckles(rng, hand) if is_back else _pads(rng) - rng.uniform(0, 5) * _blurred(marks, 2)
    colours = _lit_skin(rng, flesh, bumps, marks)
    if is_back:
        colours = _with_nails(rng, colours, hand)
    for accessory, chance in ((_ring, 0.2), (_sleeve, 0.45)):
        if rng.random() < chance:
            worn = accessory(rng, hand)
            weave = np.exp(rng.uniform(0, 0.3) * texture(rng, SHAPE[0])[:, : SHAPE[1], None])
            colours += worn[..., None] * (any_colour(rng) * weave - colours)
            cover = np.maximum(cover, worn)
    return CutOut(_rgba(colours, cover), hand.key_points + _ORIGIN + (0.5 + 0.5j), is_back)


def paint_plain_hand(rng: Rng) -> CutOut:
    """One of the demo's hands."""
    identity = synthetic.make_identity(rng)
    grey, key_points = synthetic.render_hand(identity, rng, shape=SHAPE, span=SPAN, angle=0)
    low, high = np.percentile(grey, [30, 90])
    cover = np.clip(4 * (ndimage.gaussian_filter(grey / 1.0, 0.5) - low) / (high - low) - 1, 0, 1)
    colours = grey[..., None] / (1.2 * high) * skin_colour(rng)
    return CutOut(_rgba(colours, cover), key_points @ np.array([1j, 1]) + (0.5 + 0.5j))


def paint_other_skin(rng: Rng) -> CutOut:
    """Skin that is no hand: a limb, a finger or two, or folds like those of a face or an ear."""
    shape, marks, folds = _Canvas(), _Canvas(), _Canvas()
    is_head = rng.random() < 0.45
    if is_head:
        shape.limb(Limb(jitter(rng, np.full(2, 30j), 20), rng.uniform(60, 110, 2)))
    for _ in range(rng.integers(1, 5)):
        joints = 20j + np.cumsum(jitter(rng, np.zeros(3), 38))
        shape.limb(Limb(joints, log_uniform(rng, 9, 75) * rng.uniform(0.8, 1.2, 3)))
    for _ in range(rng.integers(0, 12)):
        controls = jitter(rng, np.full(3, 20j), 35)
        folds.curve(controls, rng.uniform(0.3, 1), log_uniform(rng, 3, 16))
        marks.curve(jitter(rng, controls, 6), rng.uniform(0, 1), log_uniform(rng, 1, 7))
    cover = shape.image()
    bumps = rng.normal(0, 14) * _blurred(folds.image(), 3)
    colours = _lit_skin(rng, cover, bumps, marks.image())
    return CutOut(_rgba(_with_hair(rng, colours) if is_head else colours, cover), None)


def _with_hair(rng: Rng, colours: Colours) -> Colours:
    """Locks hang over the skin where a hand has the gaps between its fingers."""
    canvas = _Canvas()
    fall = 1j * np.exp(1j * rng.normal(0, 0.6))
    for root in jitter(rng, np.full(int(log_uniform(rng, 4, 200)), -25j), 22):
        strand = root + fall * rng.uniform(15, 50) * np.array([-0.5, 0.25, 1])
        canvas.curve(jitter(rng, strand, 4), rng.uniform(0.3, 1), log_uniform(rng, 0.6, 5))
    height = -_Y + rng.normal(0, 0.4) * _X + rng.uniform(3, 25) * blotches(rng, SHAPE, 35)
    mass = np.clip((height - rng.uniform(-10, 30)) / log_uniform(rng, 3, 40), 0, 1)
    strands = _blurred(canvas.image(), log_uniform(rng, 0.3, 2.5))
    hair = np.maximum(rng.uniform(0.5, 1) * mass, rng.uniform(0.3, 1) * strands)
    sheen = np.exp(0.3 * blotches(rng, SHAPE, 3))[..., None]
    return colours + hair[..., None] * (rng.uniform(0.02, 0.3) * sheen * skin_colour(rng) - colours)


def _blurred(image: Grey, sigma: float) -> Grey:
    """Two box filters, which cost the same at any sigma."""
    size = 2 * round(1.2 * sigma) + 1
    return ndimage.uniform_filter(ndimage.uniform_filter(image, size), size)


def _silhouette(rng: Rng, hand: Anatomy) -> tuple[Grey, Grey]:
    """What hides the background, and what bulges. Where fingers touch, only the first."""
    body, fingers, gaps = _Canvas(), _Canvas(), _Canvas()
    body.polygon(hand.palm)
    body.polygon(np.r_[hand.thumb.joints[:2], hand.palm[-1] + 1j * rng.uniform(5, 35)])
    body.limb(hand.arm)
    for canvas in (body, fingers):
        canvas.limb(hand.thumb)
    for finger in hand.fingers:
        fingers.limb(finger)
    for gap in hand.gaps:
        gaps.limb(gap)
    rounded = np.clip(10 * _blurred(body.image(), 3) - 4, 0, 1)
    whole = np.maximum(rounded, fingers.image())
    flesh = whole * (1 - gaps.image())
    is_open = hand.gaps[0].radii[0] > 1.2 or rng.random() < 0.4
    return flesh if is_open else whole, flesh


def _mound(rng: Rng, centre: complex, width: float, length: float) -> Grey:
    x, y = centre.real + rng.normal(0, 3), centre.imag + rng.normal(0, 3)
    return np.exp(-(((_X[:1] - x) / width) ** 2)) * np.exp(-(((_Y[:, :1] - y) / length) ** 2))


def _pads(rng: Rng) -> Grey:
    """The balls of the thumb and the little finger, the hollow, and the pads below the fingers."""
    mounds = [(-16 + 74j, 20, 27, 13), (36 + 70j, 14, 30, 8), (6 + 45j, 20, 22, -6)]
    mounds += [(-14 + 14j, 10, 10, 3), (10 + 14j, 9, 9, 3), (32 + 22j, 10, 9, 3)]
    heights = [
        rng.uniform(0.1, 1.4) * height * _mound(rng, centre, width, length)
        for centre, width, length, height in mounds
    ]
    return np.sum(heights, axis=0)


def _knuckles(rng: Rng, hand: Anatomy) -> Grey:
    knuckles = [_mound(rng, complex(finger.joints[0]) + 20j, 7, 9) for finger in hand.fingers]
    dome = _mound(rng, 5 + 50j, 40, 60)
    return rng.uniform(0, 4) * np.sum(knuckles, axis=0) + rng.uniform(2, 14) * dome


def _cross(canvas: _Canvas, limb: Limb, joint: int, shift: float, value: float) -> None:
    """A crease across a finger, that many millimetres beyond a joint."""
    bone = limb.joints[joint + 1] - limb.joints[joint]
    along = bone / abs(bone)
    reach = 0.9j * limb.radii[joint] * along
    canvas.line(limb.joints[joint] + shift * along + np.array([-reach, reach]), value, 1.2)


def _creases(rng: Rng, hand: Anatomy) -> Grey:
    canvas = _Canvas()
    for middle in rng.uniform((-35, 5), (45, 100), (rng.integers(5, 50), 2)) @ np.array([1, 1j]):
        reach = complex(*rng.normal(0, 8, 2))
        canvas.line(middle + np.array([-reach, reach]), rng.uniform(0.1, 0.45), 0.6)
    for controls in _PRINCIPAL_LINES:
        canvas.curve(jitter(rng, controls, 3.5), rng.uniform(0.4, 1), rng.uniform(0.9, 2))
    canvas.curve(jitter(rng, np.array([10 + 95j, 10 + 55j, 4 + 25j]), 5), rng.uniform(0, 0.6), 1)
    canvas.curve(jitter(rng, hand.palm[[8, 8, 9]] + [0, -30 - 4j, 0], 1.5), rng.uniform(0, 1), 1.2)
    depth, below = rng.uniform(0.35, 1), rng.uniform(0, 3)
    for edges, finger in zip(pairwise(hand.palm[:5]), hand.fingers, strict=True):
        controls = np.array([edges[0], np.mean(edges) + 2j, edges[1]]) + 1j * below
        canvas.curve(jitter(rng, controls, 0.7), depth * rng.uniform(0.6, 1.2), rng.uniform(1, 2.2))
        for joint, shift in ((0, 3), (1, -3), (1, -1), (2, 0)):
            _cross(canvas, finger, joint, shift + rng.normal(0, 1), depth * rng.uniform(0.2, 1.2))
    for joint in (1, 2):
        _cross(canvas, hand.thumb, joint, rng.normal(0, 2), depth)
    return canvas.image()


def _back_marks(rng: Rng, hand: Anatomy) -> Grey:
    """Faint tendons and veins, and wrinkles over the fingers' joints."""
    canvas = _Canvas()
    for finger in hand.fingers:
        tendon = np.array([finger.joints[0] + 22j, finger.joints[0] / 2 + 60j, hand.arm.joints[0]])
        canvas.curve(jitter(rng, tendon, 4), rng.uniform(0, 0.2), rng.uniform(2, 4))
        for shift in rng.normal(-4, 3.5, 6):
            _cross(canvas, finger, 1, shift, rng.uniform(0.2, 0.8))
        for shift in rng.normal(-2, 2, 2):
            _cross(canvas, finger, 2, shift, rng.uniform(0.1, 0.5))
    return _blurred(canvas.image(), 0.5)


def _with_nails(rng: Rng, colours: Colours, hand: Anatomy) -> Colours:
    canvas = _Canvas()
    for joints, radii in (*hand.fingers, hand.thumb):
        along = (joints[-1] - joints[-2]) / abs(joints[-1] - joints[-2])
        canvas.limb(Limb(joints[-1] + np.array([-3, 2]) * along, np.full(2, 0.68 * radii[-1])))
    pale = colours ** np.array([0.8, 0.7, 0.55], np.float32) * rng.uniform(0.9, 1.15)
    nails = any_colour(rng) if rng.random() < 0.15 else pale
    return colours + canvas.image()[..., None] * (nails - colours)


def _lit_skin(rng: Rng, flesh: Grey, bumps: Grey, marks: Grey) -> Colours:
    """Inflate the shape, and light it from one side. Creases and shadows are redder."""
    near, far = _blurred(flesh, 2), _blurred(flesh, 7)
    height = rng.uniform(3, 8) * near + rng.uniform(4, 18) * far + bumps
    down, right = np.gradient(height + rng.uniform(0, 0.7) * blotches(rng, SHAPE, 12))
    lamp_x, lamp_y = rng.normal(0, 0.45, 2).tolist()
    facing = (1 - lamp_x * right - lamp_y * down) / np.sqrt(1 + right**2 + down**2)
    facing = np.maximum(facing / float(np.sqrt(1 + lamp_x**2 + lamp_y**2)), 0)
    ambient = rng.uniform(0.15, 0.85)
    light = ambient + (1 - ambient) * facing + rng.uniform(-0.1, 0.2) * facing**16
    light *= 1 - rng.uniform(0.15, 0.85) * (1 - flesh)
    light *= np.exp(rng.normal(0, 0.002) * _X + rng.normal(0, 0.002) * _Y)
    light *= np.exp(log_uniform(rng, 0.005, 0.04) * blotches(rng, SHAPE, rng.uniform(1.5, 5)))
    light *= 1 - log_uniform(rng, 0.08, 0.5) * marks
    if rng.random() < 0.25:  # the shadow of the phone
        light *= 1 - rng.uniform(0.1, 0.5) * np.clip(3 * blotches(rng, SHAPE, 90), 0, 1)
    blood = rng.uniform(0, 0.2) * blotches(rng, SHAPE, rng.uniform(8, 30))
    depth = 1 + blood + rng.uniform(0, 1.3) * (1 - light) + rng.uniform(0, 0.6) * (1 - far)
    return 0.85 * light[..., None] * np.exp(np.log(skin_colour(rng)) * depth[..., None])


def _ring(rng: Rng, hand: Anatomy) -> Grey:
    canvas = _Canvas()
    finger = hand.fingers[rng.integers(4)]
    start = rng.uniform(4, 10)
    for shift in np.arange(start, start + rng.uniform(2, 7), 0.7):
        _cross(canvas, finger._replace(radii=1.15 * finger.radii), 0, shift, 1)
    return canvas.image()


def _sleeve(rng: Rng, hand: Anatomy) -> Grey:
    canvas = _Canvas()
    wrist, _, elbow = hand.arm.joints
    along = (elbow - wrist) / abs(elbow - wrist) * np.exp(1j * rng.normal(0, 0.15))
    start = rng.uniform(-15, 35)
    ends = wrist + along * np.array([start, start + rng.choice([14, 200, 200])])
    canvas.line(ends, 1, 2 * hand.arm.radii[0] * rng.uniform(1.05, 1.5))
    return canvas.image()


def _rgba(colours: Colours, cover: Grey) -> Image.Image:
    return Image.fromarray(to_picture(np.dstack([colours, cover])))
