"""The form in which a scan comes, and the way from it to the networks' grid and back."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bioml.modalities.oct.intensity import Levels
from bioml.modalities.oct.resampling import resampled, source_places

# Micrometres along y, z and x: the phantoms' voxels, and the networks'. They are nominal: the
# paper's 500 rows span 3 mm, and ridges 0.5 mm apart are 50 columns apart in ZJUT-EIFD.
VOXEL = 10.0, 6.0, 10.0
FINEST, COARSEST = 1, 35  # micrometres. A duct is 70 wide.


class Form(NamedTuple):
    """Shapes and sizes are in the order y, z, x.

    Attributes:
        shape: The scan's own.
        grid: The shape to which it is resampled for the networks.
        axes: The names of the file's axes.
        upwards: Whether the file's depth runs towards the scanner.
        spacing: Of the scan's own voxels, in micrometres.
        is_estimated: Whether any of `spacing` is not stated by the user or the file.
    """

    shape: tuple[int, ...]
    grid: tuple[int, ...]
    axes: str = "yzx"
    upwards: bool = False
    levels: Levels = Levels()
    spacing: tuple[float, ...] = VOXEL
    is_estimated: bool = False

    @property
    def grid_spacing(self) -> Float[np.ndarray, "3"]:
        return np.multiply(self.spacing, self.shape) / self.grid

    def upright(self, bscan: np.ndarray) -> np.ndarray:
        """It is its own inverse."""
        return bscan[::-1] if self.upwards else bscan

    def to_grid(
        self, upright: Iterable[np.ndarray], *, nearest: bool = False
    ) -> Iterator[np.ndarray]:
        return resampled(upright, self.shape[0], self.grid, nearest=nearest)

    def from_grid(self, planes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """As B-scans of the scan's own size, and its own way up."""
        return map(self.upright, resampled(planes, self.grid[0], self.shape, nearest=True))

    def in_scan(self, places: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"]:
        """Places (y, z, x) on the grid, as indices of the scan."""
        own = source_places(places, np.array([self.grid]), np.array([self.shape]))
        if self.upwards:
            own[:, 1] = self.shape[1] - 1 - own[:, 1]
        return own

    def on_grid(self, points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """Points (x, y) of the scan."""
        return source_places(points, np.array([self.shape[::-2]]), np.array([self.grid[::-2]]))

    def describe(self) -> str:
        sizes = " x ".join(f"{size:.3g}" for size in self.spacing)
        words = [f"axes {self.axes}"]
        if self.upwards:
            words.append("depth upwards")
        words.append("logarithmic levels" if self.levels.knee is None else "linear levels")
        words.append(f"voxels of {sizes} µm")
        if self.is_estimated:
            words.append("which is an estimate: spacing=[y,z,x] states them")
        return ", ".join(words)
