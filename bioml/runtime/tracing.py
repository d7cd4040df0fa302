"""Rewrite a JAX function in plain primitives, for converters that know no others."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

# Primitives that only wrap a program, with the name of the parameter that holds it.
_WRAPPERS = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}
_HINTS = "optimization_barrier", "xla_metadata_value"  # to the compiler; they change no value


def plain_function(function: Callable[[Any], Any], example: np.ndarray) -> Callable[[Any], Any]:
    """A function of one array, whose result's leaves it gives as a list.

    Nested calls are inlined, hints to the compiler are dropped, and whatever does not depend on the
    input is computed at once.
    """
    program = jax.make_jaxpr(function)(example)
    return lambda array: _evaluate(program, [array])


def _evaluate(program: Any, inputs: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, inputs: list[Any]) -> list[Any]:
    primitive, parameters = equation.primitive, equation.params
    if primitive.name in _WRAPPERS:
        return _evaluate(parameters[_WRAPPERS[primitive.name]], inputs)
    if primitive.name in _HINTS:
        return inputs
    if primitive.name == "platform_index":
        return [np.int32(len(parameters["platforms"]) - 1)]  # the default branch
    if primitive.name == "cond" and not isinstance(inputs[0], jax.core.Tracer):
        return _evaluate(parameters["branches"][int(inputs[0])], inputs[1:])
    if primitive.name == "stack":  # jax2onnx knows neither this nor the next.
        axis = parameters["axis"]
        return [lax.concatenate([lax.expand_dims(part, [axis]) for part in inputs], axis)]
    if primitive.name == "unstack":
        axis = parameters["axis"]
        places = range(inputs[0].shape[axis])
        return [lax.index_in_dim(inputs[0], n, axis, keepdims=False) for n in places]
    if any(isinstance(value, jax.core.Tracer) for value in inputs):
        results = primitive.bind(*inputs, **parameters)
    else:
        with jax.ensure_compile_time_eval():
            results = primitive.bind(*inputs, **parameters)
    return list(results) if primitive.multiple_results else [results]
