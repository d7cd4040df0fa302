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
from bioml.modalities.palm.finder.network import VIEW_SIDE
from bioml.modalities.palm.finder.search import Photo, Sighting, find_hands, look
from bioml.modalities.palm.outline import CONVINCING_SUPPORT, Hand, find_hand, inscribed_circle
from bioml.runtime.errors import AcquisitionError

Colours = Callable[[], np.ndarray]

# Lengths are in spans: the distance between the key points.
_AGREEMENT = 0.08  # between the finders; the matcher bears more
_AGREEMENT_IN_ERRORS = 4.5  # or this many times the error that the aligner expects of itself
_LEAST_PROBABILITY = 0.99
_MOST_ERROR = 0.06
# An outline is evidence too, so less is asked of the aligner where there is one.
_LEAST_TRACED_PROBABILITY = 0.4
_MOST_TRACED_ERROR = 0.15
_BLACK = 0.02  # grey level
_SCANNER_BLACKNESS = 0.3  # share of the image
_USUAL_ERROR = 0.03
_MOST_BACK = 0.7  # probability
_RIVAL = 0.6  # of the largest hand's span: a smaller hand is a bystander's
_FEWEST_PIXELS = 20  # in a span, at which no crease is left
_ENOUGH_PIXELS = 64


class Palm(NamedTuple):
    hand: Hand
    sighting: Sighting
    is_traced: bool  # whether the hand is the outline's

    @property
    def factors(self) -> Factors:
        """An outline that the aligner confirms is as sure as the surer of the two."""
        seen = self.sighting
        certainty = seen.probability * ramp(seen.error, fatal=_MOST_ERROR, perfect=_USUAL_ERROR)
        support = min(self.hand.support / CONVINCING_SUPPORT, 1)
        size = ramp(seen.span, fatal=_FEWEST_PIXELS, perfect=_ENOUGH_PIXELS)
        return {
            "the gaps between the fingers are unclear: open the hand": max(certainty, support),
            "the hand is too small: come closer": size,
        }

    def skin_at(self, points: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, " *batch"]:
        """The probability of skin at points of the image, as (row, column)."""
        return self.sighting.skin_at(_as_complex(points))


def find_palm(image: Float[np.ndarray, "h w"], colours: Colours | None = None) -> Palm | None:
    """None if there is no hand. It raises `AcquisitionError` for two, or for the back of one."""
    traced = _trace(image)
    confirmed = traced if traced and _is_confirmed(traced) else None
    if confirmed and _needs_no_search(confirmed, image):
        return confirmed
    guesses = [_as_complex(traced.hand.key_points)] if traced else []
    found = _only_hand(find_hands(Photo(colours() if colours else image), guesses))
    if found is None:
        palm = confirmed
    elif confirmed and _agree(found, confirmed.hand):
        palm = confirmed._replace(sighting=found)
    else:
        palm = Palm(_as_hand(found), found, is_traced=False)
    if palm and _is_back(palm):
        raise AcquisitionError("no palm found: this is the back of a hand, so turn it over")
    return palm


def _trace(image: np.ndarray) -> Palm | None:
    try:
        hand = find_hand(image)
    except AcquisitionError:
        return None
    return Palm(hand, look(Photo(image), _as_complex(hand.key_points)), is_traced=True)


def _is_confirmed(traced: Palm) -> bool:
    check = traced.sighting
    is_hand = check.probability > _LEAST_TRACED_PROBABILITY and check.error < _MOST_TRACED_ERROR
    return is_hand and _agree(check, traced.hand)


def _needs_no_search(traced: Palm, image: np.ndarray) -> bool:
    """A scanner hides the fingers, which leaves the aligner unsure; but it shows nothing else."""
    is_close = traced.sighting.distance(_as_complex(traced.hand.key_points)) < _AGREEMENT
    is_scanned = np.mean(image[::4, ::4] < _BLACK) > _SCANNER_BLACKNESS
    is_convincing = traced.hand.support > CONVINCING_SUPPORT and not _is_back(traced)
    return is_convincing and bool(is_close or is_scanned)


def _agree(sighting: Sighting, hand: Hand) -> bool:
    tolerance = max(_AGREEMENT, _AGREEMENT_IN_ERRORS * sighting.error)
    return sighting.distance(_as_complex(hand.key_points)) < tolerance


def _is_back(palm: Palm) -> bool:
    return palm.sighting.back > _MOST_BACK


def _only_hand(sightings: list[Sighting]) -> Sighting | None:
    hands = [s for s in sightings if s.probability > _LEAST_PROBABILITY and s.error < _MOST_ERROR]
    hands.sort(key=lambda hand: -hand.span)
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
