"""The small ear CNN of Hu and Mu, on grey windows of 20 x 20, and its rival perceptron."""

from functools import reduce
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.fusion import materialize

WINDOW = 20  # pixels a side
_MAP = 9  # the side of a window's maps after the front end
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
    shifted = [np.pad(KERNELS, ((0, 0), (y, 1 - y), (x, 1 - x))) for y, x in np.ndindex(2, 2)]
    merged = np.mean(shifted, axis=0)

    def under_tap(y: int, x: int) -> Array:
        top, left = y // 2, x // 2
        return phases[y % 2][x % 2][..., top : top + rows, left : left + columns]

    maps = []
    for kernel in merged:
        terms = (float(tap) * under_tap(y, x) for (y, x), tap in np.ndenumerate(kernel) if tap)
        maps.append(reduce(jnp.add, terms))
    return jnp.stack(maps, axis=-3)


class WindowClassifier(nn.Module):
    """Tell windows that show an ear from those that do not.

    Each of the front end's four maps feeds one sigmoid unit, with 328 weights in all. A dense layer
    then gives logits for "not ear" and "ear". The module has no settings.

    Args:
        windows: What it is applied to: grey windows of 20 x 20 pixels, from 0 to 1.

    Example:
        >>> import jax
        >>> network = WindowClassifier()
        >>> windows = jnp.zeros((3, 20, 20))
        >>> logits, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), windows)
        >>> logits.shape
        (3, 2)
    """

    @nn.compact
    def __call__(self, windows: Float[ArrayLike, "batch 20 20"]) -> Float[Array, "batch 2"]:
        weights = self.param("weights", nn.initializers.normal(0.1), (4, _MAP, _MAP))
        biases = self.param("biases", nn.initializers.zeros, (4,))
        sums = jnp.einsum("bmyx,myx->bm", front_end(windows), weights, precision="highest")
        return nn.Dense(2, name="output")(nn.sigmoid(sums + biases[None]))


def scan_windows(params: dict[str, Any], image: Float[ArrayLike, "h w"]) -> Float[Array, "y x"]:
    """A `WindowClassifier`'s log-odds of an ear, for the window at every second row and column."""
    maps = materialize(front_end(image))
    _, height, width = maps.shape
    # As one long row, whose ends wrap into columns that are dropped, the loop has no scalar tails.
    flat = maps.reshape(4, -1)
    overhang = _MAP - 1
    size = (height - overhang) * width - overhang

    def term(y: int, x: int) -> Array:
        return params["weights"][:, y, x, None] * flat[:, y * width + x :][:, :size]

    # Summed row by row, a multiply-add need not wait for the one before.
    rows = (reduce(jnp.add, (term(y, x) for x in range(_MAP))) for y in range(_MAP))
    units = materialize(nn.sigmoid(reduce(jnp.add, rows) + params["biases"][:, None]))
    # The log-odds are the second logit less the first.
    weights = jnp.diff(params["output"]["kernel"])[..., 0]
    bias = jnp.diff(params["output"]["bias"])[..., 0]
    scores = materialize(reduce(jnp.add, weights[:, None] * units) + bias)
    return jnp.pad(scores, (0, overhang)).reshape(-1, width)[:, :-overhang]


class Identifier(nn.Module):
    """Identify a person from an ear: a sigmoid embedding, then one logit per person.

    It takes grey windows of shape (batch, 20, 20), from 0 to 1.

    Args:
        dimensions: Number of values in the embedding.
        people: Number of people to tell apart.
        convolutional: Whether the fixed front end comes first. Without it this is a perceptron.

    Example:
        >>> import jax
        >>> network = Identifier(dimensions=32, people=10)
        >>> windows = jnp.zeros((3, 20, 20))
        >>> logits, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), windows)
        >>> logits.shape
        (3, 10)
    """

    dimensions: int
    people: int
    convolutional: bool = True

    @nn.compact
    def __call__(self, windows: Float[ArrayLike, "batch 20 20"]) -> Float[Array, "batch people"]:
        x = front_end(windows) if self.convolutional else jnp.asarray(windows)
        embedding = nn.sigmoid(nn.Dense(self.dimensions, name="embedding")(x.reshape(len(x), -1)))
        return nn.Dense(self.people, name="output")(embedding)
