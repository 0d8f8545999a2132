"""Compiling takes longer than most fits, so programs that differ only in their data share machine code."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

_KEPT_PROGRAMS = 16
# JAX 0.10, the last for Python 3.11, has a second code generator, which compiles 2 to 5 times faster.
_OPTIONS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


@dataclass(frozen=True)
class _Program:
    digest: bytes
    device: Any
    optimise: bool
    lowered: Any = field(compare=False)

    def build(self) -> Any:
        return self.lowered.compile(
            _OPTIONS | ({} if self.optimise else {"xla_backend_optimization_level": 0})
        )


shared_build = functools.lru_cache(_KEPT_PROGRAMS)(_Program.build)


def compiled(function: Callable[..., Any], optimise: bool = False) -> Callable[..., Any]:
    """`jax.jit` for arguments of one shape, with the arrays that `function` closes over as further inputs.

    Leave `optimise` off for a function that runs briefly, where optimising its code would take longer.
    """
    prepared = None

    def call(*arguments: Any) -> Any:
        nonlocal prepared
        prepared = prepared or _prepare(function, arguments, optimise)
        return prepared(*arguments)

    return call


def _prepare(function: Callable[..., Any], example: tuple[Any, ...], optimise: bool) -> Callable[..., Any]:
    traced, results = jax.make_jaxpr(function, return_shape=True)(*example)
    jaxpr, data, structure = traced.jaxpr, jax.device_put(traced.consts), jax.tree.structure(results)

    def on_any_data(data: Any, arguments: Any) -> Any:
        return jaxpr_as_fun(ClosedJaxpr(jaxpr, data))(*arguments)

    inputs = data, jax.tree.leaves(example)
    lowered = jax.jit(on_any_data, keep_unused=True).lower(*inputs)
    text = lowered.as_text()
    digest = hashlib.sha256(text.encode()).digest()
    program = _Program(digest, jax.device_put(0).device, optimise, lowered)
    # The text leaves out which Python function a callback calls, and arrays that JAX passes in by itself.
    signature = text.partition("@main(")[2].partition("\n")[0]
    whole = "callback" not in text and signature.count("%arg") == sum(map(len, inputs))
    run = shared_build(program) if whole else program.build()
    return lambda *arguments: jax.tree.unflatten(structure, run(data, jax.tree.leaves(arguments)))
