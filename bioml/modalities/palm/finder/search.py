"""Find a hand in any photo: the spotter proposes places, and the aligner settles on the key points.

Here points are x + iy from the picture's corner, so that a pose is a complex product.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy import ndimage, special

from bioml.modalities.palm.finder import network
from bioml.modalities.palm.finder.network import CELL, PALM_CENTRE, VIEW_POINTS, VIEW_SIDE

_VIEW_SPAN = abs(VIEW_POINTS[1] - VIEW_POINTS[0])
_SAMPLED_SPAN = 1.2 * _VIEW_SPAN  # pixels, in the copy that views are cut from
_WORKING_SIDE = 1280  # A larger photo is shrunk to within this.
_FILTERED_SIDE = 640
# The mean sides of the spotter's copies. In the last, a hand may be a tenth of the photo long.
_LEVELS = 17, 24, 34, 48, 68, 96, 136, 192, 272
_LEAST_SPOT = 0.005  # probability
_USUAL_SPOTS = 4  # More are tried only until one is sure.
_MOST_SPOTS = 16
_SURE_ERROR = 0.032  # spans
_UNLIKELY = 0.9  # probability
_SAME_PLACE = 0.6  # spans
_MOST_ROUNDS = 5
_SETTLED = 0.03  # spans that the key points still move
_HOPELESS = 0.05  # probability
# The turns and zooms of the views whose answers are averaged. Each is also mirrored.
_FINAL_VIEWS = np.exp([0.05 + 0.1j, 0.05 - 0.1j, -0.05 + 0.04j, -0.05 - 0.04j])
_PIVOT = 0.5 + 0.5j
_ENDS = np.array([0, 1])


class Sighting(NamedTuple):
    """What the aligner sees of a hand.

    Attributes:
        points: The left key point, then the right.
        probability: That it is a hand.
        back: The probability that it shows its back.
        error: Of the key points, as expected, in spans: their distance from each other.
        skin: The probability of skin, in the view that `view_points` define.
    """

    points: np.ndarray
    probability: float
    back: float
    error: float
    skin: Float[np.ndarray, "y x"]
    view_points: np.ndarray

    @property
    def span(self) -> float:
        return float(abs(self.points[1] - self.points[0]))

    def distance(self, points: np.ndarray) -> float:
        """Of the farther of two key points from its own, in spans."""
        return float(abs(points - self.points).max() / self.span)

    def view(self, points: np.ndarray) -> np.ndarray:
        """Where points of the aligner's view lie in the photo."""
        return _moved(points, VIEW_POINTS, self.view_points)

    def skin_at(self, points: np.ndarray) -> np.ndarray:
        """The probability of skin at any points of the photo."""
        in_view = _moved(points, self.view_points, VIEW_POINTS) * len(self.skin) / VIEW_SIDE
        places = in_view.imag - 0.5, in_view.real - 0.5
        return ndimage.map_coordinates(self.skin, places, order=1, mode="nearest")


class Photo:
    """A grey image in [0, 1], or eight-bit RGB, from which the networks' inputs are cut."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._reduction = -(-max(pixels.shape) // _WORKING_SIDE)
        self._picture = Image.fromarray(pixels).reduce(self._reduction)
        self._size = np.array(pixels.shape[1::-1])

    def filtered(self, change: Callable[[Image.Image], Image.Image]) -> "Photo":
        """The same photo, reduced and then changed."""
        factor = -(-max(self._picture.size) // _FILTERED_SIDE)
        photo = copy.copy(self)
        photo._reduction *= factor
        photo._picture = change(self._picture.reduce(factor))
        return photo

    def shrunk(self, zoom: float) -> tuple[Image.Image, Float[np.ndarray, "2"]]:
        """A copy in RGBA, and its exact zoom across and down."""
        size = np.maximum(np.round(zoom * self._size), 1).astype(int)
        width, height = self._size / self._reduction
        box = 0, 0, width, height
        small = self._picture.resize(size.tolist(), Image.Resampling.BICUBIC, box, reducing_gap=2)
        return network.as_input(small), size / self._size

    def views(self, poses: np.ndarray) -> UInt8[np.ndarray, "n side side 4"]:
        """For each pair of key points, the view in which they lie where the aligner expects."""
        small, zoom = self.shrunk(min(1, _SAMPLED_SPAN / abs(np.diff(poses)).mean()))
        premultiplied = Image.frombytes("RGBa", small.size, small.tobytes())
        views = []
        for points in poses:
            corner, next_column = _moved(_ENDS, VIEW_POINTS, points)
            step = next_column - corner
            matrix = [[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]]
            coefficients = (zoom[:, None] * matrix).ravel().tolist()
            view = premultiplied.transform(
                (VIEW_SIDE, VIEW_SIDE),
                Image.Transform.AFFINE,
                coefficients,
                Image.Resampling.BILINEAR,
            )
            views.append(np.asarray(view))
        return np.stack(views)

    def levels(self) -> Iterator[tuple[UInt8[np.ndarray, "h w 4"], Float[np.ndarray, "2"]]]:
        """Copies of growing size, with a margin of one cell, and their zooms."""
        side = np.sqrt(self._size.prod())
        for level in _LEVELS:
            if level <= side / 2:
                small, zoom = self.shrunk(level / side)
                margins = [(CELL, CELL + -length % CELL) for length in small.size[::-1]]
                yield np.pad(np.asarray(small), [*margins, (0, 0)]), zoom


def look(photo: Photo, points: np.ndarray) -> Sighting:
    """What the aligner makes of one view, at these key points."""
    return _sightings(photo, points[None])[0]


def find_hands(photo: Photo, guesses: Sequence[np.ndarray] = ()) -> list[Sighting]:
    """Whatever may be a hand, each once, and the likeliest first. `guesses` are key points."""
    settled: list[Sighting] = []
    for n, points in enumerate([*guesses, *_spot(photo)]):
        sure = [found for found in settled if found.error < _SURE_ERROR]
        if sure and n >= _USUAL_SPOTS:
            break
        if any(_overlap(points, found.points) for found in sure):
            continue
        if found := _settle(photo, points):
            settled.append(found)
    return [_averaged(photo, found.points) for found in distinct(settled)]


def distinct(sightings: Sequence[Sighting]) -> list[Sighting]:
    """The best sighting of each hand, and the likeliest first."""
    hands: list[Sighting] = []
    for found in sorted(sightings, key=lambda found: found.error / found.probability):
        if not any(_overlap(found.points, hand.points) for hand in hands):
            hands.append(found)
    return hands


def _moved(points: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """By the similarity that takes one pair of points to another."""
    return np.asarray(new[0] + (points - old[0]) * (new[1] - new[0]) / (old[1] - old[0]))


def _overlap(one: np.ndarray, other: np.ndarray) -> bool:
    centres = [left + (right - left) * PALM_CENTRE for left, right in (one, other)]
    return bool(abs(centres[0] - centres[1]) < 1.5 * abs(np.diff([one, other])).max())


def _spot(photo: Photo) -> list[np.ndarray]:
    """Rough key points of the likeliest hands."""
    spotted = []
    for level, zoom in photo.levels():
        spots = network.as_spots(network.run("spotter", level[None]))
        is_peak = spots.logit == ndimage.maximum_filter(spots.logit, 3)
        is_peak &= spots.logit > special.logit(_LEAST_SPOT)
        for logit, centre, direction, log_span in zip(
            *(part[is_peak] for part in spots), strict=True
        ):
            across = np.exp(log_span + 1j * np.angle(direction))
            points = centre - CELL * (1 + 1j) + across * (_ENDS - PALM_CENTRE)
            spotted.append((logit, points.real / zoom[0] + 1j * points.imag / zoom[1]))
    kept: list[np.ndarray] = []
    for _, points in sorted(spotted, key=lambda spot: -spot[0]):
        near = _SAME_PLACE * abs(points[1] - points[0])
        if len(kept) < _MOST_SPOTS and all(abs(points - other).max() > near for other in kept):
            kept.append(points)
    return kept


def _settle(photo: Photo, points: np.ndarray) -> Sighting | None:
    """Try six rotations, as the spotter may be wrong in that; then follow the best to its rest."""
    turns = np.exp(2j * np.pi * np.arange(6) / 6)[:, None]
    poses = _moved((_ENDS - PALM_CENTRE) * turns + PALM_CENTRE, _ENDS, points)
    found = max(_sightings(photo, poses), key=lambda found: found.probability / found.error)
    for _ in range(_MOST_ROUNDS):
        if found.probability < _HOPELESS:
            return None
        if found.distance(found.view_points) < _SETTLED:
            break
        found = look(photo, found.points)
    return found if found.probability > _UNLIKELY else None


def _averaged(photo: Photo, points: np.ndarray) -> Sighting:
    """Over several views. Their disagreement counts as error."""
    poses = _moved((_ENDS - _PIVOT) * _FINAL_VIEWS[:, None] + _PIVOT, _ENDS, points)
    each = _sightings(photo, poses) + _sightings(photo, poses, mirrored=True)
    mean = np.mean([found.points for found in each], axis=0)
    scatter = fmean(found.distance(mean) for found in each)
    return each[-1]._replace(
        points=mean,
        probability=fmean(found.probability for found in each),
        back=fmean(found.back for found in each),
        error=max(scatter, fmean(found.error for found in each)),
    )


def _sightings(photo: Photo, poses: np.ndarray, *, mirrored: bool = False) -> list[Sighting]:
    views = photo.views(poses)
    found = network.as_alignment(network.run("aligner", views[:, :, ::-1] if mirrored else views))
    in_view, skin = found.key_points, special.expit(found.skin_logits)
    if mirrored:
        in_view, skin = VIEW_SIDE - in_view[:, ::-1].conj(), skin[..., ::-1]
    return [
        Sighting(
            _moved(in_view[n], VIEW_POINTS, pose),
            float(special.expit(found.hand_logit[n])),
            float(special.expit(found.back_logit[n])),
            float(np.exp(found.log_error[n]) / _VIEW_SPAN),
            skin[n],
            pose,
        )
        for n, pose in enumerate(poses)
    ]
