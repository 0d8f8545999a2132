"""Stochastic variational inference for any NumPyro model and guide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpyro import infer, optim
from numpyro.infer.autoguide import AutoGuide

from probgm.errors import InputError
from probgm.inference.methods import MAP, SVI
from probgm.inference.progress import progress_bar

Program = Callable[[], Any]  # a NumPyro model or guide, bound to its data

_BLOCK = 100  # steps between tests of convergence
_RATE_CUTS = 2  # a plateau may be the step size's noise floor, so the rate is cut before it is believed
_RATE_CUT = 0.3
_LEAST_GAIN = 0.01  # nats a block, for an objective with no noise


@dataclass(frozen=True, eq=False)
class Approximation:
    """A fitted guide."""

    guide: Program
    params: Mapping[str, np.ndarray]
    trace: np.ndarray  # an estimate of the ELBO at each step
    converged: bool

    @property
    def elbo(self) -> float:
        return float(self.trace[-_BLOCK:].mean())

    def sample(self, draws: int, seed: int, sites: list[str] | None = None) -> dict[str, np.ndarray]:
        """Draws of some or all of the guide's sites, the draw first."""
        with jax.enable_x64(True):
            predictive = infer.Predictive(
                self.guide, params=dict(self.params), num_samples=draws, return_sites=sites
            )
            return {name: np.asarray(value) for name, value in predictive(jax.random.key(seed)).items()}

    def log_ratios(self, model: Program, draws: int, seed: int) -> np.ndarray:
        """log p - log q at draws from the guide. Their mean is the ELBO."""
        with jax.enable_x64(True):
            params = jax.tree.map(np.array, dict(self.params))
            keys = jax.random.split(jax.random.key(seed), draws)
            return -np.asarray(
                jax.lax.map(lambda key: infer.Trace_ELBO().loss(key, params, model, self.guide), keys)
            )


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

    def engine(rate: Any) -> infer.SVI:
        return infer.SVI(model, guide, optim.Adam(rate), loss)

    with jax.enable_x64(True), progress_bar(method.name.upper(), progress, method.steps) as bar:
        first = engine(method.learning_rate)
        state = first.init(jax.random.key(seed))

        @jax.jit
        def run_block(state: Any, rate: Any) -> tuple[Any, Any]:
            stepper = engine(rate)
            stepper.constrain_fn = first.constrain_fn
            return jax.lax.scan(lambda carry, _: stepper.stable_update(carry), state, length=block)

        blocks: list[np.ndarray] = []
        plateaus = 0
        while len(blocks) * block < method.steps and plateaus <= _RATE_CUTS:
            state, losses = run_block(state, method.learning_rate * _RATE_CUT**plateaus)
            bounds = -np.asarray(losses)
            if not np.isfinite(bounds).any():
                raise InputError(
                    "The ELBO is not finite. Lower the learning rate, or check the guide's start."
                )
            blocks.append(bounds[np.isfinite(bounds)])
            plateaus += len(blocks) > 1 and _no_gain(blocks[-2], blocks[-1])
            bar.update(block)
        params = jax.tree.map(np.asarray, first.get_params(state))
    return Approximation(guide, params, np.concatenate(blocks), converged=plateaus > _RATE_CUTS)


def _no_gain(earlier: np.ndarray, later: np.ndarray) -> bool:
    # Successive differences measure the noise without counting a trend as noise.
    noise = np.diff(later).std() / np.sqrt(len(later)) if len(later) > 1 else 0.0
    return bool(later.mean() - earlier.mean() < max(noise, _LEAST_GAIN))
