"""Geometric warps, for images of shape (rows, columns)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.inputs import Scalar, as_image, as_real, check_finite, is_traced


def rotate(image: Shaped[ArrayLike, "h w"], *, degrees: Scalar) -> Float[Array, "h w"]:
    """Turn an image about its centre, to align or to augment it.

    Interpolation is bilinear, and mirrored edges fill the corners.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        degrees: Anticlockwise angle, in degrees. May be traced.

    Example:
        >>> import jax
        >>> turn = jax.jit(jax.vmap(lambda degrees: rotate(jnp.eye(8), degrees=degrees)))
        >>> turn(jnp.array([-5.0, 0.0, 5.0])).shape
        (3, 8, 8)
    """
    pixels = as_image(image)
    check_finite(degrees=degrees)
    if is_traced(degrees):
        radians = jnp.radians(as_real(degrees, "degrees"))
        cos, sin = jnp.cos(radians), jnp.sin(radians)
    else:  # In double precision, so that every device makes the same stored templates.
        radians = np.radians(np.asarray(degrees, float))
        cos, sin = np.cos(radians), np.sin(radians)
    middle_y, middle_x = (np.array(pixels.shape) - 1) / 2
    y, x = jnp.indices(pixels.shape, jnp.float32)
    y, x = y - middle_y, x - middle_x
    sources = [middle_y + cos * y + sin * x, middle_x + cos * x - sin * y]
    return jnp.asarray(map_coordinates(pixels, sources, order=1, mode="reflect"))


def sample(
    image: Shaped[ArrayLike, "h w"],
    rows: Shaped[ArrayLike, "..."],
    columns: Shaped[ArrayLike, "..."],
) -> Float[Array, "..."]:
    """Read an image between its pixels, for any warp or for a profile along a line.

    Interpolation is bilinear. Past an edge, the value is the edge's.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        rows: Where to read, in pixels from the first row's centre.
        columns: The same from the first column's centre. It broadcasts against `rows`.

    Example:
        >>> import jax
        >>> float(jax.jit(sample)(jnp.array([[0.0, 4.0]]), 0.0, 0.25))
        1.0
    """
    pixels = as_image(image)
    places = jnp.broadcast_arrays(as_real(rows, "rows"), as_real(columns, "columns"))
    return jnp.asarray(map_coordinates(pixels, places, order=1, mode="nearest"))
