"""Geometric warps, for images of shape (rows, columns)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jaxtyping import ArrayLike, Float, Shaped


def rotate(image: Float[ArrayLike, "h w"], *, degrees: float) -> Float[Array, "h w"]:
    """Turn anticlockwise about the centre, bilinearly. Mirrored edges fill the corners."""
    pixels = jnp.asarray(image, jnp.float32)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    middle_y, middle_x = (np.array(pixels.shape) - 1) / 2
    y, x = jnp.indices(pixels.shape, jnp.float32)
    y, x = y - middle_y, x - middle_x
    sources = [middle_y + cos * y + sin * x, middle_x + cos * x - sin * y]
    return jnp.asarray(map_coordinates(pixels, sources, order=1, mode="reflect"))


def sample(
    image: Float[ArrayLike, "h w"],
    rows: Shaped[ArrayLike, "..."],
    columns: Shaped[ArrayLike, "..."],
) -> Float[Array, "..."]:
    """Bilinear values at places that broadcast together. Past an edge, the edge's value."""
    places = jnp.broadcast_arrays(rows, columns)
    return jnp.asarray(map_coordinates(jnp.asarray(image), places, order=1, mode="nearest"))
