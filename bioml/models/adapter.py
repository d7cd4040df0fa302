"""Users' Linen and NNX modules behind one pure interface.

Variables are nested dicts of arrays: `params` learn, and other collections, such as batch
statistics, are updated by training's forward pass.
"""

import inspect
import sys
from abc import ABC, abstractmethod
from typing import Any

import jax
from jax import Array

from bioml.runtime.errors import InputError

Variables = dict[str, Any]

# The arguments by which modules learn whether they train, and what each is in training.
_SWITCHES = {"training": True, "train": True, "is_training": True, "deterministic": False}


class Adapter(ABC):
    """A module's `init` and `apply`. It hashes by identity, so it can be static under `jit`."""

    @abstractmethod
    def init(self, key: Array, inputs: Array) -> Variables: ...

    @abstractmethod
    def apply(
        self, variables: Variables, inputs: Array, key: Array | None = None
    ) -> tuple[Any, Variables]:
        """The output, and the collections that changed. With a `key` it runs as in training."""


def adapt(part: Any) -> Adapter | None:
    """For a module or its class; None for anything else."""
    kind = part if isinstance(part, type) else type(part)
    # Flax is slow to import, and whoever wrote a module has imported it.
    linen, nnx = sys.modules.get("flax.linen"), sys.modules.get("flax.nnx")
    if linen and issubclass(kind, linen.Module):
        return _Linen(_instance(part))
    if nnx and issubclass(kind, nnx.Module):
        return _Nnx(part)
    return None


class _Linen(Adapter):
    def __init__(self, module: Any) -> None:
        self._module = module

    def init(self, key: Array, inputs: Array) -> Variables:
        switches = _switches(self._module, training=False)
        return dict(self._module.init({"params": key, "dropout": key}, inputs, **switches))

    def apply(
        self, variables: Variables, inputs: Array, key: Array | None = None
    ) -> tuple[Any, Variables]:
        training = key is not None
        # Flax falls back on the "params" stream for any that a module names.
        rngs = {"params": jax.random.key(0) if key is None else key}
        output, changed = self._module.apply(
            variables,
            inputs,
            rngs=rngs,
            mutable=[name for name in variables if name != "params"],
            **_switches(self._module, training=training),
        )
        return output, dict(changed)


class _Nnx(Adapter):
    """An instance trains from the weights that it has, and a class from fresh ones."""

    def __init__(self, part: Any) -> None:
        from flax import nnx

        self._part = part
        module = self._build(jax.random.key(0))
        self._graph, self._streams, *self._layout = nnx.split(module, nnx.RngState, nnx.Param, ...)

    def init(self, key: Array, inputs: Array) -> Variables:
        return self._variables(self._build(key))

    def apply(
        self, variables: Variables, inputs: Array, key: Array | None = None
    ) -> tuple[Any, Variables]:
        from flax import nnx

        params, statistics = self._layout
        module = nnx.merge(
            self._graph,
            self._streams if key is None else _reseeded(self._streams, key),
            _filled(params, variables.get("params", {})),
            _filled(statistics, variables.get("statistics", {})),
            copy=True,
        )
        if key is None:
            module.eval()
        else:
            module.train()
        output = module(inputs, **_switches(module, training=key is not None))
        return output, {"statistics": self._variables(module)["statistics"]}

    def _build(self, key: Array) -> Any:
        from flax import nnx

        part = self._part
        if inspect.isclass(part) and "rngs" in inspect.signature(part.__init__).parameters:
            return _instance(part, rngs=nnx.Rngs(key))
        return _instance(self._part)

    def _variables(self, module: Any) -> Variables:
        from flax import nnx

        _, params, statistics = nnx.state(module, nnx.RngState, nnx.Param, ...)
        return {"params": _by_name(params), "statistics": _by_name(statistics)}


def _instance(part: Any, **arguments: Any) -> Any:
    if not isinstance(part, type):
        return part
    try:
        return part(**arguments)
    except TypeError as error:
        raise InputError(
            f"cannot build the plugin {part.__name__} ({error}): give its arguments defaults, "
            "or give an instance such as Net(64)"
        ) from None


def _switches(module: Any, *, training: bool) -> dict[str, bool]:
    names = inspect.signature(module.__call__).parameters
    return {name: value == training for name, value in _SWITCHES.items() if name in names}


def _by_name(state: Any) -> dict[str, Array]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _filled(layout: Any, arrays: dict[str, Array]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(layout), [arrays[n] for n in _by_name(layout)])


def _reseeded(streams: Any, key: Array) -> Any:
    """Each of a module's random streams, started afresh from this step's key."""
    leaves, structure = jax.tree.flatten(streams)
    for n, leaf in enumerate(leaves):
        if jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaves[n] = jax.random.split(jax.random.fold_in(key, n), leaf.shape)
    return jax.tree.unflatten(structure, leaves)
