"""A three-level 3D U-Net, with depthwise-separable or with dense convolutions."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.models.layers import BatchNorm
from bioml.ops import depthwise_conv3d

_UNIT_LEVELS = (0, 0, 1, 1, 2, 2, 1, 1, 0, 0)  # Each level has half the side of the one before.
_FLOAT32_BYTES = 4


class Unit(nn.Module):
    """A 3^3 depthwise and a 1^3 convolution, or one dense 3^3; each with batch norm and ReLU."""

    features: int
    separable: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> Array:
        def activate(x: Array, name: str) -> Array:
            return nn.relu(BatchNorm(name=name)(x, training=training))

        he = nn.initializers.he_normal()
        if self.separable:
            kernel = self.param(
                "depthwise", nn.initializers.normal(27**-0.5), (3, 3, 3, x.shape[-1])
            )
            x = activate(jax.vmap(depthwise_conv3d, (0, None))(x, kernel), "depthwise_norm")
            mix = nn.Dense(
                self.features,
                use_bias=False,
                kernel_init=he,
                dtype=self.dtype,
                dot_general=_mix,
                name="mix",
            )
            return activate(mix(x), "norm")
        conv = nn.Conv(
            self.features,
            (3, 3, 3),
            use_bias=False,
            kernel_init=he,
            dtype=self.dtype,
            conv_general_dilated=_dense_convolution,
            name="mix",
        )
        return activate(conv(x), "norm")


class UNet3D(nn.Module):
    """Segment volumes, such as the sweat glands in OCT: it gives one logit for each voxel.

    It takes volumes of shape (batch, y, z, x), whose sides are multiples of 4 voxels. With `width`
    32 the channels are 1-32-32 | 32-64-64 | 64-128-128 | 192-64-64 | 96-32-32 | 32-1.

    Args:
        width: Channels at full resolution. They double at each of the two levels below.
        separable: Whether the convolutions are depthwise-separable, or else dense.
        dtype: The type of the activations. Parameters and logits are always float32.

    Example:
        >>> network = UNet3D(width=4)
        >>> volumes = jnp.zeros((1, 8, 8, 8))
        >>> logits, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), volumes)
        >>> logits.shape
        (1, 8, 8, 8)
    """

    width: int = 32
    separable: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, volumes: Float[ArrayLike, "batch y z x"], *, training: bool = False
    ) -> Float[Array, "batch y z x"]:
        def two_units(x: Array, level: int, first: int) -> Array:
            for n in (first, first + 1):
                unit = Unit(self.width * 2**level, self.separable, self.dtype, name=f"unit{n}")
                x = unit(x, training=training)
            return x

        full = two_units(jnp.asarray(volumes, self.dtype)[..., None], 0, 0)
        half = two_units(_pool(full), 1, 2)
        x = two_units(_pool(half), 2, 4)
        x = two_units(jnp.concatenate([_upsample(x), half], axis=-1), 1, 6)
        x = two_units(jnp.concatenate([_upsample(x), full], axis=-1), 0, 8)
        # Glands are rare, and a bias that says so saves the first hundred steps.
        head = nn.Dense(1, bias_init=nn.initializers.constant(-3.0), dtype=self.dtype, name="head")
        return head(x)[..., 0].astype(jnp.float32)


def dice_loss(logits: Float[Array, "*shape"], mask: Float[Array, "*shape"]) -> Float[Array, ""]:
    """A segmentation loss that suits rare foregrounds: 0 for a perfect overlap, near 1 for none.

    It is 1 - (2 sum(p m) + 1) / (sum(p) + sum(m) + 1) over the whole batch, with p the sigmoid of
    the logits. The added ones keep it defined on an empty mask.

    Args:
        logits: Log-odds of the foreground, in any shape.
        mask: 1.0 on the foreground and 0.0 elsewhere, in the same shape.

    Example:
        >>> loss = dice_loss(jnp.zeros(3), jnp.array([1.0, 1.0, 0.0]))
        >>> round(float(loss), 2)
        0.33
    """
    probabilities = nn.sigmoid(logits)
    overlap = jnp.sum(probabilities * mask)
    return 1 - (2 * overlap + 1) / (probabilities.sum() + mask.sum() + 1)


def convolution_cost(params: dict[str, Any], voxels: int) -> tuple[int, int, int]:
    """The convolutions' weights; and on a block, their multiply-adds and their memory traffic.

    Traffic is in bytes of float32: the input, the weights and the output of each convolution.
    """
    kernels = [(params["head"]["kernel"], voxels, False)]
    for n, level in enumerate(_UNIT_LEVELS):
        unit = params[f"unit{n}"]
        kernels.append((unit["mix"]["kernel"], voxels // 8**level, False))
        if "depthwise" in unit:
            kernels.append((unit["depthwise"], voxels // 8**level, True))
    weights = multiply_adds = activations = 0
    for kernel, level_voxels, is_depthwise in kernels:
        outputs = kernel.shape[-1]
        inputs = outputs if is_depthwise else kernel.shape[-2]
        weights += kernel.size
        multiply_adds += kernel.size * level_voxels
        activations += level_voxels * (inputs + outputs)
    return weights, multiply_adds, _FLOAT32_BYTES * (weights + activations)


def space(params: dict[str, Any], voxels: int) -> int:
    """The OCT paper's space complexity on a block: the weights and each layer's input, in bytes.

    A depthwise and a pointwise convolution count as one layer, as they do there.
    """
    inputs = voxels * params["head"]["kernel"].shape[-2]
    for n, level in enumerate(_UNIT_LEVELS):
        inputs += voxels // 8**level * params[f"unit{n}"]["mix"]["kernel"].shape[-2]
    weights, _, _ = convolution_cost(params, voxels)
    return _FLOAT32_BYTES * (weights + inputs)


def _dense_convolution(x: Array, kernel: Array, *layout: Any, **options: Any) -> Array:
    """The CPU is over three times as fast in 2D, with three planes side by side in the channels."""

    def by_planes(x: Array, kernel: Array) -> Array:
        padded = jnp.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0), (0, 0)))
        planes = jnp.concatenate([padded[:, n : n + x.shape[1]] for n in range(3)], axis=-1)
        convolved = jax.lax.conv_general_dilated(
            jax.lax.collapse(planes, 0, 2),
            jnp.concatenate(list(kernel), axis=-2),
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        return convolved.reshape(*x.shape[:-1], -1)

    def at_once(x: Array, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(x, kernel, *layout, **options)

    return jax.lax.platform_dependent(x, kernel, cpu=by_planes, default=at_once)


def _mix(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return _product(x, kernel)


@jax.custom_vjp
def _product(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _product_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """For the kernel's gradient the CPU transposes a whole volume, unless it is given planes."""
    x, kernel = saved

    def outer(x: Array, gradient: Array) -> Array:
        return jnp.einsum("...i,...o->io", x, gradient, preferred_element_type=jnp.float32)

    def by_planes(x: Array, gradient: Array) -> Array:
        planes = x.swapaxes(0, 1), gradient.swapaxes(0, 1)
        return jax.lax.map(lambda plane: outer(*plane), planes).sum(axis=0)

    for_kernel = jax.lax.platform_dependent(x, gradient, cpu=by_planes, default=outer)
    return gradient @ kernel.T, for_kernel.astype(kernel.dtype)


_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _product_backward)


def _pool(x: Array) -> Array:
    for axis in (1, 2, 3):
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        first, second = (jax.lax.index_in_dim(pairs, n, axis + 1, keepdims=False) for n in (0, 1))
        x = jnp.where(first > second, first, second)
    return x


def _upsample(x: Array) -> Array:
    batch, y, z, width, channels = x.shape
    spread = jnp.broadcast_to(
        x[:, :, None, :, None, :, None], (batch, y, 2, z, 2, width, 2, channels)
    )
    return spread.reshape(batch, 2 * y, 2 * z, 2 * width, channels)
