"""A user's Flax module, made to look like one of ours."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from bioml.runtime.errors import InputError


@dataclass(frozen=True)
class Adapter:
    """`before` shapes the module's input and `after` its output.

    The module may have batch statistics, dropout, and an argument `training` or `train`.
    """

    module: Any
    before: Callable[[Array], Array]
    after: Callable[[Array], Any]

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"plugin cannot be {self.module!r}: give a flax.linen.Module")

    def init(self, key: Array, inputs: Array) -> dict[str, Any]:
        return dict(self.module.init(key, self.before(inputs), **self._switch(False)))

    def apply(
        self, variables: Any, inputs: Array, *, training: bool = False, mutable: Any = False
    ) -> Any:
        inputs = self.before(inputs)
        # A batch is a function of the seed and the step, and so is a key made from it.
        checksum = jax.lax.bitcast_convert_type(inputs, jnp.uint32).sum()
        rngs = {"dropout": jax.random.key(checksum)}
        output = self.module.apply(
            variables, inputs, rngs=rngs, mutable=mutable, **self._switch(training)
        )
        return (self.after(output[0]), output[1]) if mutable else self.after(output)

    def _switch(self, training: bool) -> dict[str, bool]:
        names = inspect.signature(self.module.__call__).parameters
        return {name: training for name in ("training", "train") if name in names}
