"""The small ear CNN of Hu and Mu, on grey windows of 20 x 20, and its rival perceptron."""

from functools import reduce
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.fusion import materialize

WINDOW = 20
# Two Laplacians and two Sobels.
KERNELS = np.array(
    [
        [[0, 1, 0], [1, -4, 1], [0, 1, 0]],
        [[1, 1, 1], [1, -8, 1], [1, 1, 1]],
        [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]],
        [[-1, -2, -1], [0, 0, 0], [1, 2, 1]],
    ]
)


def front_end(images: Float[ArrayLike, "*batch h w"]) -> Float[Array, "*batch 4 y x"]:
    """The four fixed kernels, then 2 x 2 means: from 20 x 20 to 4 x 9 x 9. Sides must be even."""
    images = jnp.asarray(images, jnp.float32)
    rows, columns = (size // 2 - 1 for size in images.shape[-2:])
    # Together they are 4 x 4 kernels at stride 2, which read each of four phases without gaps.
    phases = materialize([[images[..., y::2, x::2] for x in (0, 1)] for y in (0, 1)])
    merged = sum(np.pad(KERNELS, ((0, 0), (y, 1 - y), (x, 1 - x))) for y, x in np.ndindex(2, 2)) / 4
    maps = (
        reduce(
            jnp.add,
            (
                float(tap)
                * phases[y % 2][x % 2][..., y // 2 : y // 2 + rows, x // 2 : x // 2 + columns]
                for (y, x), tap in np.ndenumerate(kernel)
                if tap
            ),
        )
        for kernel in np.asarray(merged)
    )
    return jnp.stack(list(maps), axis=-3)


class WindowClassifier(nn.Module):
    """One sigmoid unit a map, 328 weights in all; then logits for "not ear" and "ear"."""

    @nn.compact
    def __call__(self, windows: Float[ArrayLike, "batch 20 20"]) -> Float[Array, "batch 2"]:
        weights = self.param("weights", nn.initializers.normal(0.1), (4, 9, 9))
        biases = self.param("biases", nn.initializers.zeros, (4,))
        sums = jnp.einsum("bmyx,myx->bm", front_end(windows), weights, precision="highest")
        return nn.Dense(2, name="output")(nn.sigmoid(sums + biases[None]))


def scan_windows(params: dict[str, Any], image: Float[ArrayLike, "h w"]) -> Float[Array, "y x"]:
    """A `WindowClassifier`'s log-odds of an ear, for the window at every second row and column."""
    maps = materialize(front_end(image))
    _, height, width = maps.shape
    # As one long row, whose ends wrap into columns that are dropped, the loop has no scalar tails.
    flat, size = maps.reshape(4, -1), (height - 8) * width - 8
    # Summed row by row, a multiply-add need not wait for the one before.
    rows = (
        reduce(
            jnp.add,
            (
                params["weights"][:, y, x, None] * flat[:, y * width + x :][:, :size]
                for x in range(9)
            ),
        )
        for y in range(9)
    )
    units = materialize(nn.sigmoid(reduce(jnp.add, rows) + params["biases"][:, None]))
    odds, start = (jnp.diff(params["output"][name])[..., 0] for name in ("kernel", "bias"))
    scores = materialize(reduce(jnp.add, odds[:, None] * units) + start)
    return jnp.pad(scores, (0, 8)).reshape(-1, width)[:, :-8]


class Identifier(nn.Module):
    """A sigmoid embedding, then a logit a person. Without the front end it is a perceptron."""

    dimensions: int
    people: int
    convolutional: bool = True

    @nn.compact
    def __call__(self, windows: Float[ArrayLike, "batch 20 20"]) -> Float[Array, "batch people"]:
        x = front_end(windows) if self.convolutional else jnp.asarray(windows)
        embedding = nn.sigmoid(nn.Dense(self.dimensions, name="embedding")(x.reshape(len(x), -1)))
        return nn.Dense(self.people, name="output")(embedding)
