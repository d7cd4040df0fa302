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

_SURFACE_ROWS = 26  # of a band, which hold the surface's reflection even in a valley
_VALLEY_ROW = 10  # is below the reflections of the glass and of the crests that touch it
_EPIDERMIS_LEVEL = 0.7  # in a band, whose mean square is 1. A reflection is brighter.
_STRIDE = 2  # Prints are sampled this coarsely, so that ridges are about 25 samples apart.
_EVENING_WINDOW = 35  # samples over which a print's brightness and contrast are evened out
# Sigmas, in samples. The dermis needs the wider blur, since its papillae mottle it.
_SURFACE_BLUR, _DERMIS_BLUR = 1.5, 2.0
_GRADIENT_BLUR = 3.0
_DIRECTION_BLUR = 14.0
_RIDGE_BLUR = 7.0
_COHERENCES = 0.2, 0.5  # Noise seldom passes the first, and ridges pass the second.
_FADED = 0.6  # of the contrast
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

    _relief: list[np.ndarray] = field(default_factory=list)
    _deep_light: list[np.ndarray] = field(default_factory=list)
    _dermis: list[np.ndarray] = field(default_factory=list)
    _tissue: list[np.ndarray] = field(default_factory=list)
    _shape: tuple[int, int] = 0, 0
    _top: np.ndarray | None = None
    _profiles: np.ndarray | None = None

    def add(self, piece: Slice) -> None:
        count, _ = self._shape
        if count % _STRIDE == 0:
            reflection = np.maximum(piece.band[:_SURFACE_ROWS, ::_STRIDE] - _EPIDERMIS_LEVEL, 0)
            self._relief.append(_mean_row(reflection) + piece.top[::_STRIDE].astype(np.float32))
            self._deep_light.append(reflection[_VALLEY_ROW:].mean(axis=0))
            self._dermis.append(self._papillary_layer(piece))
            self._tissue.append(piece.band[len(piece.band) // 2 :, ::_STRIDE].mean(axis=0))
        self._shape = count + 1, len(piece.top)

    def surface(self) -> Map:
        """From 0 to 1, with a pixel for each A-scan. A valley's reflection lies deeper.

        Where the glass outshines the skin, that shows only as more light below the glass.
        """
        cues = (_evened(np.stack(cue), _SURFACE_BLUR) for cue in (self._relief, self._deep_light))
        return self._picture(_evened(np.add(*cues), 0))

    def dermis(self) -> Map:
        """The light that the top of the dermis returns, in the same form."""
        return self._picture(_evened(-np.stack(self._dermis), _DERMIS_BLUR))

    def at_resolution(self, image: Map, size: tuple[float, float], dpi: int) -> Print:
        """A print of `size` micrometres in square pixels, white where there is no finger."""
        height, width = (max(1, round(side * dpi / _INCH)) for side in size)
        tissue = ndimage.uniform_filter(np.stack(self._tissue), _PATCH)
        finger = resize(
            np.float32(1) * (tissue > _EMPTY * np.percentile(tissue, 90)), height, width
        )
        return Print.of(to_picture(1 + finger * (resize(image, height, width) - 1)), dpi)

    def _picture(self, valleys: Float[np.ndarray, "rows columns"]) -> Map:
        return resize(np.clip(0.5 + 0.35 * _along_ridges(valleys), 0, 1), *self._shape)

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


def _mean_row(light: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, " columns"]:
    weights = light**2 + 1e-6
    rows = np.arange(len(weights), dtype=np.float32)
    return rows @ weights / weights.sum(axis=0)


def _along_ridges(image: Map) -> Map:
    """Blur in the direction in which the image changes least, by its structure tensor.

    That would comb mere noise into ridges, so where no direction prevails the image fades instead.
    """
    dy, dx = (ndimage.gaussian_filter(image, _GRADIENT_BLUR, order) for order in ((1, 0), (0, 1)))
    tensor = ndimage.gaussian_filter((dx + 1j * dy) ** 2, _DIRECTION_BLUR)
    coherence = np.abs(tensor) / (ndimage.gaussian_filter(dx**2 + dy**2, _DIRECTION_BLUR) + 1e-12)
    across = np.angle(tensor) / 2
    direction = np.stack([np.cos(across), -np.sin(across)])
    places = np.indices(image.shape, np.float32)
    steps = np.linspace(-2, 2, 11)  # in sigmas
    weights = np.exp(-(steps**2) / 2)
    total = np.zeros_like(image)
    for step, weight in zip(steps, weights / weights.sum(), strict=True):
        moved = places + step * _RIDGE_BLUR * direction
        total += weight * ndimage.map_coordinates(image, moved, order=1, mode="nearest")
    trust = np.interp(coherence, _COHERENCES, (0, 1)).astype(np.float32)
    return trust * total + (1 - trust) * _FADED * image


def _evened(samples: Map, blur: float) -> Map:
    """Blurred, with a local mean of 0, and a local power near 1."""
    image = ndimage.gaussian_filter(samples, blur)
    detail = image - ndimage.uniform_filter(image, _EVENING_WINDOW)
    power = np.maximum(ndimage.uniform_filter(detail**2, _EVENING_WINDOW), 0)
    return detail / np.sqrt(power + 0.1 * power.mean() + 1e-12)
