"""Whether a region is one fingerprint, and what may make its class wrong."""

import numpy as np
from scipy import ndimage, special

from bioml.jobs.quality import Factors, ramp
from bioml.modalities.fingerprint.compass import Bearing
from bioml.modalities.fingerprint.finder import NO_PRINT, Region
from bioml.runtime.errors import AcquisitionError

SEVERAL = "two or more prints in one image: cut each print out"
OVERLAID = "two prints lie on each other, or creases cross the ridges all over: take the print anew"
PARTIAL = "too little of the pattern is in view: press the whole pad of the finger, not its tip"
UNSURE = "which way the finger points cannot be told, and its class depends on it: take more of it"
SMUDGED = "the print is smudged: use less ink or pressure"
FAINT = "the print is faint or broken: use more ink or pressure"
BLURRED = "the print is blurred: focus on it, or scan it at 500 dpi"

# Limits lie between what SD4's prints gave and what palms, ears, veins and photographs did.
# Sharpness is the ridges' amplitude over the spread of the shading, which a blur leaves alone.
_MOST_SHARPNESS = 45  # Only a drawn pattern has no shading: it has 60, and a binarised print 40.
_MOST_LENGTH = 120  # ridges; the diagonal of a rolled thumb has up to about 100
_CLEAR = 0.25  # the clarity of a cell whose ridges are plain to see
_BLANK = 0.05  # and of one that has none
_DARK = 0.6  # of the paper's grey
_HOLLOW_SHARE = 0.1  # of the cells

# The compass must be the surer, the weaker the ridges are: hair, skin and cloth give weak ones.
_FULL_AMPLITUDE = 0.08
_FULL_SHARPNESS = 1.0
_FULL_EVIDENCE = 100
_ONE_PRINT_WEIGHT = 0.7  # of its log odds
_TURN_WEIGHT = 1.2  # of the log of its doubt
_LEAST_SUPPORT = 2.5  # Photographs reached 1.3.
_MOST_WEAKNESS_OF_SEVERAL = 4
_LEAST_CHANCE_OF_SEVERAL = 0.25
_LONG = 80  # ridges; past this, a slight chance of several prints is enough
_SLIGHT_CHANCE = 0.05
_MOST_CROSSED = 0.21  # share of the print; one with many creases reached 0.2
_AMPLE_EVIDENCE = 300  # which shows prints, even where one is faint

# The compass often takes the delta of half a print for its centre, so it must be surer of a half.
_LEAST_CENTRED = 0.2
_LEAST_CENTRED_IF_NARROW = 0.7
_LEAST_CENTRED_IF_CUT = 0.9  # by the image's edge
_NARROW = 1.55  # its longest straight side over its width; whole prints have about 1
_STRAIGHT = 2.5  # ridges by which such a side may bend, or lie within the image's edge
_DIRECTIONS = np.exp(2j * np.pi * np.arange(72) / 72)
# Clear ridges with no centre are a fragment, whatever else the compass makes of them.
_MOST_WEAKNESS_OF_FRAGMENT = 2.5
_MOST_CENTRED_FRAGMENT = 0.5
_LEAST_CERTAIN_FRAGMENT = 0.55  # Photographs of bricks and the like point nowhere.
_LONGEST_FRAGMENT = 62  # ridges


def require_one_print(region: Region, bearing: Bearing, crossed: float = 0.0) -> None:
    """`crossed` is the share of the print in which two sets of ridges cross."""
    if _sharpness(region) > _MOST_SHARPNESS:
        raise AcquisitionError(NO_PRINT)
    # Cloth has crossing waves too, but no centre.
    if crossed >= _MOST_CROSSED and bearing.centred > _MOST_CENTRED_FRAGMENT:
        raise AcquisitionError(OVERLAID)
    weakness = _weakness(region)
    is_ample = region.evidence > _AMPLE_EVIDENCE and bearing.several > bearing.one
    is_clear = is_ample or weakness < _MOST_WEAKNESS_OF_SEVERAL
    is_fragment = (
        weakness < _MOST_WEAKNESS_OF_FRAGMENT
        and bearing.centred < _MOST_CENTRED_FRAGMENT
        and _length(region) < _LONGEST_FRAGMENT
    )
    if _are_several(region, bearing):
        if _is_hollow(region):  # The compass takes a blot for the gap between prints.
            raise AcquisitionError(SMUDGED if _clarity(region)[1] > 0.5 else FAINT)
        if is_fragment:
            raise AcquisitionError(PARTIAL)
        raise AcquisitionError(SEVERAL if is_clear else NO_PRINT)
    log_odds = special.logit(np.clip(bearing.one, 1e-6, 1 - 1e-6))
    log_doubt = np.log(max(1 - bearing.certainty, 1e-3))
    support = _ONE_PRINT_WEIGHT * log_odds - _TURN_WEIGHT * log_doubt - weakness
    if log_odds < 0 or support < _LEAST_SUPPORT:
        has_direction = bearing.certainty > _LEAST_CERTAIN_FRAGMENT
        raise AcquisitionError(PARTIAL if is_fragment and has_direction else NO_PRINT)


def print_factors(region: Region, bearing: Bearing, crossed: float = 0.0) -> Factors:
    """A whorl is a whorl whichever way it points, so its turn may stay in doubt."""
    doubt = (1 - bearing.certainty) * (1 - bearing.whorl)
    clarity, dark_share = _clarity(region)
    legible = ramp(clarity, fatal=0.08, perfect=0.38)
    return {
        OVERLAID: ramp(crossed, fatal=_MOST_CROSSED, perfect=0.08),
        PARTIAL: _centredness(region, bearing),
        UNSURE: ramp(doubt, fatal=0.35, perfect=0.05),
        SMUDGED: legible**dark_share,
        FAINT: legible ** (1 - dark_share) * ramp(region.amplitude, fatal=0, perfect=0.012),
        BLURRED: ramp(_sharpness(region), fatal=0.1, perfect=0.45),
    }


def _centredness(region: Region, bearing: Bearing) -> float:
    is_half = bearing.centred < _LEAST_CENTRED_IF_CUT and bearing.centred < _least_centred(region)
    return 0.0 if is_half else ramp(bearing.centred, fatal=_LEAST_CENTRED, perfect=0.98)


def _least_centred(region: Region) -> float:
    """By whether the outline is narrow beside a straight side, and the image ends there."""
    corners = region.outline
    rim = np.linspace(corners, np.roll(corners, -1), 8).ravel()
    turned = rim / _DIRECTIONS[:, None]
    on_side = turned.real > turned.real.max(axis=1, keepdims=True) - _STRAIGHT * region.period
    lengths = [np.ptp(points.imag[own]) for points, own in zip(turned, on_side, strict=True)]
    narrowness = lengths / np.ptp(turned.real, axis=1)
    sides = on_side[narrowness > _NARROW]
    if not len(sides):
        return _LEAST_CENTRED
    size = region.survey.places[0, 0] + region.survey.places[-1, -1]
    margins = np.min([rim.real, rim.imag, (size - rim).real, (size - rim).imag], axis=0)
    is_cut = any(np.median(margins[own]) < _STRAIGHT * region.period for own in sides)
    return _LEAST_CENTRED_IF_CUT if is_cut else _LEAST_CENTRED_IF_NARROW


def _length(region: Region) -> float:
    """In ridges."""
    return float(np.abs(region.outline - region.outline[:, None]).max() / region.period)


def _are_several(region: Region, bearing: Bearing) -> bool:
    length = _length(region)
    if length > _MOST_LENGTH:
        return True
    if length > _LONG:
        return bearing.several > _SLIGHT_CHANCE
    return bearing.several > max(bearing.one, _LEAST_CHANCE_OF_SEVERAL)


def _is_hollow(region: Region) -> bool:
    """Whether the ridges enclose a large part that shows none."""
    return bool(np.mean(region.survey.clarity[region.ridged] < _BLANK) > _HOLLOW_SHARE)


def _weakness(region: Region) -> float:
    """How far the ridges fall short of a clear print's, as a sum of logs. It is 0 for those."""
    shares = [
        (region.amplitude / _FULL_AMPLITUDE) ** 2,
        (_sharpness(region) / _FULL_SHARPNESS) ** 2,
        region.evidence / _FULL_EVIDENCE,
    ]
    return float(-np.log(np.clip(shares, 1e-9, 1)).sum())


def _sharpness(region: Region) -> float:
    shading = region.survey.waves.grey[region.ridged].std()
    return region.amplitude / max(float(shading), 1e-9)


def _clarity(region: Region) -> tuple[float, float]:
    """The mean clarity, weighted to the middle; and the share of the unclear part that is dark."""
    survey = region.survey
    places = survey.places[region.inside]
    clarity = survey.clarity[region.inside]
    distances = np.abs(places - places.mean())
    weights = np.exp(-0.5 * (distances / distances.mean()) ** 2)
    paper = survey.waves.grey[ndimage.binary_dilation(region.inside, iterations=2)].max()
    is_dark = survey.waves.grey[region.inside] < _DARK * paper
    lack = weights * np.maximum(_CLEAR - clarity, 1e-6)
    return float(np.average(clarity, weights=weights)), float(np.average(is_dark, weights=lack))
