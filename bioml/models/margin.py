"""A loss that teaches an embedding to tell people apart."""

import jax
import optax
from jax import Array
from jaxtyping import Float, Int


def cosine_margin_loss(
    cosines: Float[Array, "batch people"],
    labels: Int[Array, " batch"],
    *,
    margin: float,
    scale: float,
) -> Float[Array, ""]:
    """CosFace: cross-entropy of scale x cosines, with `margin` taken off the true person's."""
    own = jax.nn.one_hot(labels, cosines.shape[1])
    return optax.softmax_cross_entropy(scale * (cosines - margin * own), own).mean()
