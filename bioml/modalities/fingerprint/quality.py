"""Whether a region is one fingerprint, and what may make its class wrong."""

import numpy as np
from scipy import ndimage, special

from bioml.jobs.quality import Factors, ramp
from bioml.modalities.fingerprint.compass import Bearing
from bioml.modalities.fingerprint.finder import NO_PRINT, Region
from bioml.runtime.errors import AcquisitionError

SEVERAL = "two or more prints in one image: cut each print out"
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


def require_one_print(region: Region, bearing: Bearing) -> None:
    if _sharpness(region) > _MOST_SHARPNESS:
        raise AcquisitionError(NO_PRINT)
    weakness = _weakness(region)
    if _are_several(region, bearing):
        if _is_hollow(region):  # The compass takes a blot for the gap between prints.
            raise AcquisitionError(SMUDGED if _clarity(region)[1] > 0.5 else FAINT)
        raise AcquisitionError(SEVERAL if weakness < _MOST_WEAKNESS_OF_SEVERAL else NO_PRINT)
    log_odds = special.logit(np.clip(bearing.one, 1e-6, 1 - 1e-6))
    log_doubt = np.log(max(1 - bearing.certainty, 1e-3))
    support = _ONE_PRINT_WEIGHT * log_odds - _TURN_WEIGHT * log_doubt - weakness
    if log_odds < 0 or support < _LEAST_SUPPORT:
        raise AcquisitionError(NO_PRINT)


def print_factors(region: Region, bearing: Bearing) -> Factors:
    """A whorl is a whorl whichever way it points, so its turn may stay in doubt."""
    doubt = (1 - bearing.certainty) * (1 - bearing.whorl)
    clarity, dark_share = _clarity(region)
    legible = ramp(clarity, fatal=0.08, perfect=0.38)
    return {
        PARTIAL: ramp(bearing.centred, fatal=0.2, perfect=0.98),
        UNSURE: ramp(doubt, fatal=0.35, perfect=0.05),
        SMUDGED: legible**dark_share,
        FAINT: legible ** (1 - dark_share) * ramp(region.amplitude, fatal=0, perfect=0.012),
        BLURRED: ramp(_sharpness(region), fatal=0.1, perfect=0.45),
    }


def _are_several(region: Region, bearing: Bearing) -> bool:
    length = np.abs(region.outline - region.outline[:, None]).max() / region.period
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
