"""From a sample of any size to an array of fixed shape, on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bioml.data.images import to_picture
from bioml.data.looks import Look
from bioml.data.samples import Sample
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

Pictures = dict[str, np.ndarray]  # eight-bit grey or RGB, by name


def stretched(image: np.ndarray) -> np.ndarray:
    return to_picture((image - image.min()) / (np.ptp(image) + 1e-12))


def _as_it_is(roi: Any) -> Any:
    return roi


@dataclass(frozen=True)
class Acquisition:
    """`extract`, `draw` and `segment` take the settings and an image; they may raise
    `AcquisitionError`. `segment` gives a mask in the image's own pixels.

    They also take the `state`, if there is one. `fit(settings, samples)` returns it, and remarks.
    Worker processes run an acquisition, unless it `uses_jax`: then threads do.
    """

    settings: Settings
    extract: Callable[..., np.ndarray]
    draw: Callable[..., Pictures]
    show: Callable[[np.ndarray], np.ndarray] = stretched  # a picture of what `extract` gives
    image: Callable[[Any], Any] = _as_it_is  # the same as float32 in [0, 1], in NumPy or JAX
    shape: tuple[int, ...] = (64, 64)  # of that image
    segment: Callable[..., np.ndarray] | None = None
    fit: Callable[[Any, Sequence[Sample]], tuple[dict[str, Any], list[str]]] | None = None
    state: dict[str, Any] | None = field(default=None, repr=False)
    uses_jax: bool = False
    look: Look | None = None  # what `extract` must give, if anything
    colour: bool = False  # eight-bit RGB in place of grey in [0, 1]

    def __call__(self, sample: Sample) -> np.ndarray | AcquisitionError:
        try:
            roi = self.apply(self.extract, sample)
            if self.look:
                self.look.check(self.image(roi))
            return roi
        except AcquisitionError as failure:
            return type(failure)(str(failure))  # without the traceback, which holds the image

    def apply(self, function: Callable[..., Any], sample: Sample) -> Any:
        image = sample.read_colour() if self.colour else sample.read()
        return function(self.settings, image, *[self.state] * (self.state is not None))
