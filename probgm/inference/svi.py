"""Stochastic variational inference for any NumPyro model and guide."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, infer, optim
from numpyro.infer.autoguide import AutoGuide
from numpyro.infer.util import log_density

from probgm.errors import InputError, Remedy
from probgm.inference.compiling import compiled
from probgm.inference.diagnostics import pareto_k
from probgm.inference.draws import MOST_VALUES, Draws
from probgm.inference.methods import MAP, SVI
from probgm.inference.programs import Program, Values, WholeData, ravel, set_up, unravel
from probgm.inference.progress import progress_bar
from probgm.inference.scope import numpyro_scope

_DRAWS, _LEAST_DRAWS = 1000, 20
_BLOCK = 100  # steps between tests of convergence
_RATE_CUTS = 2  # a plateau may be the step size's noise floor, so the rate is cut before it is believed
_RATE_CUT = 0.3
_FEW_PARAMETERS = 5000
_LEAST_GAIN = 0.01  # nats a block, for an objective with no noise


@dataclass(frozen=True, eq=False)
class Approximation:
    """A guide, fitted to a model."""

    model: Program
    guide: Program
    params: Values
    trace: np.ndarray  # an estimate of the ELBO at each step
    converged: bool

    def guide_draws(self, count: int, seed: int, sites: Collection[str]) -> Draws:
        """One chain of some of the guide's own sites. For a point mass, one draw is the mode."""

        def one(key: Any, params: Any) -> dict[str, Any]:
            trace = handlers.trace(handlers.substitute(handlers.seed(self.guide, key), params)).get_trace()
            return {name: trace[name]["value"] for name in sites}

        return Draws({name: x[None] for name, x in self._repeat(one, count, seed).items()}, "")

    def posterior(self, sites: Collection[str], words: str, seed: int, size: int = 1) -> tuple[Draws, float]:
        """One chain of draws, and the ELBO at them. Draws of `size` numbers are fewer if that is large."""
        values, ratios = self.sample(max(_LEAST_DRAWS, min(_DRAWS, MOST_VALUES // (10 * size))), seed, sites)
        if not any(np.ptp(x, axis=0).any() for x in values.values()):
            raise InputError(
                "This guide is a point, so it has no intervals.",
                Remedy("For a mode, use {method}.", method="map"),
            )
        draws = Draws({name: x[None] for name, x in values.items()}, words, pareto_k=pareto_k(ratios))
        return draws, float(ratios.mean())

    def sample(
        self, draws: int, seed: int, sites: Collection[str]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Draws of some of the model's sites, the draw first, and log p - log q at each, on all the data."""

        def one(key: Any, params: Any) -> tuple[dict[str, Any], Any]:
            log_q, guided = log_density(handlers.seed(WholeData(self.guide), key), (), {}, params)
            log_p, trace = log_density(handlers.replay(WholeData(self.model), guided), (), {}, params)
            return {name: trace[name]["value"] for name in sites}, log_p - log_q

        return self._repeat(one, draws, seed)

    def _repeat(self, one: Callable[[Any, Any], Any], count: int, seed: int) -> Any:
        def every(key: Any, params: Any) -> Any:
            return jax.lax.map(lambda key: one(key, params), jax.random.split(key, count))

        with numpyro_scope():
            params = jax.tree.map(np.array, dict(self.params))
            return jax.tree.map(np.asarray, compiled(every)(jax.random.key(seed), params))


def run_svi(
    model: Program, guide: Program, method: SVI | MAP, seed: int, progress: bool = False
) -> Approximation:
    """Maximise the ELBO with Adam, in float64, until blocks of steps no longer differ beyond their noise."""
    loss = infer.Trace_ELBO(num_particles=method.particles if isinstance(method, SVI) else 1)
    block = min(_BLOCK, method.steps)
    with numpyro_scope(), progress_bar(method.name.upper(), progress, method.steps) as bar:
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
                    "The ELBO is not finite.",
                    Remedy("Lower {learning_rate}, or check the guide's start.", learning_rate=...),
                )
            blocks.append(bounds[np.isfinite(bounds)])
            plateaus += len(blocks) > 1 and _no_gain(blocks[-2], blocks[-1])
            bar.update(block)
        params = jax.tree.map(np.asarray, compiled(as_params)(adam.get_params(state)))
    return Approximation(model, guide, params, np.concatenate(blocks), converged=plateaus > _RATE_CUTS)


def _start(engine: infer.SVI, seed: int) -> tuple[Any, Any, Callable[[Any], Any]]:
    """The parameters as one flat vector, a key, and the map back to the parameters.

    One vector makes Adam a few operations to compile, not a few for each parameter.
    """
    if isinstance(engine.guide, AutoGuide):
        set_up(engine.guide, seed)
    first = compiled(engine.init)(jax.random.key(seed))
    leaves, structure = jax.tree.flatten(engine.optim.get_params(first.optim_state))
    by_position = {str(position): leaf for position, leaf in enumerate(leaves)}
    shapes = {position: np.shape(leaf) for position, leaf in by_position.items()}

    def as_params(flat: Any) -> Any:
        return engine.constrain_fn(jax.tree.unflatten(structure, unravel(flat, shapes).values()))

    return jnp.asarray(ravel(by_position)), first.rng_key, as_params


def _no_gain(earlier: np.ndarray, later: np.ndarray) -> bool:
    # Successive differences measure the noise without counting a trend as noise. A few wild draws would
    # hide any gain, so the lowest tenth are raised to the rest.
    earlier, later = (np.maximum(block, np.quantile(block, 0.1)) for block in (earlier, later))
    noise = np.diff(later).std() / np.sqrt(len(later)) if len(later) > 1 else 0.0
    return bool(later.mean() - earlier.mean() < max(noise, _LEAST_GAIN))
