"""Line descriptors that keep only what tells fingers apart, scaled to one level of chance.

Two strangers agree in what all fingers share: the shading of their sides, joints and tip. They also
agree more by chance where their images hold few independent details, as blurred ones do.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy import ndimage

from bioml import ops

Descriptors = Float[Array, "4 y x"]

# Lengths are Gaussians' sigmas. The values were chosen as docs/vein.md says.
_SHADING = 12.0  # pixels
_BLACK_OFFSET = 0.02  # share of the mean added before the log, so that noise in black stays small
_FAINTEST = 1e-4  # Far below one grey level in 255: only clipped or painted areas are this flat.
_ROW_REACH = 20.0  # cells, of two pixels each
_COLUMN_REACH = 25.0
_RIM = 4.0
_SYMMETRY_REACH = 6.0
_ENERGY_REACH = 3.0
_STRONG_WAVE = 3.0  # times the mean power, where a frequency's power is halved
_MIRRORED = np.array([1, -1, 1, -1], np.float32)[:, None, None]  # A mirror negates the sines.
_TINY = 1e-9


def distinct_descriptors(
    grey: Float[Array, "h w"], shows_finger: Bool[Array, "h w"], *, across: float, along: float
) -> Descriptors:
    """For `ops.strip_match` with `by_chance`, which then scores strangers alike on any images."""
    logarithm = jnp.log(jnp.maximum(grey + _BLACK_OFFSET * grey.mean(), _TINY))
    detail = _blur(abs(logarithm - _mean_of(logarithm, jnp.ones_like(grey), 1, 1)), 1.5, 1.5)
    valid = (shows_finger & (detail > _FAINTEST)).astype(jnp.float32)
    # Filled with the shading, the background and clipped areas make no edge.
    flattened = (logarithm - _mean_of(logarithm, valid, _SHADING, _SHADING)) * valid
    maps = ops.line_descriptors(jnp.exp(flattened), valid, across=across, along=along)

    valid = valid[None, ::2, ::2]
    maps = _whitened(maps) * valid
    maps = (maps - _mean_of(maps, valid, 0, _ROW_REACH)) * valid
    maps = (maps - _mean_of(maps, valid, _COLUMN_REACH, 0)) * valid
    maps = _without_symmetry(maps)
    maps *= jnp.clip(2 * _blur(valid, _RIM, _RIM) - 1, 0, 1) ** 1.5
    return maps * (chance_variance(maps) + _TINY) ** -0.25


def chance_variance(maps: Descriptors) -> Array:
    """The variance of two unrelated maps' summed product, per cell, if both are like this one.

    By Bartlett's formula it is the mean square of the power spectrum. It is larger by as much as
    the energy is uneven, since strangers have theirs in the same places. For two different kinds of
    map, the geometric mean of the two variances is a bound.
    """
    compared = maps[:, ::2, ::2]  # as in `ops.strip_match`
    power = _power(jnp.fft.fft2(compared, norm="ortho"))
    energy = _blur(jnp.sum(maps**2, axis=0), _ENERGY_REACH, _ENERGY_REACH)
    unevenness = jnp.mean(energy**2) / (jnp.mean(energy) ** 2 + _TINY)
    return jnp.mean(power**2) * unevenness


def _whitened(maps: Descriptors) -> Descriptors:
    """Damp the strongest frequencies, so that no one band or streak outweighs the rest."""
    spectra = jnp.fft.fft2(maps)
    power = _blur(_power(spectra), 1, 1, "wrap")
    gains = (1 + power / (_STRONG_WAVE * power.mean() + _TINY)) ** -0.5
    return jnp.fft.ifft2(spectra * gains[None]).real


def _without_symmetry(maps: Descriptors) -> Descriptors:
    """Damp what is mirrored about the finger's axis, as its anatomy is and its veins are not.

    Veins put as much energy in the even part as in the odd, so this is a Wiener filter on the even.
    """
    mirrored = maps[:, ::-1] * _MIRRORED
    even = (maps + mirrored) / 2
    odd = (maps - mirrored) / 2
    even_energy, odd_energy = (
        _blur(jnp.sum(part**2, axis=0), _SYMMETRY_REACH, _SYMMETRY_REACH) for part in (even, odd)
    )
    return odd + even * jnp.minimum(odd_energy / (even_energy + _TINY), 1)[None]


def _power(spectra: Array) -> Array:
    return jnp.sum(spectra.real**2 + spectra.imag**2, axis=0)


def _mean_of(values: Array, weights: Array, down: float, across: float) -> Array:
    return _blur(values * weights, down, across) / (_blur(weights, down, across) + _TINY)


def _blur(planes: Array, down: float, across: float, mode: str = "constant") -> Array:
    """As a product of matrices, which is the quickest way for Gaussians this wide."""
    rows, columns = (
        ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (sigma, 0), mode=mode)
        for size, sigma in zip(planes.shape[-2:], (down, across), strict=True)
    )
    return jnp.einsum("ay,...yx,bx->...ab", rows, planes, columns, precision="highest")
