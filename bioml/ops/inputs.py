"""What every operator does with its arguments first: convert them, or refuse with the cure.

Shapes and static options are always checked. A traced value cannot be, and is taken on trust.
"""

import math
from collections.abc import Sized
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Real

from bioml.runtime.errors import InputError

Scalar = float | Real[ArrayLike, ""]  # an option that may be traced


def require(condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise InputError(message)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_real(values: Any, name: str, dtype: Any = jnp.float32) -> Array:
    """Real numbers of any type as `dtype`, never rescaled. `None` keeps their own type."""
    require(not np.iscomplexobj(values), f"{name} is complex: pass its real part or magnitude")
    if isinstance(values, np.ndarray) and not values.dtype.isnative:  # as from a big-endian file
        values = values.astype(values.dtype.newbyteorder("="))
    return jnp.asarray(values, dtype)


def float_type(values: Any) -> Any:
    """For a network's layer, which keeps half precision: the values' float type, else float32."""
    dtype = as_real(values, "an array", None).dtype
    return dtype if jnp.issubdtype(dtype, jnp.floating) else jnp.float32


def as_array(values: Any, name: str, axes: str, dtype: Any = jnp.float32) -> Array:
    """As `as_real`, for an array that must have the `axes` named, such as "rows, columns"."""
    array = as_real(values, name, dtype)
    rank = len(axes.split(","))
    problem = f"{name} must have the shape ({axes}), not {array.shape}"
    require(array.ndim <= rank, f"{problem}: use jax.vmap for a batch, or for colour channels")
    require(array.ndim == rank, f"{problem}: add the missing axis")
    return array


def as_image(image: Any, name: str = "image", *, smallest: int = 1) -> Array:
    pixels = as_array(image, name, "rows, columns")
    check_sides(pixels, name, smallest)
    return pixels


def as_points(points: Any, name: str = "points", *, fewest: int = 1) -> Array:
    rows = as_array(points, name, "count, features")
    require(
        len(rows) >= fewest and rows.shape[1] > 0,
        f"{name} needs {fewest} or more rows and a column, but has the shape {rows.shape}",
    )
    return rows


def as_mask(mask: Any, image: Array) -> Array:
    """True where the mask is positive, so that 0/1 and 0/255 masks mean the same."""
    values = as_array(mask, "mask", "rows, columns", None)
    check_shape(values, "mask", image.shape)
    return is_set(values)


def is_set(values: Array) -> Array:
    return values if values.dtype == bool else values > 0


def check_sides(array: Array, name: str, smallest: int) -> None:
    require(
        all(side >= smallest for side in array.shape),
        f"{name} must be at least {smallest} long on each axis, but has the shape {array.shape}",
    )


def check_shape(array: Array, name: str, shape: tuple[int, ...]) -> None:
    require(
        array.shape == shape,
        f"{name} must have the shape {shape} to suit the other arguments, not {array.shape}",
    )


def check_finite(**options: Any) -> None:
    for name, value in options.items():
        require(np.ndim(value) == 0, f"{name} must be one number: use jax.vmap for several")
        if not is_traced(value):
            require(math.isfinite(value), f"{name} must be finite, not {value}")


def check_positive(**options: Any) -> None:
    check_finite(**options)
    for name, value in options.items():
        if not is_traced(value):
            require(float(value) > 0, f"{name} must be greater than 0, not {value}")


def check_not_negative(**options: Any) -> None:
    check_finite(**options)
    for name, value in options.items():
        if not is_traced(value):
            require(float(value) >= 0, f"{name} must be 0 or more, not {value}")


def check_static(**options: Any) -> None:
    for name, value in options.items():
        require(
            not is_traced(value),
            f"{name} sets the size of an array, so it cannot be traced: "
            "bind it with functools.partial, or list it in static_argnames",
        )


def check_at_least(least: float, /, **options: Any) -> None:
    """Each option is a static number of at least `least`."""
    check_static(**options)
    check_finite(**options)
    for name, value in options.items():
        require(float(value) >= least, f"{name} must be at least {least}, not {value}")


def check_count(least: int, /, **options: Any) -> None:
    """Each option is a static whole number of at least `least`."""
    check_static(**options)
    for name, value in options.items():
        require(
            isinstance(value, Integral) and int(value) >= least,
            f"{name} must be a whole number of at least {least}, not {value!r}",
        )


def check_pair(least: int, name: str, pair: Any) -> None:
    """A count for the rows and one for the columns."""
    is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
    require(is_pair, f"{name} must be a pair (rows, columns), not {pair!r}")
    for count in pair:
        check_count(least, **{name: count})


def check_scales(sigmas: Any) -> None:
    check_static(sigmas=sigmas)
    require(
        isinstance(sigmas, Sized) and len(sigmas) > 0,
        f"sigmas must list one scale or more, such as (2.0,), not {sigmas!r}",
    )
    for sigma in sigmas:
        check_static(sigmas=sigma)
        check_positive(sigmas=sigma)
