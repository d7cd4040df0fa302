"""From a sample of any size to an array of fixed shape. Worker processes run this, without JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bioml.config import Settings
from bioml.data.samples import Sample
from bioml.errors import AcquisitionError

Pictures = dict[str, np.ndarray]  # eight-bit grey or RGB, by name


def save_pictures(folder: Path, pictures: Pictures) -> None:
    for name, picture in pictures.items():
        Image.fromarray(picture).save(folder / f"{name}.png", compress_level=1)


@dataclass(frozen=True)
class Acquisition:
    """`extract` and `draw` take the settings and an image, and may raise `AcquisitionError`."""

    settings: Settings
    extract: Callable[[Any, np.ndarray], np.ndarray]
    draw: Callable[[Any, np.ndarray], Pictures]

    def __call__(self, sample: Sample) -> np.ndarray | AcquisitionError:
        try:
            return self.extract(self.settings, sample.read())
        except AcquisitionError as failure:
            return AcquisitionError(str(failure))  # without the traceback, which holds the image

    def pictures(self, sample: Sample) -> Pictures:
        return self.draw(self.settings, sample.read())
