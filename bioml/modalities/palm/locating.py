"""Where the palm is, by two finders that check each other.

The outline is quick and exact on a plain background, but cannot tell when it is wrong. So its key
points stand only if they are well supported and the aligner, a small network, puts them in the
same place. If not, the networks search the image, in colour.
"""

from collections.abc import Callable
from typing import NamedTuple

import contourpy
import numpy as np
from jaxtyping import Float

from bioml.jobs.quality import Factors, ramp
from bioml.modalities.palm.finder import clutter
from bioml.modalities.palm.finder.network import VIEW_SIDE
from bioml.modalities.palm.finder.search import Photo, Sighting, distinct, find_hands, look
from bioml.modalities.palm.outline import CONVINCING_SUPPORT, Hand, find_hand, inscribed_circle
from bioml.runtime.errors import AcquisitionError

Colours = Callable[[], np.ndarray]

# Lengths are in spans: the distance between the key points.
_AGREEMENT = 0.08  # between the finders; the matcher bears more
_AGREEMENT_IN_ERRORS = 4.5  # or this many times the error that the aligner expects of itself
_LOOSEST_AGREEMENT = 0.45
# Real palms mostly lie above 0.9999 and under 0.04; the likeliest parts of ears at 0.997 and 0.06.
_LEAST_PROBABILITY = 0.998
_MOST_ERROR = 0.065
# An outline is evidence too, so less is asked of the aligner where there is one.
_LEAST_TRACED_PROBABILITY = 0.9
_MOST_TRACED_ERROR = 0.1
_BLACK = 0.02  # grey level
_SCANNER_BLACKNESS = 0.3  # share of the image
_BLACK_STRIPES = 0.4  # amplitude, which bands from a scanner's lamp stay under
_LEAST_ON_STRIPES = 0.999  # probability; what is left of them has reached 0.9987
_CALM_AGREEMENT = 0.2
_USUAL_ERROR = 0.03
_LIKELY_BACK = 0.5  # probability
_SKIN_REDNESS = 1.1  # red over green and blue
_RIVAL = 0.6  # of the largest hand's span: a smaller hand is a bystander's
_FEWEST_PIXELS = 20  # in a span, at which no crease is left
_ENOUGH_PIXELS = 64


class Palm(NamedTuple):
    hand: Hand
    sighting: Sighting
    is_traced: bool  # whether the hand is the outline's
    is_on_stripes: bool = False
    may_be_back: bool = False  # of a hand, where that can be told

    @property
    def factors(self) -> Factors:
        """An outline that the aligner confirms is as sure as the surer of the two."""
        seen = self.sighting
        certainty = seen.probability * ramp(
            seen.error, fatal=_MOST_TRACED_ERROR, perfect=_USUAL_ERROR
        )
        support = min(self.hand.support / CONVINCING_SUPPORT, 1)
        size = ramp(seen.span, fatal=_FEWEST_PIXELS, perfect=_ENOUGH_PIXELS)
        return {
            "the gaps between the fingers are unclear: open the hand": max(certainty, support),
            "the hand is too small: come closer": size,
        }

    @property
    def is_doubtful(self) -> bool:
        """Whether neither finder vouches for it alone."""
        return self.hand.support <= CONVINCING_SUPPORT and not _is_hand(self.sighting)

    def skin_at(self, points: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, " *batch"]:
        """The probability of skin at points of the image, as (row, column)."""
        return self.sighting.skin_at(_as_complex(points))


def find_palm(image: Float[np.ndarray, "h w"], colours: Colours | None = None) -> Palm | None:
    """None if there is no hand. It raises `AcquisitionError` for two."""
    palm = _locate(image, colours)
    if not palm or palm.is_on_stripes:  # Filtering them out dims the creases too.
        return palm
    # In infrared a palm shows veins and few creases, as a back does.
    if colours and palm.sighting.back > _LIKELY_BACK and _is_red(palm.sighting, colours):
        return palm._replace(may_be_back=True)
    return palm


def _locate(image: np.ndarray, colours: Colours | None) -> Palm | None:
    # A scanner hides the fingers, which leaves the aligner unsure; but it shows nothing else.
    is_scanned = bool(np.mean(image[::4, ::4] < _BLACK) > _SCANNER_BLACKNESS)
    if clutter.has_stripes(image, _BLACK_STRIPES if is_scanned else clutter.FAINT_STRIPES):
        return _locate_on_stripes(Photo(colours() if colours else image))
    traced = _trace(image)
    confirmed = traced if traced and _is_confirmed(traced, is_scanned=is_scanned) else None
    if confirmed and confirmed.hand.support > CONVINCING_SUPPORT:
        is_close = confirmed.sighting.distance(_as_complex(confirmed.hand.key_points)) < _AGREEMENT
        if is_close or is_scanned:
            return confirmed
    guesses = [_as_complex(traced.hand.key_points)] if traced else []
    found = _only_hand(find_hands(Photo(colours() if colours else image), guesses))
    if found is None:
        return confirmed
    if confirmed and _agree(found, confirmed.hand):
        return confirmed._replace(sighting=found)
    return Palm(_as_hand(found), found, is_traced=False)


def _locate_on_stripes(photo: Photo) -> Palm | None:
    """The outline would follow the stripes, so the networks search alone."""
    calm = photo.filtered(clutter.without_stripes)
    # The filter also dims fingers that run along the stripes, so the photo itself is searched too.
    sightings = [seen for seen in find_hands(photo) if _is_in(calm, seen)] + find_hands(calm)
    likely = [seen for seen in sightings if seen.probability > _LEAST_ON_STRIPES]
    found = _only_hand(distinct(likely))
    return Palm(_as_hand(found), found, is_traced=False, is_on_stripes=True) if found else None


def _is_in(calm: Photo, seen: Sighting) -> bool:
    """Whether a hand is still there without the stripes."""
    check = look(calm, seen.points)
    return check.probability > _LEAST_ON_STRIPES and check.distance(seen.points) < _CALM_AGREEMENT


def _trace(image: np.ndarray) -> Palm | None:
    try:
        hand = find_hand(image)
    except AcquisitionError:
        return None
    return Palm(hand, look(Photo(image), _as_complex(hand.key_points)), is_traced=True)


def _is_confirmed(traced: Palm, *, is_scanned: bool) -> bool:
    check = traced.sighting
    is_likely = check.probability > _LEAST_TRACED_PROBABILITY and check.error < _MOST_TRACED_ERROR
    return (is_likely or is_scanned) and _agree(check, traced.hand)


def _is_hand(sighting: Sighting) -> bool:
    return sighting.probability > _LEAST_PROBABILITY and sighting.error < _MOST_ERROR


def _agree(sighting: Sighting, hand: Hand) -> bool:
    tolerance = np.clip(_AGREEMENT_IN_ERRORS * sighting.error, _AGREEMENT, _LOOSEST_AGREEMENT)
    return bool(sighting.distance(_as_complex(hand.key_points)) < tolerance)


def _is_red(sighting: Sighting, colours: Colours) -> bool:
    """As skin is in visible light."""
    (view,) = Photo(colours()).views(sighting.points[None])
    middle = VIEW_SIDE // 2
    red, green, blue, _ = view[middle : middle + 8, middle - 4 : middle + 4].mean(axis=(0, 1))
    return bool(red > _SKIN_REDNESS * max(green, blue))


def _only_hand(sightings: list[Sighting]) -> Sighting | None:
    hands = sorted(filter(_is_hand, sightings), key=lambda hand: -hand.span)
    if len(hands) > 1 and hands[1].span > _RIVAL * hands[0].span:
        raise AcquisitionError("more than one hand: show one palm at a time")
    return hands[0] if hands else None


def _as_hand(found: Sighting) -> Hand:
    """With the outline and the inscribed circle of the skin that the aligner sees."""
    places = found.view(np.indices((2 * VIEW_SIDE,) * 2).transpose(1, 2, 0) @ [0.5j, 0.5])
    skin = found.skin_at(places)
    centre, radius = inscribed_circle(skin > 0.5)
    lines = contourpy.contour_generator(z=np.pad(skin, 1), line_type="Separate").lines(0.5)
    outline = max([np.zeros((2, 2)), *map(np.asarray, lines)], key=len) - 1
    return Hand(
        _as_rows(found.view(outline @ [0.5, 0.5j])),
        _as_rows(found.view(np.asarray(centre @ [0.5j, 0.5]))),
        radius * float(abs(places[0, 1] - places[0, 0])),
        _as_rows(found.points),
        support=0.0,
    )


def _as_complex(points: Float[np.ndarray, "*batch 2"]) -> np.ndarray:
    """From (row, column), with pixel centres on integers, to x + iy from the image's corner."""
    return (points + 0.5) @ np.array([1j, 1])


def _as_rows(points: np.ndarray) -> Float[np.ndarray, "*batch 2"]:
    return np.stack([points.imag, points.real], axis=-1) - 0.5
