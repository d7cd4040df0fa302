"""Miura's repeated line tracking, for images of shape (rows, columns)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int32, PRNGKeyArray, Shaped, UInt8

from bioml.ops.fusion import materialize
from bioml.ops.inputs import as_image, as_mask, check_count

_STEPS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])
_HEADINGS = (-1, -1), (-1, 1), (1, -1), (1, 1)
# The paper's chances that a step must keep the heading along, that across, or neither.
_CHANCES = np.array([0.5, 0.25, 0.25])
_LANES = 128  # tracks that run side by side
_MOST_TURNS = 255  # tracks that one lane runs, since a byte marks where each has been
_DRAWS = 509  # steps after which a lane's choices repeat: few tracks are that long


class _Lanes(NamedTuple):
    """Each lane runs its tracks in turn. `marks` holds the last turn, from 1, to reach a pixel."""

    step: Int32[Array, ""]
    turns: Int32[Array, " lanes"]
    places: Int32[Array, " lanes"]
    marks: UInt8[Array, "lanes pixels"]
    visits: Int32[Array, " pixels"]


def repeated_line_tracking(
    key: PRNGKeyArray,
    image: Shaped[ArrayLike, "h w"],
    mask: Shaped[ArrayLike, "h w"],
    *,
    reach: int = 5,
    tracks: int = 3000,
) -> Float[Array, "h w"]:
    """Count how often random tracks along dark valleys pass each pixel, by Miura et al. (2004).

    A track starts anywhere in the mask, and heads left or right, and up or down. It steps to the
    neighbour where the valley across the step is deepest: the sum of the profile's ends less twice
    its middle. Half of the steps must keep the first heading, and a quarter the second. It
    ends where no neighbour that it has not visited lies in a valley. Edges are repeated.

    Args:
        key: For the starts and the choices.
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        mask: Where to look: the finger, which lies level.
        reach: From a profile's middle to each end, in pixels: half of the paper's W. Its r is 1.
        tracks: How many tracks to start.

    Example:
        >>> image = jnp.ones((15, 9)).at[7].set(0.5)
        >>> visits = jax.jit(repeated_line_tracking)(jax.random.key(0), image, image > 0)
        >>> int(visits[:, 4].argmax())
        7
    """
    pixels = as_image(image)
    inside = as_mask(mask, pixels)
    check_count(1, reach=reach, tracks=tracks)
    count = max(min(tracks, _LANES), -(-tracks // _MOST_TURNS))
    lanes = np.arange(count)
    quotas = (tracks - 1 - lanes) // count + 1
    # One draw serves all, since each takes long to compile.
    draws = materialize(jax.random.uniform(key, (2 * quotas[0] + _DRAWS, count), jnp.float32))
    for_starts, for_headings, for_choices = jnp.split(draws, [quotas[0], 2 * quotas[0]])
    starts = _anywhere(for_starts, inside)
    headings = (len(_HEADINGS) * for_headings).astype(jnp.int32)
    choices = jnp.digitize(for_choices, np.cumsum(_CHANCES), method="compare_all")
    depths = _valley_depths(pixels, inside, reach)
    starts, headings, choices, depths = materialize((starts, headings, choices, depths))
    allowed = jnp.asarray(_allowed_steps())
    offsets = jnp.asarray(_STEPS @ (pixels.shape[1], 1))

    def advance(state: _Lanes) -> _Lanes:
        running = state.turns < quotas
        mark = (state.turns + 1).astype(jnp.uint8)
        marks = state.marks.at[lanes, state.places].set(mark, unique_indices=True)
        visits = state.visits.at[state.places].add(running.astype(jnp.int32))
        neighbours = state.places[:, None] + offsets[None]
        is_new = jnp.take_along_axis(marks, neighbours, axis=1, mode="clip") != mark[:, None]
        is_allowed = allowed[headings[state.turns, lanes], choices[state.step % _DRAWS]]
        depth = jnp.where(is_new & is_allowed, depths[state.places], 0)
        ends = depth.max(axis=1) <= 0
        turns = state.turns + (ends & running)
        moved = state.places + offsets[depth.argmax(axis=1)]
        places = jnp.where(ends, starts[turns, lanes], moved)
        return _Lanes(state.step + 1, turns, places, marks, visits)

    first = _Lanes(
        step=jnp.int32(0),
        turns=jnp.zeros(count, jnp.int32),
        places=starts[0],
        marks=jnp.zeros((count, pixels.size), jnp.uint8),
        visits=jnp.zeros(pixels.size, jnp.int32),
    )
    last = jax.lax.while_loop(lambda state: jnp.any(state.turns < quotas), advance, first)
    return jnp.where(inside, last.visits.reshape(pixels.shape), 0).astype(jnp.float32)


def _anywhere(draws: Array, inside: Bool[Array, "h w"]) -> Array:
    """Flat indices of pixels, spread evenly over those inside as the draws are from 0 to 1."""
    so_far = jnp.cumsum(inside.ravel())
    ranks = (draws * so_far[-1]).astype(jnp.int32)
    return jnp.minimum(jnp.searchsorted(so_far, ranks, side="right"), inside.size - 1)


def _allowed_steps() -> Bool[np.ndarray, "4 3 8"]:
    """For each heading, and each choice in the order of `_CHANCES`."""
    down, right = _STEPS.T
    anywhere = np.ones(len(_STEPS), bool)
    return np.array([[right == x, down == y, anywhere] for y, x in _HEADINGS])


def _valley_depths(
    pixels: Float[Array, "h w"], inside: Bool[Array, "h w"], reach: int
) -> Float[Array, "pixels 8"]:
    """Across each step from each pixel. 0 for a step that leaves the mask."""
    height, width = pixels.shape
    margin = reach + 1
    padded = materialize(jnp.pad(pixels, margin, "edge"))
    allowed = jnp.pad(inside, margin)

    def at(plane: Array, offset: np.ndarray) -> Array:
        y, x = offset + margin
        return plane[y : y + height, x : x + width]

    depths = []
    for step in _STEPS:
        side = np.round(reach * step[::-1] * (1, -1) / np.hypot(*step)).astype(int)
        depth = at(padded, step + side) + at(padded, step - side) - 2 * at(padded, step)
        depths.append(jnp.where(at(allowed, step), depth, 0))
    return jnp.stack(depths, axis=-1).reshape(pixels.size, len(_STEPS))
