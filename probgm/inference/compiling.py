"""Compilation with the data as arguments, so that fits of one shape share their machine code.

A NumPyro model closes over its data, so `jax.jit` alone would compile every fit anew, and compiling takes
longer than most fits. Tracing parts the data from the operations, which then identify the program.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun, primitives

_KEPT_PROGRAMS = 16
_QUICKLY = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_llvm_disable_expensive_passes": True,
}
# Derivatives are taken during tracing, so the rules that these still carry are never used.
_CUSTOM_DERIVATIVES = primitives.custom_jvp_call_p, primitives.custom_vjp_call_p


def compiled(function: Callable[..., Any], optimise: bool = False) -> Callable[..., Any]:
    """`jax.jit` for arguments of one shape, with the arrays that `function` closes over as further arguments.

    Leave `optimise` off for a function that runs briefly, where optimising its code would take longer.
    """
    prepared = None

    def call(*arguments: Any) -> Any:
        nonlocal prepared
        prepared = prepared or _prepare(function, arguments, optimise)
        return prepared(*arguments)

    return call


def _prepare(function: Callable[..., Any], example: tuple[Any, ...], optimise: bool) -> Callable[..., Any]:
    """Trace the function, compile it unless its operations are known, and bind its data."""
    traced, results = jax.make_jaxpr(function, return_shape=True)(*example)
    jaxpr, data, structure = traced.jaxpr, jax.device_put(traced.consts), jax.tree.structure(results)

    def on_any_data(data: Any, arguments: Any) -> Any:
        return jaxpr_as_fun(ClosedJaxpr(jaxpr, data))(*arguments)

    builds = shared_build(_operations(jaxpr), *(x.sharding for x in (jax.device_put(0), *data)))
    if optimise not in builds:
        options: dict[str, Any] = {} if optimise else _QUICKLY
        builds[optimise] = jax.jit(on_any_data).lower(data, jax.tree.leaves(example)).compile(options)
    run = builds[optimise]
    return lambda *arguments: jax.tree.unflatten(structure, run(data, jax.tree.leaves(arguments)))


@lru_cache(_KEPT_PROGRAMS)
def shared_build(operations: Hashable, *devices: Hashable) -> dict[bool, Any]:
    """Where a program's machine code is kept, by whether it is optimised. It holds no data."""
    return {}


def _operations(jaxpr: Jaxpr) -> tuple[Any, ...]:
    """Everything that decides what a jaxpr computes, with its variables numbered in order of appearance."""
    numbers: dict[Any, int] = {}

    def named(atoms: Any) -> Hashable:
        return tuple(
            (x.aval, _value(x.val) if isinstance(x, Literal) else numbers.setdefault(x, len(numbers)))
            for x in atoms
        )

    def step(eqn: Any) -> Hashable:
        settings = eqn.params["call_jaxpr"] if eqn.primitive in _CUSTOM_DERIVATIVES else [*eqn.params.items()]
        return eqn.primitive, eqn.ctx, _value(settings), named(eqn.invars), named(eqn.outvars)

    return named(jaxpr.constvars), named(jaxpr.invars), *map(step, jaxpr.eqns), named(jaxpr.outvars)


def _value(value: Any) -> tuple[Any, ...]:
    """A setting of an operation. Numbers compare by their bytes, and callbacks by their identity."""
    if isinstance(value, tuple | list):
        return tuple(map(_value, value))
    if isinstance(value, ClosedJaxpr):
        return _operations(value.jaxpr), _value(value.consts)
    if isinstance(value, Jaxpr):
        return _operations(value)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _value(jax.random.key_data(value))
    if isinstance(value, float | complex | np.number | np.ndarray | jax.Array):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return type(value), value
