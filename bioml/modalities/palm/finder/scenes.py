"""Synthetic photos for the spotter and the aligner: a cut-out, clutter, a frame and a camera.

Points are x + iy, from a picture's corner.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from bioml.data.images import to_picture
from bioml.modalities.palm.finder import hands
from bioml.modalities.palm.finder.hands import CutOut
from bioml.modalities.palm.finder.network import PALM_CENTRE, SPOTTED_SPANS, VIEW_POINTS, VIEW_SIDE
from bioml.modalities.palm.finder.textures import Rng, any_colour, clutter, log_uniform
from bioml.runtime.progress import progress

_CLUTTER_SIDE = 160
_SPOTTER_SIDE = 64
_SQUARE = np.array([0, 1, 1 + 1j, 1j])


class Props(NamedTuple):
    """What scenes are made of. Painting these is slow, and combining them quick."""

    hands: list[CutOut]
    others: list[CutOut]
    backgrounds: list[Image.Image]


class Scene(NamedTuple):
    picture: UInt8[np.ndarray, "h w 4"]
    skin: UInt8[np.ndarray, "h w"]
    key_points: np.ndarray  # left, then right
    has_hand: bool
    is_back: bool


def make_props(rng: Rng, count: int, span: float) -> Props:
    """That many hands, scaled so that their key points are about `span` pixels apart."""

    def hand() -> CutOut:
        kind = rng.random()
        if kind < 0.08:
            return hands.paint_plain_hand(rng)
        return hands.paint_hand(rng, is_back=kind > 0.8)

    def scaled(cut_out: CutOut) -> CutOut:
        size = np.round(np.multiply(cut_out.picture.size, span / hands.SPAN)).astype(int)
        picture = cut_out.picture.convert("RGBa").resize(size.tolist())
        if cut_out.key_points is None:
            return cut_out._replace(picture=picture)
        zoom = np.tile(size / cut_out.picture.size, 2)
        points = (cut_out.key_points.view(float) * zoom).view(complex)
        return CutOut(picture, points, cut_out.is_back)

    return Props(
        [scaled(hand()) for _ in progress(range(count), "Painting hands")],
        [scaled(hands.paint_other_skin(rng)) for _ in range(1 + count // 4)],
        [Image.fromarray(to_picture(clutter(rng, _CLUTTER_SIDE))) for _ in range(1 + count // 2)],
    )


def spotter_scene(rng: Rng, props: Props) -> Scene:
    """A hand anywhere, at any rotation. One that is far too large to spot counts as none."""
    kind = rng.random()
    is_too_large = kind < 0.07
    span = log_uniform(rng, 28, 90) if is_too_large else log_uniform(rng, *SPOTTED_SPANS)
    across = span * np.exp(2j * np.pi * rng.random())
    centre = complex(*rng.uniform(0.15, 0.85, 2)) * _SPOTTER_SIDE
    points = centre + across * (np.array([0, 1]) - PALM_CENTRE)
    scene = photograph(rng, props, _SPOTTER_SIDE, points, has_hand=kind < 0.88, cut=0.45)
    return scene._replace(has_hand=False) if is_too_large else scene


def aligner_scene(rng: Rng, props: Props) -> Scene:
    """A hand near the expected pose. One in a far pose counts as none."""
    kind = rng.random()
    slack = rng.choice([0.25, 0.5, 1])
    turn, zoom = slack * rng.normal(0, 0.33), slack * rng.normal(0, 0.2)
    shift = slack * complex(*rng.normal(0, 0.22, 2))
    is_far = kind < 0.12
    if kind < 0.04:
        turn = rng.uniform(1.4, 2 * np.pi - 1.4)
        shift *= 2
    elif kind < 0.06:
        shift = rng.uniform(1.2, 2) * np.exp(2j * np.pi * rng.random())
    elif is_far:
        zoom = rng.uniform(0.8, 1.7) if kind < 0.105 else rng.uniform(-1.2, -0.8)
        turn *= 4
        shift += np.exp(zoom) * complex(*rng.normal(0, 0.5, 2))
    elif kind < 0.19:  # as if the thumb's gap had been taken for a key point
        turn += rng.choice([-1, 1]) * rng.uniform(0.4, 0.9)
        zoom -= rng.uniform(0, 0.35)
        shift += 0.3 * np.sign(turn)
    pivot = 0.5 + 0.5j
    moved = (np.array([0, 1]) - pivot) * np.exp(zoom + 1j * turn) + pivot + shift
    points = VIEW_POINTS[0] + np.diff(VIEW_POINTS) * moved
    scene = photograph(rng, props, VIEW_SIDE, points, has_hand=kind < 0.82, cut=0.6)
    return scene._replace(has_hand=False) if is_far else scene


def photograph(
    rng: Rng, props: Props, side: int, points: np.ndarray, *, has_hand: bool, cut: float
) -> Scene:
    """A square photo of a hand whose key points lie at `points`; or of other skin, or of none.

    `cut` is the chance that a frame cuts it off.
    """
    in_scanner = rng.random() < 0.13
    picture = _background(rng, props, side)
    if in_scanner:
        picture = Image.blend(Image.new("RGB", picture.size), picture, 0.4 * rng.random() ** 2)
    elif rng.random() < 0.15:
        elsewhere = points + complex(*rng.normal(0, side / 3, 2))
        _paste(rng, picture, _pick(rng, props.others), elsewhere)
    cut_out = _pick(rng, props.hands if has_hand else props.others)
    skin = Image.new("L", picture.size)
    if has_hand or rng.random() < 0.8:
        skin = _paste(rng, picture, cut_out, points)
    if in_scanner:
        _hide(picture, skin, points, _scanner(rng), np.full(3, rng.uniform(0, 0.42) ** 2))
    elif rng.random() < 0.1:
        thing = complex(*rng.normal(0.5, 0.7, 2)) + rng.normal(0, 0.45, 8).view(complex)
        _hide(picture, skin, points, [thing], any_colour(rng))
    picture = _exposed(rng, picture, is_grey=in_scanner or rng.random() < 0.3)
    if rng.random() < cut:
        _frame(rng, picture, skin, points)
    return Scene(np.asarray(picture), np.asarray(skin), points, has_hand, cut_out.is_back)


def _pick(rng: Rng, cut_outs: list[CutOut]) -> CutOut:
    return cut_outs[rng.integers(len(cut_outs))]


def _fill(colour: np.ndarray) -> tuple[int, ...]:
    return tuple(to_picture(colour).tolist())


def _background(rng: Rng, props: Props, side: int) -> Image.Image:
    extent = _CLUTTER_SIDE * log_uniform(rng, 0.25, 1)
    x, y = rng.uniform(0, _CLUTTER_SIDE - extent, 2)
    source = props.backgrounds[rng.integers(len(props.backgrounds))]
    picture = source.resize((side, side), Image.Resampling.BILINEAR, (x, y, x + extent, y + extent))
    picture = picture.transpose(Image.Transpose(int(rng.integers(7))))
    if rng.random() < 0.6:
        return picture
    plain = (np.full(3, 0.02), np.ones(3), any_colour(rng))[rng.integers(3)]
    return Image.blend(Image.new("RGB", picture.size, _fill(plain)), picture, rng.random() ** 3)


def _paste(rng: Rng, picture: Image.Image, cut_out: CutOut, points: np.ndarray) -> Image.Image:
    """Mirrored or not, tilted, tinted and with a shadow. Returns the mask of what was pasted."""
    own = cut_out.key_points
    if own is None:
        own = cut_out.picture.width * (np.array([0.43, 0.62]) + 0.4j)
    is_mirrored = rng.random() < 0.5
    own = own[::-1] if is_mirrored else own
    # Two more points, by the wrist, set the perspective.
    wrist = 2j + np.array([0, 1])
    tilted = wrist.real + 2j * np.exp(rng.normal(0, 0.09)) + rng.normal(0, 0.08)
    tilted += rng.normal(0, 0.045) * np.array([-1, 1]) + 1j * rng.normal(0, 0.02, 2)
    sources = np.r_[own, own[0] + (own[1] - own[0]) * (wrist.conj() if is_mirrored else wrist)]
    targets = np.r_[points, points[0] + (points[1] - points[0]) * tilted]
    coefficients = _homography(targets, sources)
    layer = cut_out.picture.transform(
        picture.size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR
    ).convert("RGBA")
    mask = layer.getchannel("A")
    if rng.random() < 0.4:
        x, y = rng.normal(0, 0.15 * abs(points[1] - points[0]), 2).astype(int).tolist()
        shadow = Image.blend(Image.new("L", mask.size), mask, rng.uniform(0.1, 0.7))
        picture.paste((0, 0, 0), (x, y), shadow.filter(ImageFilter.BoxBlur(2)))
    gains = rng.uniform(0.45, 1.2) * np.exp(rng.normal(0, 0.04, 3))
    picture.paste(_mixed(layer.convert("RGB"), np.diag(gains)), mask=mask)
    return mask


def _homography(points: np.ndarray, images: np.ndarray) -> list[float]:
    """Pillow's eight coefficients that take four points to their images."""
    plain = np.c_[points.real, points.imag, np.ones(4)]
    across = np.c_[plain, 0 * plain, -images.real[:, None] * plain[:, :2]]
    down = np.c_[0 * plain, plain, -images.imag[:, None] * plain[:, :2]]
    return np.linalg.solve(np.r_[across, down], np.r_[images.real, images.imag]).tolist()


def _mixed(picture: Image.Image, matrix: np.ndarray, offset: float = 0) -> Image.Image:
    return picture.convert("RGB", tuple(np.c_[matrix, np.full(3, offset)].ravel()))


def _hide(
    picture: Image.Image,
    skin: Image.Image,
    points: np.ndarray,
    shapes: list[np.ndarray],
    colour: np.ndarray,
) -> None:
    """Paint polygons over the scene. In their coordinates the key points are 0 and 1."""
    for shape in shapes:
        polygon = (points[0] + (points[1] - points[0]) * shape).view(float).tolist()
        ImageDraw.Draw(picture).polygon(polygon, _fill(colour))
        ImageDraw.Draw(skin).polygon(polygon, 0)


def _scanner(rng: Rng) -> list[np.ndarray]:
    """All but a scanner's window, and mostly a block that parts the middle and ring fingers."""
    window = _window(rng, np.array([0.35, 0.45, 1.3, 0.35]), np.array([1.2, 1.3, 2.2, 1.2]), 0.15)
    if rng.random() < 0.25:
        return [_outside(window)]
    foot = rng.normal(0.5, 0.03) - 1j * rng.uniform(0, 0.28)
    near = rng.uniform(0.08, 0.27)
    far = near + rng.uniform(0, 0.35)
    block = np.array([-near, near, far - 2j, -far - 2j]) * np.exp(1j * rng.normal(0, 0.12))
    return [_outside(window), foot + block]


def _window(rng: Rng, nearest: np.ndarray, farthest: np.ndarray, turn: float) -> np.ndarray:
    """A rectangle round key points at 0 and 1, with margins to the left, top, bottom and right."""
    left, top, bottom, right = nearest * (farthest / nearest) ** rng.random(4)
    corners = _SQUARE.real * (1 + left + right) - left + 1j * (_SQUARE.imag * (top + bottom) - top)
    pivot = 0.5 + 0.5j
    return (corners - pivot) * np.exp(1j * rng.normal(0, turn)) + pivot


def _outside(window: np.ndarray) -> np.ndarray:
    far = window.mean() + 30 * (window - window.mean())
    return np.r_[window, window[0], far[0], far[::-1]]


def _frame(rng: Rng, picture: Image.Image, skin: Image.Image, points: np.ndarray) -> None:
    """Cut the photo off: by the image's edge, or by a white or black border."""
    nearest = np.array([0.5, 0.3, 1.4, 0.5]) if rng.random() < 0.9 else np.full(4, 0.2)
    window = _window(rng, nearest, np.array([6, 4, 6, 6]), 0.45)
    colours = np.array([(0, 0, 0, 0), (1, 1, 1, 1), (0, 0, 0, 1)])
    _hide(picture, skin, points, [_outside(window)], rng.choice(colours, p=[0.8, 0.1, 0.1]))


def _exposed(rng: Rng, picture: Image.Image, *, is_grey: bool) -> Image.Image:
    """Through a camera: its focus, colours, curve and noise, and a lamp's flicker. Gives RGBA."""
    if rng.random() < 0.3:
        picture = picture.filter(ImageFilter.BoxBlur(rng.uniform(0.1, 0.9)))
    saturation = 0 if is_grey else rng.uniform(0.4, 1.3)
    cast = np.ones(3) if is_grey else np.exp(rng.normal(0, 0.09, 3))
    mixing = saturation * np.eye(3) + (1 - saturation) * rng.dirichlet([3, 5, 1.5])
    picture = _mixed(picture, rng.uniform(0.7, 1.35) * cast[:, None] * mixing, rng.normal(2, 7))
    curve = np.linspace(0, 1, 256) ** log_uniform(rng, 0.65, 1.5)
    picture = picture.point(3 * to_picture(curve).tolist())
    if is_grey and rng.random() < 0.04:
        picture = ImageOps.invert(picture)
    if rng.random() < 0.4:
        grain = rng.random((*picture.size, 1), np.float32) - 0.5
        rows = np.arange(picture.height, dtype=np.float32)[:, None, None]
        flicker = 1 + 0.12 * rng.random() ** 4 * np.sin(rows * rng.uniform(0.2, 3))
        noisy = np.asarray(picture) * flicker + log_uniform(rng, 2, 16) * grain
        picture = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    return picture.convert("RGBA")
