"""The fingerprints of the skin's surface and of the dermis, gathered one B-scan at a time."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from bioml.data.images import resize, to_picture
from bioml.data.pictures import Print
from bioml.modalities.oct.scans import Slice
from bioml.modalities.oct.surface import ABOVE, below

Map = Float[np.ndarray, "y x"]

_SURFACE_ROWS = 18  # of a band, whose mean is the surface fingerprint
_EVENING_WINDOW = 71  # voxels over which a print's brightness and contrast are evened out
_STRIDE = 2  # The dermis is sampled this coarsely: its print has no pores.
_PATCH = 32  # sampled columns, about one ridge and valley, that share an estimate of the junction
_MEMORY = 0.9  # of such estimates from one sampled B-scan to the next
_SHALLOWEST, _DEEPEST = 18, 68  # rows below the surface between which the junction lies
_STEP_ROWS = 8  # on either side of the junction, whose difference finds it
_LAYER = -4, 16  # rows about the junction. The papillae rise into them, and valleys shade them.
_EMPTY = 0.12  # of the usual level of tissue, below which there is no finger
_INCH = 25_400  # micrometres


@dataclass
class Prints:
    """In both, ridges are dark, as on paper."""

    _surface: list[np.ndarray] = field(default_factory=list)
    _dermis: list[np.ndarray] = field(default_factory=list)
    _tissue: list[np.ndarray] = field(default_factory=list)
    _top: np.ndarray | None = None
    _profiles: np.ndarray | None = None

    def add(self, piece: Slice) -> None:
        if len(self._surface) % _STRIDE == 0:
            self._dermis.append(self._papillary_layer(piece))
            self._tissue.append(piece.band[len(piece.band) // 2 :, ::_STRIDE].mean(axis=0))
        self._surface.append(piece.band[:_SURFACE_ROWS].mean(axis=0))

    def surface(self) -> Map:
        """The light that the surface returns, from 0 to 1, with a pixel for each A-scan."""
        return _evened(ndimage.gaussian_filter(np.stack(self._surface), 1.5), _EVENING_WINDOW)

    def dermis(self) -> Map:
        """The same for the top of the dermis."""
        light = ndimage.gaussian_filter(np.stack(self._dermis), 4 / _STRIDE)
        evened = _evened(-light, _EVENING_WINDOW // _STRIDE)
        return resize(evened, len(self._surface), len(self._surface[0]))

    def at_resolution(self, image: Map, size: tuple[float, float], dpi: int) -> Print:
        """A print of `size` micrometres in square pixels, white where there is no finger."""
        height, width = (max(1, round(side * dpi / _INCH)) for side in size)
        tissue = ndimage.uniform_filter(np.stack(self._tissue), _PATCH)
        finger = resize(
            np.float32(1) * (tissue > _EMPTY * np.percentile(tissue, 90)), height, width
        )
        return Print.of(to_picture(1 + finger * (resize(image, height, width) - 1)), dpi)

    def _papillary_layer(self, piece: Slice) -> Float[np.ndarray, " columns"]:
        """Cut below a smooth surface, so that the surface's own ridges and scars leave no trace."""
        top = ndimage.uniform_filter1d(
            piece.top[::_STRIDE].astype(np.float32), 2 * _PATCH, mode="nearest"
        )
        self._top = _remembered(self._top, top)
        rows = _DEEPEST + _LAYER[1] + 1
        skin = below(piece.bscan[:, ::_STRIDE], np.round(self._top).astype(int) + ABOVE, rows)
        np.copyto(skin, np.nan_to_num(np.fmin.reduce(skin, axis=None)), where=np.isnan(skin))
        sums = skin.cumsum(axis=0)
        starts = np.arange(0, len(top), _PATCH)
        self._profiles = _remembered(self._profiles, np.add.reduceat(sums, starts, axis=1))
        depths = np.arange(_SHALLOWEST, _DEEPEST)
        above, at, under = (self._profiles[depths + n] for n in (-_STEP_ROWS, 0, _STEP_ROWS))
        junctions = ndimage.median_filter(depths[(under - 2 * at + above).argmax(axis=0)], 3)
        columns = np.arange(len(top))
        junction = np.round(np.interp(columns, starts + _PATCH / 2, junctions)).astype(int)
        return sums[junction + _LAYER[1], columns] - sums[junction + _LAYER[0], columns]


def _remembered(earlier: np.ndarray | None, new: np.ndarray) -> np.ndarray:
    return new if earlier is None else _MEMORY * earlier + (1 - _MEMORY) * new


def _evened(light: Map, window: int) -> Map:
    detail = light - ndimage.uniform_filter(light, window)
    power = np.maximum(ndimage.uniform_filter(detail**2, window), 0)
    return 0.5 + 0.25 * detail / np.sqrt(power + 0.1 * power.mean() + 1e-12)
