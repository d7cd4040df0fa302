"""Before a scan is streamed, find its form from a part of it: axes, levels and voxel size."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bioml.data.stacks import Stack
from bioml.data.volumes import read_block
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.form import COARSEST, FINEST, VOXEL, Form
from bioml.modalities.oct.intensity import Levels, find_levels
from bioml.modalities.oct.orientation import SMALLEST_SIDE, downwardness
from bioml.modalities.oct.resampling import resized
from bioml.modalities.oct.scale import find_junction, is_oversampled, lateral_sizes
from bioml.modalities.oct.surface import ABOVE, below, cut_band
from bioml.runtime.errors import AcquisitionError

_BLOCK_VOXELS = 2**26  # are read for a survey
_SECTIONS = 64  # in whose skin the scale is measured
_TRACED = 8  # of them have their surface traced
_LEVELLED = 24  # of them give the levels
_SKIN_ROWS = 160
# Of `downwardness`. On phantoms and ZJUT-EIFD, depth gives over 0.7 and other axes under 0.45.
_PLAIN = 0.5
_THIN = 48  # voxels: an axis this short counts the B-scans
EPIDERMIS = 34  # rows, to which an unusual one is scaled
USUAL_EPIDERMIS = range(25, 58)  # rows, as in the phantoms
_THICK_EPIDERMIS = 40  # rows; from here on it is unusual if the speckle is stretched too
_TRIAL_ZOOMS = 1, 0.5, 2, 0.25  # of depth, at one of which the surface must be found
# A scale this near the networks' own is left alone. Fingers differ more than stated sizes err.
_STATED_SLACK = 1.1
_USUAL_SIZE = 0.97
# Of the estimate's logarithm. Forty phantoms stay within the first; in a patch it errs more.
_SLACKS = 0.22, 0.8
_SLACK_OF_ONE_ASCAN = 24  # It falls with the square root of their number.
_COARSE_ZOOM = 1.5  # of depth
_COARSE_SIZE = 0.85  # is enough if the epidermis, too, spans fewer voxels than a phantom's
_CONTRADICTION = 2.5  # between a file's spacing and the skin's
_GIVE_SPACING = "give its voxels' size in micrometres, as spacing=[y,z,x]"


class _Skin(NamedTuple):
    """Sections below their surface, with depth zoomed; and the epidermis's rows in them."""

    zoom: float
    flat: Float[np.ndarray, "sections depth columns"]
    epidermis: int | None

    @property
    def dermis(self) -> Float[np.ndarray, "sections rows columns"]:
        return self.flat[:, (self.epidermis or 0) + ABOVE :]

    @property
    def is_usual(self) -> bool:
        if self.epidermis is None or self.epidermis not in USUAL_EPIDERMIS:
            return False
        return self.epidermis < _THICK_EPIDERMIS or not is_oversampled(self.dermis)


def survey(stack: Stack, config: OctConfig) -> Form:
    """It raises `AcquisitionError` where neither the config nor the scan tells."""
    if not config.adapt:
        return _as_it_is(stack, config)
    block, depth_axis, upwards = _find_depth(stack, config.axes)
    axes = _name_axes(stack, depth_axis) if config.axes == "auto" else config.axes
    shape, stated = _shape_and_spacing(stack, axes, config.spacing)
    block = np.einsum(f"{axes}->yzx", block)
    if upwards:
        block = block[:, ::-1]
    is_turned = block.shape[0] > block.shape[2] and shape[2] > block.shape[2]
    sections = _middle(block.T if is_turned else block, _SECTIONS)
    levels = find_levels(_middle(sections, _LEVELLED))
    skin = _find_skin(sections, levels, config.band.depth, _zoom(stated[1] / VOXEL[1]))
    if skin.epidermis:
        levels = levels.on_black(skin.flat[:, skin.epidermis // 2 : skin.epidermis - ABOVE])
    estimated = _estimate_spacing(skin, is_turned)
    spacing = np.where(np.isnan(stated), estimated, stated)
    _check_spacing(spacing, None if config.spacing else estimated)
    zooms = _zoom(spacing[0] / VOXEL[0]), skin.zoom, _zoom(spacing[2] / VOXEL[2])
    grid = tuple(max(1, round(size * zoom)) for size, zoom in zip(shape, zooms, strict=True))
    is_estimated = bool(np.isnan(stated).any())
    return Form(shape, grid, axes, upwards, levels, tuple(spacing.tolist()), is_estimated)


def _as_it_is(stack: Stack, config: OctConfig) -> Form:
    axes = "yzx" if config.axes == "auto" else config.axes
    shape, stated = _shape_and_spacing(stack, axes, config.spacing)
    spacing = tuple(np.where(np.isnan(stated), VOXEL, stated).tolist())
    return Form(shape, shape, axes, spacing=spacing, is_estimated=bool(np.isnan(stated).any()))


def _shape_and_spacing(
    stack: Stack, axes: str, given: Sequence[float] | None
) -> tuple[tuple[int, ...], Float[np.ndarray, "3"]]:
    """Along y, z and x. The spacing is nan where neither the user nor the file states it."""
    order = [axes.index(name) for name in "yzx"]
    shape = tuple(stack.file_shape[axis] for axis in order)
    if min(shape[1:]) < SMALLEST_SIDE:
        raise AcquisitionError(f"B-scans of {shape[1]} x {shape[2]} are too small: check 'axes'")
    return shape, np.array(given or [stack.spacing[axis] for axis in order], float)


def _find_depth(stack: Stack, axes: str) -> tuple[np.ndarray, int, bool]:
    """A block that shows skin, its axis of depth, and whether that runs upwards."""
    given = None if axes == "auto" else axes.index("z")
    unsure = None
    for block in _blocks(stack):
        whole = [axis for axis in range(3) if block.shape[axis] == stack.file_shape[axis]]
        scores = {axis: downwardness(block, axis) for axis in whole}
        best = max(scores, key=lambda axis: abs(scores[axis]))
        if given in scores and abs(scores[given]) > _PLAIN:
            best = given
        if abs(scores[best]) > _PLAIN:
            if given not in (None, best):
                raise AcquisitionError(
                    f"axes={axes} cannot be right, since depth runs along axis {best + 1} of 3: "
                    f"give axes={_name_axes(stack, best)}, or axes=auto"
                )
            return block, best, scores[best] < 0
        if given in scores and unsure is None:
            unsure = block, given, False
    if unsure is None:
        raise AcquisitionError(
            f"no skin's surface shows along any axis of its {stack.file_shape} voxels: give a scan "
            "of a fingertip, or name its axes, as axes=yzx for a stack of upright B-scans"
        )
    return unsure


def _blocks(stack: Stack) -> Iterator[np.ndarray]:
    """Whole planes from the middle; a part of all, in case they lie flat; then other planes."""
    count, rows, columns = stack.shape
    taken = max(1, _BLOCK_VOXELS // (rows * columns))
    if taken >= count:
        yield read_block(stack, range(count))
        return
    spare = count - taken
    yield read_block(stack, range(spare // 2, spare // 2 + taken))
    yield read_block(stack, range(count), math.isqrt(_BLOCK_VOXELS // count))
    for first in (spare // 5, spare - spare // 5):
        yield read_block(stack, range(first, first + taken))


def _name_axes(stack: Stack, depth_axis: int) -> str:
    """Skin looks alike both ways, so the shape or the format tells y from x.

    To confuse them mirrors the fingerprints.
    """
    first, second = (size for axis, size in enumerate(stack.file_shape) if axis != depth_axis)
    is_thin = min(first, second) < _THIN and first != second
    usual = [axes for axes in stack.usual_axes if axes[depth_axis] == "z"]
    if usual and not is_thin:
        return usual[0]
    is_swapped = second < first and (depth_axis == 0 or is_thin)
    names = ["x", "y"] if is_swapped else ["y", "x"]
    names.insert(depth_axis, "z")
    return "".join(names)


def _middle(planes: np.ndarray, count: int) -> np.ndarray:
    return planes[max(0, len(planes) - count) // 2 :][:count]


def _find_skin(sections: np.ndarray, levels: Levels, band_depth: int, first_zoom: float) -> _Skin:
    """At a zoom of depth that makes the epidermis as thick as a phantom's, if one shows."""
    planes = [levels.apply(section) for section in sections]

    def zoomed(zoom: float) -> _Skin | None:
        rows = max(round(zoom * sections.shape[1]), SMALLEST_SIDE)
        own = [resized(plane, (rows, sections.shape[2])) for plane in planes]
        tops = {}
        for n in np.unique(np.linspace(0, len(own) - 1, _TRACED).astype(int)).tolist():
            top, band = cut_band(own[n], band_depth)
            if band.any():
                tops[n] = top + ABOVE
        if not tops:
            return None
        # Between the traced sections the surface is straight, so their speckle stays in line.
        between = range(min(tops), max(tops) + 1)
        weights = np.array([np.interp(between, list(tops), one) for one in np.eye(len(tops))])
        surfaces = np.round(weights.T @ list(tops.values())).astype(int)
        flat = np.array(
            [below(own[n], top, _SKIN_ROWS) for n, top in zip(between, surfaces, strict=True)]
        )
        floor = np.nanpercentile(own[between.start], 5)
        return _Skin(zoom, flat, find_junction(flat[::2] - floor))

    found = []
    for zoom in _TRIAL_ZOOMS:
        if skin := zoomed(first_zoom * zoom):
            found.append(skin)
            if skin.epidermis and not skin.is_usual:
                skin = zoomed(skin.zoom * EPIDERMIS / skin.epidermis)
        if skin and skin.epidermis in USUAL_EPIDERMIS:
            return skin
    if not found:
        raise AcquisitionError("no skin was found in it: give a scan of a fingertip")
    return found[0]._replace(epidermis=None)


def _estimate_spacing(skin: _Skin, is_turned: bool) -> Float[np.ndarray, "3"]:
    """Along y, z and x; nan where the skin does not tell."""
    if not skin.epidermis:
        return np.full(3, np.nan)
    sizes = lateral_sizes(skin.dermis)
    lateral = np.array(sizes or (np.nan, np.nan))
    slack = np.clip(_SLACK_OF_ONE_ASCAN / math.sqrt(skin.flat[:, 0].size), *_SLACKS)
    least, most = _USUAL_SIZE * np.exp([-slack, slack])
    if skin.zoom > _COARSE_ZOOM:
        least = _COARSE_SIZE
    lateral[(lateral > least) & (lateral < most)] = 1
    y, x = lateral[::-1] if is_turned else lateral
    return np.array(VOXEL) * [1 / y, skin.zoom, 1 / x]


def _check_spacing(spacing: np.ndarray, estimated: np.ndarray | None) -> None:
    """`estimated` is given unless the user has stated the spacing."""
    if np.isnan(spacing).any():
        raise AcquisitionError(f"its scale cannot be told from its skin: {_GIVE_SPACING}")
    text = " x ".join(f"{size:.3g}" for size in spacing)
    if spacing.max() > COARSEST or spacing.min() < FINEST:
        raise AcquisitionError(
            f"its voxels seem to be {text} µm, and ducts are found in {FINEST} to {COARSEST}: "
            f"give consecutive B-scans, or if that is wrong, {_GIVE_SPACING}"
        )
    if estimated is not None and np.any(
        np.abs(np.log(spacing / estimated))[::2] > np.log(_CONTRADICTION)
    ):
        raise AcquisitionError(
            f"its file states voxels of {text} µm, which its skin contradicts: {_GIVE_SPACING}"
        )


def _zoom(ratio: float) -> float:
    """The ratio of voxel sizes, unless it is unknown or near 1."""
    return float(ratio) if abs(math.log(ratio)) > math.log(_STATED_SLACK) else 1.0
