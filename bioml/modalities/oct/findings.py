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

_SURFACE_ROWS = 18
_THIN = 48  # B-scans


@dataclass
class Findings:
    """It fills while `masks` is consumed."""

    config: OctConfig
    model: Fitted
    _glands: list[Component] = field(default_factory=list)
    _tops: list[np.ndarray] = field(default_factory=list)
    _surface: list[np.ndarray] = field(default_factory=list)
    _busiest: tuple[int, Slice, np.ndarray] | None = None

    def masks(self, scan: Scan) -> Iterator[tuple[Slice, np.ndarray]]:
        """Each slice, and its gland mask in the B-scan's own pixels."""
        ahead, slices = itertools.tee(scan.slices)
        probabilities = self._probabilities((piece.band for piece in ahead), scan.shape[0])
        smallest = self.config.glands.smallest
        if isinstance(smallest, str):
            # A thin scan holds only a part of most of its glands.
            share = min(1, scan.shape[0] / _THIN) / 3
            smallest = max(1, int(share * self.model.states["glands"]["voxels"][0]))
        masks = binarize(probabilities, self.config.glands.threshold)
        masks = large_components(masks, self._glands, smallest)
        for _, piece, mask in zip(
            progress(range(scan.shape[0]), "B-scans"), slices, masks, strict=True
        ):
            self._tops.append(piece.top.astype(np.int16))
            self._surface.append(piece.band[:_SURFACE_ROWS].mean(axis=0))
            voxels = int(np.count_nonzero(mask))
            if self._busiest is None or voxels > self._busiest[0]:
                self._busiest = voxels, piece, mask.copy()
            yield piece, piece.out_of_band(mask)

    @property
    def pores(self) -> list[Component]:
        """Each gland's centroid in the scan's own voxels, in order of y."""
        placed = (
            g._replace(z=g.z + float(self._tops[round(g.y)][round(g.x)])) for g in self._glands
        )
        return sorted(placed, key=lambda pore: (pore.y, pore.x))

    @property
    def has_skin(self) -> bool:
        return any(row.any() for row in self._surface)

    def fingerprint(self) -> np.ndarray:
        """The light that the surface returns, evened out. Valleys are bright, as on paper."""
        light = ndimage.gaussian_filter(np.stack(self._surface), 1.5)
        detail = light - ndimage.uniform_filter(light, 71)
        power = np.maximum(ndimage.uniform_filter(detail**2, 71), 0)
        return to_picture(0.5 + 0.25 * detail / np.sqrt(power + 0.1 * power.mean() + 1e-12))

    def pictures(self, truth: np.ndarray | None = None) -> Pictures:
        """Pores on the fingerprint, with crosses at true (x, y); and the busiest B-scan."""
        assert self._busiest
        _, piece, mask = self._busiest
        pores = Image.fromarray(self.fingerprint()).convert("RGB")
        pen = ImageDraw.Draw(pores)
        for x, y in [] if truth is None else truth:
            pen.line([x - 3, y, x + 3, y, x, y, x, y - 3, x, y + 3], fill="lime")
        for pore in self.pores:
            pen.circle((pore.x, pore.y), 7, outline="red", width=2)
        low, high = np.percentile(piece.bscan.astype(np.float32), [5, 99.7])
        grey = to_picture(np.maximum((piece.bscan - low) / (high - low + 1e-12), 0) ** 0.7)
        overlay, surface = np.stack([grey] * 3, axis=-1), np.zeros_like(mask)
        surface[ABOVE] = True
        overlay[piece.out_of_band(surface)] = 255, 220, 0
        overlay[piece.out_of_band(mask ^ ndimage.binary_erosion(mask))] = 255, 0, 0
        band = to_picture(np.maximum(piece.band / 2.5, 0) ** 0.7)
        return {"pores": np.asarray(pores), "overlay": overlay, "band": band}

    def _probabilities(self, bands: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
        if self.config.network.kind == "frangi":
            return frangi_probabilities(self.model.states["frangi"], bands, count)
        variables = self.model.states["unet"]
        if self.config.plugged:
            network = partial(
                plugin_probabilities, PluginUNet(self.config.plugged.network), variables
            )
            return by_slabs(network, bands, count)
        return unet_probabilities(jax.jit(fold_batch_norm)(variables), bands, count)
