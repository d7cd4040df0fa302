"""Pictures for reports and for `predict`."""

from pathlib import Path

import numpy as np
from PIL import Image

from bioml.data.images import to_picture

Pictures = dict[str, np.ndarray]  # eight-bit grey or RGB, by name

_MOST_BARS = 256


def stretched(image: np.ndarray) -> np.ndarray:
    """From its darkest value as black to its brightest as white."""
    image = image.astype(np.float32)
    return to_picture((image - image.min()) / (np.ptp(image) + 1e-12))


def draw_template(template: np.ndarray) -> np.ndarray:
    """A map's first channels as colours; anything else as bars about a zero line."""
    if template.ndim == 2:
        return stretched(template)
    if template.ndim == 3 and template.shape[2] <= min(template.shape[:2]):
        return stretched(template[..., np.arange(3) % template.shape[2]])
    values = template.ravel()[:_MOST_BARS].astype(np.float32)
    heights = values / (np.abs(values).max() + 1e-30)
    levels = np.linspace(1, -1, 129)[:, None]
    bars = (levels * heights >= 0) & (np.abs(levels) <= np.abs(heights))
    return np.repeat(to_picture(0.95 - 0.75 * bars), _MOST_BARS // len(heights), axis=1)


class Print(np.ndarray):
    """A picture whose file states its resolution."""

    dpi: int

    @classmethod
    def of(cls, picture: np.ndarray, dpi: int) -> "Print":
        own = picture.view(cls)
        own.dpi = dpi
        return own

    def write(self, path: Path) -> None:
        Image.fromarray(self).save(path, dpi=(self.dpi, self.dpi))
