"""Stochastic variational inference for any NumPyro model and guide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, infer, optim
from numpyro.infer.autoguide import AutoGuide
from numpyro.infer.util import log_density

from probgm.errors import InputError
from probgm.inference.compiling import compiled
from probgm.inference.diagnostics import pareto_k
from probgm.inference.draws import MOST_VALUES, Draws
from probgm.inference.methods import MAP, SVI
from probgm.inference.progress import progress_bar

Program = Callable[[], Any]  # a NumPyro model or guide, bound to its data

DRAWS = 1000  # of an approximation

_LEAST_DRAWS = 20
_BLOCK = 100  # steps between tests of convergence
_RATE_CUTS = 2  # a plateau may be the step size's noise floor, so the rate is cut before it is believed
_RATE_CUT = 0.3
_FEW_PARAMETERS = 5000
_LEAST_GAIN = 0.01  # nats a block, for an objective with no noise


@dataclass(frozen=True, eq=False)
class Approximation:
    """A fitted guide."""

    guide: Program
    params: Mapping[str, np.ndarray]
    trace: np.ndarray  # an estimate of the ELBO at each step
    converged: bool

    def mode(self, sites: list[str] | None = None) -> dict[str, np.ndarray]:
        """Where a guide that is a point has come to."""
        return {name: x[0] for name, x in self.weighed(None, 1, 0, sites)[0].items()}

    def posterior(
        self, model: Program, words: str, seed: int, sites: list[str] | None = None, size: int = 1
    ) -> tuple[Draws, float]:
        """One chain of draws, and the ELBO at them. Draws of `size` numbers are fewer if that is large."""
        count = max(_LEAST_DRAWS, min(DRAWS, MOST_VALUES // (10 * size)))
        values, ratios = self.weighed(model, count, seed, sites)
        if not any(np.ptp(x, axis=0).any() for x in values.values()):
            raise InputError("This guide is a point, so it has no intervals. For a mode, use method='map'.")
        draws = Draws({name: x[None] for name, x in values.items()}, words, pareto_k=pareto_k(ratios))
        return draws, float(ratios.mean())

    def weighed(
        self, model: Program | None, draws: int, seed: int, sites: list[str] | None
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Draws of some or all of the guide's sites, the draw first, and log p - log q at each."""

        def one(key: Any, params: Any) -> tuple[dict[str, Any], Any]:
            log_q, trace = log_density(handlers.seed(self.guide, key), (), {}, params)
            values = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
            log_p = log_q if model is None else log_density(handlers.replay(model, trace), (), {}, params)[0]
            return {name: values[name] for name in sites or values}, log_p - log_q

        def every(key: Any, params: Any) -> Any:
            return jax.lax.map(lambda key: one(key, params), jax.random.split(key, draws))

        with jax.enable_x64(True):
            params = jax.tree.map(np.array, dict(self.params))
            return jax.tree.map(np.asarray, compiled(every)(jax.random.key(seed), params))


def started_at(guide: Callable[..., Any], model: Program, values: Mapping[str, np.ndarray]) -> Program:
    """A user's guide for the model. An autoguide is started at `values`: its own start can be hopeless."""
    if isinstance(guide, type) and issubclass(guide, AutoGuide):
        return guide(model, init_loc_fn=infer.init_to_value(values=jax.tree.map(np.array, dict(values))))
    return guide(model)


def run_svi(
    model: Program, guide: Program, method: SVI | MAP, seed: int, progress: bool = False
) -> Approximation:
    """Maximise the ELBO with Adam, in float64, until blocks of steps no longer differ beyond their noise."""
    loss = infer.Trace_ELBO(num_particles=method.particles if isinstance(method, SVI) else 1)
    block = min(_BLOCK, method.steps)
    with jax.enable_x64(True), progress_bar(method.name.upper(), progress, method.steps) as bar:
        flat, key, as_params = _start(infer.SVI(model, guide, optim.Adam(method.learning_rate), loss), seed)

        def run_block(state: Any, rate: Any, index: Any) -> tuple[Any, Any]:
            def step(state: Any, key: Any) -> tuple[Any, Any]:
                (value, _), state = optim.Adam(rate).eval_and_stable_update(
                    lambda x: (loss.loss(key, as_params(x), model, guide), None), state
                )
                return state, value

            return jax.lax.scan(step, state, jax.random.split(jax.random.fold_in(key, index), block))

        run = compiled(run_block, optimise=flat.size >= _FEW_PARAMETERS)
        adam = optim.Adam(method.learning_rate)
        state, plateaus = adam.init(flat), 0
        blocks: list[np.ndarray] = []
        while len(blocks) * block < method.steps and plateaus <= _RATE_CUTS:
            state, losses = run(state, method.learning_rate * _RATE_CUT**plateaus, len(blocks))
            bounds = -np.asarray(losses)
            if not np.isfinite(bounds).any():
                raise InputError(
                    "The ELBO is not finite. Lower the learning rate, or check the guide's start."
                )
            blocks.append(bounds[np.isfinite(bounds)])
            plateaus += len(blocks) > 1 and _no_gain(blocks[-2], blocks[-1])
            bar.update(block)
        params = jax.tree.map(np.asarray, compiled(as_params)(adam.get_params(state)))
    return Approximation(guide, params, np.concatenate(blocks), converged=plateaus > _RATE_CUTS)


def _start(engine: infer.SVI, seed: int) -> tuple[Any, Any, Callable[[Any], Any]]:
    """The parameters as one flat vector, a key, and the map back to the parameters.

    One vector makes Adam a few operations to compile, not a few for each parameter.
    """
    # An autoguide keeps arrays from its first run, so that run cannot be traced.
    init = engine.init if isinstance(engine.guide, AutoGuide) else compiled(engine.init)
    first = init(jax.random.key(seed))
    leaves, structure = jax.tree.flatten(engine.optim.get_params(first.optim_state))
    shapes, ends = (
        [np.shape(leaf) for leaf in leaves],
        np.cumsum([np.size(leaf) for leaf in leaves], dtype=int),
    )

    def as_params(flat: Any) -> Any:
        parts = map(jnp.reshape, jnp.split(flat, ends[:-1]), shapes)
        return engine.constrain_fn(jax.tree.unflatten(structure, parts))

    flat = np.concatenate([np.zeros(0), *(np.asarray(leaf).ravel() for leaf in leaves)])
    return jnp.asarray(flat), first.rng_key, as_params


def _no_gain(earlier: np.ndarray, later: np.ndarray) -> bool:
    # Successive differences measure the noise without counting a trend as noise.
    noise = np.diff(later).std() / np.sqrt(len(later)) if len(later) > 1 else 0.0
    return bool(later.mean() - earlier.mean() < max(noise, _LEAST_GAIN))
