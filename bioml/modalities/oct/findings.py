"""One streamed pass over a scan: its gland mask, its pores and its fingerprints."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import jax
import numpy as np

from bioml.data.images import to_picture
from bioml.data.pictures import Pictures
from bioml.jobs.fitted import Fitted
from bioml.modalities.oct import views
from bioml.modalities.oct.baseline import frangi_probabilities
from bioml.modalities.oct.components import Component, large_components, pore_places
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.prints import Prints
from bioml.modalities.oct.scans import Scan, Slice
from bioml.modalities.oct.segment import (
    PluginUNet,
    binarize,
    by_slabs,
    plugin_probabilities,
    unet_probabilities,
)
from bioml.models.unet3d_stream import fold_batch_norm
from bioml.runtime.progress import progress

# Larger voxels hold fewer grains of speckle, so chance makes larger blobs: in phantoms, about
# 1.4 times as large where a voxel has eight times the volume.
_COARSE_POWER = 1 / 6
_VIEWED = 160, 320  # B-scans and columns in the middle of a scan, which are shown in 3D


@dataclass
class Findings:
    """What a model finds in one scan, on the networks' grid.

    It is complete once `masks` has been consumed. `on_probabilities` is called with each slice and
    its band of probabilities, from 0 to 255.
    """

    config: OctConfig
    model: Fitted
    on_probabilities: Callable[[Slice, np.ndarray], None] = lambda *_: None
    prints: Prints = field(default_factory=Prints)
    _glands: list[Component] = field(default_factory=list)
    _tops: list[np.ndarray] = field(default_factory=list)
    _viewed: list[np.ndarray] = field(default_factory=list)
    _most_glandular: tuple[int, Slice, np.ndarray] | None = None

    def masks(self, scan: Scan) -> Iterator[tuple[Slice, np.ndarray]]:
        """Each slice, and its gland mask in the B-scan's own pixels."""
        count, _, columns = scan.shape
        ahead, slices = itertools.tee(scan.slices)
        glands = large_components(
            self._candidates(ahead, count), self._glands, self._smallest(scan)
        )
        viewed_bscans, viewed_columns = _viewed(count, columns)
        steps = progress(range(count), "B-scans")
        for y, piece, levels in zip(steps, slices, glands, strict=True):
            mask = levels > 0
            self._tops.append(piece.top.astype(np.int16))
            self.prints.add(piece)
            if viewed_bscans.start <= y < viewed_bscans.stop:
                self._viewed.append(mask[:, viewed_columns].copy())
            voxels = int(np.count_nonzero(mask))
            if self._most_glandular is None or voxels > self._most_glandular[0]:
                self._most_glandular = voxels, piece, mask
            yield piece, piece.out_of_band(mask)

    def glands_and_tops(self) -> Iterator[tuple[Component, int]]:
        """In order of y, each gland within the band, and the row at which the band starts there."""
        for gland in sorted(self._glands, key=lambda gland: (gland.y, gland.x)):
            yield gland, int(self._tops[round(gland.y)][round(gland.x)])

    @property
    def pores(self) -> np.ndarray:
        return pore_places(self._glands)

    @cached_property
    def fingerprints(self) -> dict[str, np.ndarray]:
        return {"surface": self.prints.surface(), "dermis": self.prints.dermis()}

    def pictures(self, truth: np.ndarray | None = None) -> Pictures:
        """With crosses at the true pores (x, y). The B-scan is the one with the most gland."""
        assert self._most_glandular
        _, piece, mask = self._most_glandular
        dermis = self.fingerprints["dermis"]
        return {
            "pores": views.pores_on_print(self.fingerprints["surface"], self.pores, truth),
            "overlay": views.outlines_on_bscan(piece, mask),
            "band": to_picture(np.maximum(piece.band / 2.5, 0) ** 0.7),
            "glands": views.glands_in_space(np.stack(self._viewed), dermis[_viewed(*dermis.shape)]),
        }

    def _smallest(self, scan: Scan) -> int:
        if not isinstance(self.config.glands.smallest, str):
            return self.config.glands.smallest
        share = self.config.glands.share * min(1, scan.shape[0] / self.config.glands.thin)
        coarseness = np.prod(np.maximum(np.divide(scan.shape, scan.form.shape), 1))
        share *= coarseness**_COARSE_POWER
        return max(1, int(share * self.model.states["glands"]["voxels"][0]))

    def _candidates(self, slices: Iterator[Slice], count: int) -> Iterator[np.ndarray]:
        """Probabilities from 1 to 255 where they pass the threshold, and 0 elsewhere."""
        ahead, slices = itertools.tee(slices)
        bands = (piece.band for piece in ahead)
        planes, again = itertools.tee(self._probabilities(bands, count))
        masks = binarize(again, self.config.glands.threshold)
        for piece, plane, mask in zip(slices, planes, masks, strict=True):
            levels = (255 * plane + 0.5).astype(np.uint8)
            self.on_probabilities(piece, levels)
            yield np.maximum(levels, 1) * mask

    def _probabilities(self, bands: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
        if self.config.network.kind == "frangi":
            return frangi_probabilities(self.model.states["frangi"], bands, count)
        variables = self.model.states["unet"]
        if self.config.plugged:
            network = PluginUNet(self.config.plugged.network)
            return by_slabs(partial(plugin_probabilities, network, variables), bands, count)
        return unet_probabilities(jax.jit(fold_batch_norm)(variables), bands, count)


def _viewed(count: int, columns: int) -> tuple[slice, slice]:
    y, x = (max(0, size - side) // 2 for size, side in zip((count, columns), _VIEWED, strict=True))
    return slice(y, y + _VIEWED[0]), slice(x, x + _VIEWED[1])
