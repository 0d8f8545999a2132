"""Mean-field Gaussian variational inference by natural gradients, which suit variables in any units.

Expectations use a few fixed draws, so the ELBO is deterministic, and a step that lowers it can be rejected.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

_PAIRS = 4  # of antithetic draws
_STEP = 0.5  # of Newton's, as the variables move together
_MOST_LOG_SD = 40.0  # for a variable on which the density does not depend
_NORMAL_ENTROPY = float(np.log(2 * np.pi * np.e) / 2)


def fixed_draws(size: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, size) standard normals, each variable's with a mean of exactly 0 and a variance of 1."""
    nodes = ndtri(0.5 + (np.arange(_PAIRS) + 0.5) / (2 * _PAIRS))
    half = rng.permuted(np.tile(nodes[:, None] / np.sqrt(np.mean(nodes**2)), size), axis=0)
    half *= rng.choice([-1, 1], half.shape)
    return np.vstack([half, -half])


def natural_steps(
    energy: Callable[[Any], Any], loc: Any, log_sd: Any, draws: Any, steps: Any
) -> tuple[Any, Any, Any]:
    """The new `loc` and `log_sd`, each (size,), and their ELBO. `energy` is minus the log density.

    A step at rate r is a damped Newton step, with the expected curvature, and is clipped:

        1 / sd^2 <- (1 - r dELBO / dlog_sd) / sd^2,    loc <- loc + r sd^2 dELBO / dloc
    """

    def elbo(loc: Any, log_sd: Any) -> Any:
        return (log_sd + _NORMAL_ENTROPY).sum() - jax.vmap(energy)(loc + jnp.exp(log_sd) * draws).mean()

    def step(_: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        last, rate = carry
        loc, log_sd, before, slope, spread = last
        log_sd = jnp.minimum(log_sd - jnp.log(jnp.clip(1 - rate * spread, 0.5, 8)) / 2, _MOST_LOG_SD)
        reach = 2 * rate * jnp.maximum(jnp.abs(loc) / 10, 1)
        loc = loc + jnp.clip(rate * slope * jnp.exp(2 * log_sd), -reach, reach)
        value, slopes = jax.value_and_grad(elbo, (0, 1))(loc, log_sd)
        rose = value >= before
        kept = jax.tree.map(lambda new, old: jnp.where(rose, new, old), (loc, log_sd, value, *slopes), last)
        return kept, jnp.where(rose, jnp.minimum(1.5 * rate, _STEP), rate / 3)

    # With no gradient, the first step stays where it is and evaluates the ELBO there.
    first = (loc, log_sd, -jnp.inf, jnp.zeros_like(loc), jnp.zeros_like(loc))
    return jax.lax.fori_loop(0, steps + 1, step, (first, _STEP))[0][:3]
