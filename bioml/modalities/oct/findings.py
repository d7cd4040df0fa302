"""One streamed pass over a scan: its gland mask, its pores and its surface fingerprint."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml.data.images import to_picture
from bioml.data.pictures import Pictures
from bioml.jobs.fitted import Fitted
from bioml.modalities.oct.baseline import frangi_probabilities
from bioml.modalities.oct.components import Component, large_components
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.scans import Scan, Slice
from bioml.modalities.oct.segment import (
    PluginUNet,
    binarize,
    by_slabs,
    plugin_probabilities,
    unet_probabilities,
)
from bioml.modalities.oct.surface import ABOVE
from bioml.models.unet3d_stream import fold_batch_norm
from bioml.runtime.progress import progress

_SURFACE_ROWS = 18  # of a band, whose mean is the surface fingerprint
_THIN = 48  # B-scans. A thinner scan holds only a part of most of its glands.
_GLAND_TO_SMALLEST = 3  # By default a component this many times smaller than a gland is dropped.
_EVENING_WINDOW = 71  # pixels over which the fingerprint's brightness and contrast are evened out


@dataclass
class Findings:
    """What a model finds in one scan. It is complete once `masks` has been consumed."""

    config: OctConfig
    model: Fitted
    _glands: list[Component] = field(default_factory=list)
    _tops: list[np.ndarray] = field(default_factory=list)
    _surface: list[np.ndarray] = field(default_factory=list)
    _most_glandular: tuple[int, Slice, np.ndarray] | None = None

    def masks(self, scan: Scan) -> Iterator[tuple[Slice, np.ndarray]]:
        """Each slice, and its gland mask in the B-scan's own pixels."""
        ahead, slices = itertools.tee(scan.slices)
        probabilities = self._probabilities((piece.band for piece in ahead), scan.shape[0])
        smallest = self.config.glands.smallest
        if isinstance(smallest, str):
            share = min(1, scan.shape[0] / _THIN) / _GLAND_TO_SMALLEST
            smallest = max(1, int(share * self.model.states["glands"]["voxels"][0]))
        masks = binarize(probabilities, self.config.glands.threshold)
        masks = large_components(masks, self._glands, smallest)
        steps = progress(range(scan.shape[0]), "B-scans")
        for _, piece, mask in zip(steps, slices, masks, strict=True):
            self._tops.append(piece.top.astype(np.int16))
            self._surface.append(piece.band[:_SURFACE_ROWS].mean(axis=0))
            voxels = int(np.count_nonzero(mask))
            if self._most_glandular is None or voxels > self._most_glandular[0]:
                self._most_glandular = voxels, piece, mask.copy()
            yield piece, piece.out_of_band(mask)

    @property
    def pores(self) -> list[Component]:
        """Each gland's centroid in the scan's own voxels, in order of y."""
        placed = []
        for gland in self._glands:
            band_top = float(self._tops[round(gland.y)][round(gland.x)])
            placed.append(gland._replace(z=gland.z + band_top))
        return sorted(placed, key=lambda pore: (pore.y, pore.x))

    @property
    def has_skin(self) -> bool:
        return any(row.any() for row in self._surface)

    def fingerprint(self) -> np.ndarray:
        """The light that the surface returns, evened out. Valleys are bright, as on paper."""
        light = ndimage.gaussian_filter(np.stack(self._surface), 1.5)
        detail = light - ndimage.uniform_filter(light, _EVENING_WINDOW)
        power = np.maximum(ndimage.uniform_filter(detail**2, _EVENING_WINDOW), 0)
        return to_picture(0.5 + 0.25 * detail / np.sqrt(power + 0.1 * power.mean() + 1e-12))

    def pictures(self, truth: np.ndarray | None = None) -> Pictures:
        """Pores on the fingerprint, with crosses at true (x, y); the most glandular B-scan."""
        assert self._most_glandular
        _, piece, mask = self._most_glandular
        pores = Image.fromarray(self.fingerprint()).convert("RGB")
        pen = ImageDraw.Draw(pores)
        if truth is not None:
            for x, y in truth:
                pen.line([x - 3, y, x + 3, y, x, y, x, y - 3, x, y + 3], fill="lime")
        for pore in self.pores:
            pen.circle((pore.x, pore.y), 7, outline="red", width=2)
        low, high = np.percentile(piece.bscan.astype(np.float32), [5, 99.7])
        grey = to_picture(np.maximum((piece.bscan - low) / (high - low + 1e-12), 0) ** 0.7)
        overlay = np.stack([grey] * 3, axis=-1)
        surface = np.zeros_like(mask)
        surface[ABOVE] = True
        overlay[piece.out_of_band(surface)] = 255, 220, 0
        outline = mask ^ ndimage.binary_erosion(mask)
        overlay[piece.out_of_band(outline)] = 255, 0, 0
        band = to_picture(np.maximum(piece.band / 2.5, 0) ** 0.7)
        return {"pores": np.asarray(pores), "overlay": overlay, "band": band}

    def _probabilities(self, bands: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
        if self.config.network.kind == "frangi":
            return frangi_probabilities(self.model.states["frangi"], bands, count)
        variables = self.model.states["unet"]
        if self.config.plugged:
            network = PluginUNet(self.config.plugged.network)
            return by_slabs(partial(plugin_probabilities, network, variables), bands, count)
        return unet_probabilities(jax.jit(fold_batch_norm)(variables), bands, count)
