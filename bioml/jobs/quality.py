"""A sample's quality: how likely it is to match its mates, and what holds it back."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bioml.runtime.errors import AcquisitionError

LOW = 50  # Below this a quality names its reason.
_LEAST = 0.1  # Only a refused sample has 0.

# By the defect, in words that also give its cure: 1 where it is absent, 0 where it is fatal.
Factors = Mapping[str, float]


class Quality(NamedTuple):
    """`value` is from 0 to 100. `reason` names the worst defect, if the value is under 50.

    Example:
        >>> (quality,) = model.qualities(images[:1])
        >>> 0 < quality.value <= 100
        True
    """

    value: float
    reason: str | None


FLAWLESS = Quality(100.0, None)


def ramp(measure: float, *, fatal: float, perfect: float) -> float:
    """A factor that runs straight from 0 at one value of a measure to 1 at another."""
    return float(np.clip((measure - fatal) / (perfect - fatal), 0, 1))


def rated(factors: Factors) -> Quality:
    """The product of the factors. A fatal defect refuses the sample."""
    value = 100 * math.prod(factors.values())
    if value >= LOW:
        return Quality(round(value, 1), None)
    worst = min(factors, key=factors.__getitem__)
    if not value > 0:
        raise AcquisitionError(worst)
    return Quality(max(round(value, 1), _LEAST), worst)
