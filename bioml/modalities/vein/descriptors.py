"""Line descriptors that keep only what tells fingers apart, scaled to one level of chance.

Two strangers agree in what all fingers share: the shading of their sides, joints and tip. They also
agree more by chance where their images hold few independent details, as blurred ones do.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from bioml import ops
from bioml.modalities.vein.flaws import Flaws, find_flaws
from bioml.modalities.vein.smoothing import TINY, blur, local_mean

Descriptors = Float[Array, "4 y x"]

CELLS = 36, 64  # of a template, which covers the whole ROI

# Lengths are Gaussians' sigmas. The values were chosen as docs/vein.md says.
_SHADING = 12.0  # pixels
_FILLING = 4.0
_DENOISING = 3.5, 7.0  # across the finger and along it
_ROW_REACH = 16.0  # cells
_COLUMN_REACH = 19.0
_RIM = 3.0
_SYMMETRY_REACH = 4.5
_ENERGY_REACH = 2.25
# The measures of `Flaws` at which denoising, or doubt, starts and is full.
_GRAIN = 0.06, 0.125
_MOTTLE = 0.25, 0.4
_DOUBTFUL_DIRT = 0.14, 0.28
_DOUBTFUL_GRAIN = 0.22, 0.35
_DOUBTFUL_SHARPNESS = 0.215, 0.195  # grain over mottle
_MOST_DOUBT = 0.2
_MOST_DOUBT_OF_BLUR = 0.08
_STRONG_WAVE = 3.0  # times the mean power, where a frequency's power is halved
_MIRRORED = np.array([1, -1, 1, -1], np.float32)[:, None, None]  # A mirror negates the sines.


def distinct_descriptors(
    grey: Float[Array, "h w"], shows_finger: Bool[Array, "h w"], *, across: float, along: float
) -> Descriptors:
    """For `ops.strip_match` with `by_chance`, which then scores strangers alike on any images."""
    flaws = find_flaws(grey, shows_finger)
    maps = ops.line_descriptors(_cleaned(flaws), flaws.clear, across=across, along=along)
    maps = jax.image.resize(maps, (len(maps), *CELLS), "linear", antialias=False)
    exposed, clear = (
        jax.image.resize(mask[None].astype(jnp.float32), (1, *CELLS), "linear")
        for mask in (flaws.exposed, flaws.clear)
    )
    maps = _whitened(maps) * clear
    maps = (maps - local_mean(maps, clear, 0, _ROW_REACH)) * clear
    maps = (maps - local_mean(maps, clear, _COLUMN_REACH, 0)) * clear
    maps = _without_symmetry(maps)
    maps *= jnp.clip(2 * blur(exposed, _RIM, _RIM) - 1, 0, 1) ** 1.5
    return maps * _trust(flaws) * (chance_variance(maps) + TINY) ** -0.25


def _cleaned(flaws: Flaws) -> Float[Array, "h w"]:
    """Without shading or dirt, and the smoother the more noise there is."""
    around = local_mean(flaws.logarithm, flaws.clear, _FILLING, _FILLING)
    known = flaws.exposed & (blur(flaws.clear, _FILLING, _FILLING) > 0.01)
    filled = jnp.where(flaws.clear, flaws.logarithm, around)
    # Filled with the shading, the background and clipped areas make no edge.
    flat = (filled - local_mean(filled, known, _SHADING, _SHADING)) * known
    noisiness = jnp.maximum(_rise(flaws.grain, *_GRAIN), _rise(flaws.mottle, *_MOTTLE))
    return jnp.exp(flat + noisiness * (blur(flat, *_DENOISING) - flat))


def _trust(flaws: Flaws) -> Array:
    """Where much dirt or noise is found, some is missed; and a blur leaves little but anatomy."""
    doubt = jnp.maximum(_rise(flaws.dirt, *_DOUBTFUL_DIRT), _rise(flaws.grain, *_DOUBTFUL_GRAIN))
    blurred = _rise(flaws.grain / flaws.mottle, *_DOUBTFUL_SHARPNESS)
    return 1 - jnp.maximum(_MOST_DOUBT * doubt, _MOST_DOUBT_OF_BLUR * blurred)


def _rise(value: Array, start: float, end: float) -> Array:
    return jnp.clip((value - start) / (end - start), 0, 1)


def chance_variance(maps: Descriptors) -> Array:
    """The variance of two unrelated maps' summed product, per cell, if both are like this one.

    By Bartlett's formula it is the mean square of the power spectrum. It is larger by as much as
    the energy is uneven, since strangers have theirs in the same places. For two different kinds of
    map, the geometric mean of the two variances is a bound.
    """
    compared = maps[:, ::2, ::2]  # as in `ops.strip_match`
    power = _power(jnp.fft.fft2(compared, norm="ortho"))
    energy = blur(jnp.sum(maps**2, axis=0), _ENERGY_REACH, _ENERGY_REACH)
    unevenness = jnp.mean(energy**2) / (jnp.mean(energy) ** 2 + TINY)
    return jnp.mean(power**2) * unevenness


def _whitened(maps: Descriptors) -> Descriptors:
    """Damp the strongest frequencies, so that no one band or streak outweighs the rest."""
    spectra = jnp.fft.fft2(maps)
    power = blur(_power(spectra), 1, 1, "wrap")
    gains = (1 + power / (_STRONG_WAVE * power.mean() + TINY)) ** -0.5
    return jnp.fft.ifft2(spectra * gains[None]).real


def _without_symmetry(maps: Descriptors) -> Descriptors:
    """Damp what is mirrored about the finger's axis, as its anatomy is and its veins are not.

    Veins put as much energy in the even part as in the odd, so this is a Wiener filter on the even.
    """
    mirrored = maps[:, ::-1] * _MIRRORED
    even = (maps + mirrored) / 2
    odd = (maps - mirrored) / 2
    even_energy, odd_energy = (
        blur(jnp.sum(part**2, axis=0), _SYMMETRY_REACH, _SYMMETRY_REACH) for part in (even, odd)
    )
    return odd + even * jnp.minimum(odd_energy / (even_energy + TINY), 1)[None]


def _power(spectra: Array) -> Array:
    return jnp.sum(spectra.real**2 + spectra.imag**2, axis=0)
