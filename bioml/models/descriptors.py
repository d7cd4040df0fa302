"""A small CNN that learns local descriptors of skin or veins."""

import flax.linen as nn
import jax
from jax import Array
from jaxtyping import Float

from bioml import ops
from bioml.models.layers import ConvNorm

_SHADING_SIGMA = 3.0  # pixels, as is the next
_CONTRAST_SIGMA = 6.0
_CONTRAST_FLOOR = 0.1  # of the mean, so that the noise of a flat area is not blown up


class DescriptorNet(nn.Module):
    """A descriptor for every 4 x 4 pixels, each from about 30 x 30.

    It has no layer that sees the whole image, so it cannot learn a hundred training subjects by
    heart, and what it learns holds for new ones.

    Args:
        width: Channels of the first layer. The later ones have twice as many.
        channels: Values in each descriptor.

    Example:
        >>> network, rois = DescriptorNet(), jnp.zeros((2, 128, 128, 1))
        >>> network.init_with_output(jax.random.key(0), rois)[0].shape
        (2, 32, 32, 4)
    """

    width: int = 16
    channels: int = 4

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch h w c"], *, training: bool = False
    ) -> Float[Array, "batch y x channels"]:
        x = jax.vmap(jax.vmap(_even_contrast, 2, 2))(images)
        x = _in_blocks(x)
        for multiple, stride in ((1, 1), (2, 2), (2, 1), (2, 1)):
            x = nn.relu(ConvNorm(multiple * self.width, stride)(x, training=training))
        x = nn.Dense(self.channels, use_bias=False)(x)
        return x - x.mean(axis=(1, 2), keepdims=True)


def _even_contrast(plane: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """Without shading, and of the same contrast everywhere."""
    detail = plane - ops.gaussian_blur(plane, sigma=_SHADING_SIGMA)
    energy = ops.gaussian_blur(detail**2, sigma=_CONTRAST_SIGMA)
    return detail * jax.lax.rsqrt(energy + _CONTRAST_FLOOR * energy.mean() + 1e-10)


def _in_blocks(images: Float[Array, "batch h w c"]) -> Float[Array, "batch y x 4*c"]:
    """Every 2 x 2 pixels as the channels of one: half the size, with the fine creases kept."""
    batch, rows, columns, _ = images.shape
    rows, columns = rows // 2, columns // 2
    blocks = images[:, : 2 * rows, : 2 * columns].reshape(batch, rows, 2, columns, 2, -1)
    return blocks.swapaxes(2, 3).reshape(batch, rows, columns, -1)
