"""A finger's outline from its two long edges, with nothing learned.

All of it works on a canvas: the whole frame, with the finger lying level, resized to `CANVAS`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float

from bioml import ops

CANVAS = ROWS, COLUMNS = 128, 160

_SLOPES = np.linspace(-0.6, 0.6, 25, dtype=np.float32)
_MIDDLE = np.arange(COLUMNS // 5, 4 * COLUMNS // 5, 2)  # Tips and knuckles lie outside it.
_NARROWEST = 14
_HALF_EDGE = 0.02  # the step a pixel that counts as half an edge


class Edges(NamedTuple):
    """Two straight lines, as (row at the middle column, slope), and how much like a finger's.

    `polarity` is 1 where what lies between them is the brighter, and -1 where it is the darker.
    """

    lines: Array
    polarity: Array
    strength: Array


def find_edges(canvas: Float[ArrayLike, "rows columns"]) -> Edges:
    """The pair of opposite edges, near the centre, with no such edge between them."""
    rising = _steps(jnp.asarray(canvas))[0]
    along = np.round(_SLOPES[:, None] * (_MIDDLE - COLUMNS / 2)[None]).astype(int)
    reach = np.abs(along).max()
    rows = reach + along[..., None] + np.arange(ROWS)[None, None]

    def profile(evidence: Array) -> tuple[Array, Array]:
        # An edge is not quite straight, so each point may lie a little off the line.
        padded = jnp.pad(evidence, ((reach + 1, reach + 1), (0, 0)))
        near = jnp.maximum(padded[1:-1], jnp.maximum(padded[:-2], padded[2:])).T[_MIDDLE]
        sums = near[np.arange(len(_MIDDLE))[None, :, None], rows].mean(axis=1)
        return sums.max(axis=0), jnp.asarray(_SLOPES)[sums.argmax(axis=0)]

    strengths, slopes = jax.vmap(profile)(jnp.stack([rising, -rising]))
    top, bottom, row = jnp.ogrid[:ROWS, :ROWS, :ROWS]
    # Near a side an edge counts for less, since it may be the side itself or its glowing rim.
    between = jnp.clip((jnp.minimum(row - top, bottom - row) - 3) / 12, 0, 1)
    inner = jnp.max(between * strengths.max(axis=0)[None, None], axis=2)
    top, bottom = np.ogrid[:ROWS, :ROWS]
    off_centre = np.maximum(np.maximum(top - ROWS / 2, ROWS / 2 - bottom) + 4, 0)
    off_frame = np.clip(np.minimum(top, ROWS - 1 - bottom) / 10, 0.3, 1)
    prior = (bottom - top >= _NARROWEST) * off_frame / (1 + (off_centre / 8) ** 2)
    upper, lower = strengths[:, :, None], strengths[::-1, None]
    both = 0.6 * jnp.minimum(upper, lower) + 0.2 * (upper + lower)
    # The inner sides of a bright finger's glowing rims look like a dark finger's edges.
    greys = jnp.asarray(canvas)[:, _MIDDLE].mean(axis=1)
    outside = jnp.maximum(greys[np.maximum(top - 9, 0)], greys[np.minimum(bottom + 9, ROWS - 1)])
    dark_prior = jnp.where(outside > greys[(top + bottom) // 2], 0.85, 0.5)
    scores = (both - inner[None]) * jnp.stack([prior, prior * dark_prior])
    dark, first, second = jnp.unravel_index(scores.argmax(), scores.shape)
    lines = jnp.array([[first, slopes[dark, first]], [second, slopes[1 - dark, second]]])
    # In noise, or any busy texture, every line looks somewhat like an edge.
    weaker = jnp.minimum(strengths[dark, first], strengths[1 - dark, second])
    apart = jnp.abs(lines[1, 1] - lines[0, 1]) * 0.3 * COLUMNS < 0.7 * (second - first)
    stands_out = weaker > 1.45 * jnp.median(strengths)
    return Edges(lines, 1.0 - 2 * dark, scores.max() * apart * stands_out)


def trace(
    canvas: Float[ArrayLike, "rows columns"],
    edges: Edges,
    mask: Bool[ArrayLike, "rows columns"] | None = None,
) -> Float[Array, "2 columns"]:
    """The finger's top and bottom in each column. Beyond a fingertip they meet.

    They follow the canvas's edges, or those of a `mask`, which are sharper and need a stiffer path.
    """
    down, right = edges.polarity * _steps(jnp.asarray(canvas))
    columns = jnp.arange(COLUMNS)
    lines = edges.lines[:, :1] + edges.lines[:, 1:] * (columns - COLUMNS / 2)[None]
    width = edges.lines[1, 0] - edges.lines[0, 0]

    def follow(bending: float, line: Array, evidence: Array) -> Array:
        # In half pixels from the line, so that going straight on costs nothing.
        offsets = jnp.arange(-64, 65) / 2
        values = ops.sample(evidence, line[None] + offsets[:, None], columns[None])
        astray = (offsets / (0.35 * width))[:, None] ** 4
        path = ops.cheapest_path(0.3 * astray - values, steepest=1, bending=bending)
        return line + ops.gaussian_blur(offsets[path], sigma=2.0)

    sides = jax.vmap(partial(follow, 0.2))(lines, jnp.stack([down, -down]))
    evidence = jnp.subtract(*ops.sample(down, sides, columns[None])) / 2
    if mask is not None:
        down = _steps(jnp.asarray(mask, float))[0]
        sides = jax.vmap(partial(follow, 0.55))(lines, jnp.stack([down, -down]))
    sides = _round_tip(sides, evidence, -right)
    return _round_tip(sides[:, ::-1], evidence[::-1], right[:, ::-1])[:, ::-1]


def _steps(canvas: Array) -> Float[Array, "2 rows columns"]:
    """Signed evidence of an edge, downwards and rightwards. Long faint edges beat short sharp."""
    smooth = ops.gaussian_blur(jnp.sqrt(canvas + 0.02), sigma=0.8)
    # Light falls off softly inside a finger; its outline is sharp.
    slopes = jnp.stack(jnp.gradient(smooth - 0.8 * ops.gaussian_blur(smooth, sigma=2.5)))
    slopes *= slopes * jnp.stack(jnp.gradient(smooth)) > 0
    return slopes / (jnp.abs(slopes) + _HALF_EDGE)


def _round_tip(sides: Array, evidence: Array, falling: Array) -> Array:
    """Close the sides with half an ellipse, if one fits where their own evidence ends."""
    apex = jnp.arange(COLUMNS // 2, COLUMNS, dtype=jnp.float32)[:, None, None]
    typical = jnp.median((sides[1] - sides[0])[_MIDDLE])
    length = typical * jnp.array([0.2, 0.3, 0.42, 0.55, 0.7])[None, :, None]
    across = jnp.linspace(-0.75, 0.75, 15)[None, None]
    columns = jnp.arange(COLUMNS, dtype=jnp.float32)
    top, bottom = (jnp.interp(apex - length, columns, side) for side in sides)
    fits = ops.sample(
        falling,
        (top + bottom + across * (bottom - top)) / 2,
        apex - length * (1 - jnp.sqrt(1 - across**2)),
    )
    fits = fits.reshape(*fits.shape[:2], 3, 5).mean(axis=3).min(axis=2)
    beyond = columns[None, None] >= apex - 0.3 * length
    scores = fits - jnp.sum(beyond * evidence[None, None], axis=2) / (beyond.sum(axis=2) + 1)
    # The frame's own edge cuts off the thick end too.
    scores = jnp.where((bottom - top)[..., 0] < typical, scores, -1)
    at, kind = jnp.unravel_index(scores.argmax(), scores.shape)
    depth = (columns - apex[at, 0, 0]) / length[0, kind, 0] + 1
    half = (bottom - top)[at, kind, 0] / 2 * jnp.sqrt(1 - jnp.clip(depth, 0, 1) ** 2)
    cap = (top + bottom)[at, kind, 0] / 2 + jnp.stack([-half, half])
    is_tip = scores.max() > 0.1 * jnp.median(evidence[_MIDDLE])
    return jnp.where(is_tip & (depth > 0)[None], cap, sides)
