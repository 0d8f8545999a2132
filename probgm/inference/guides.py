"""SVI with a guide of the user's own choosing."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers, infer
from numpyro.infer.autoguide import AutoGuide
from numpyro.infer.util import potential_energy

from probgm.errors import InputError, listed
from probgm.inference.compiling import compiled
from probgm.inference.methods import MAP, SVI
from probgm.inference.natural import fixed_draws, natural_steps
from probgm.inference.programs import (
    Program,
    Values,
    WholeData,
    in_units,
    is_latent,
    ravel,
    start_position,
    unravel,
)
from probgm.inference.svi import Approximation, run_svi

_UNIT = 10.0  # standard deviations, as an autoguide starts with a spread of 0.1
_FIRST_LOG_SD = -8.0  # too narrow is safe, and soon mended
_PILOT_BLOCK, _PILOT_BLOCKS = 50, 40
_PILOT_GAIN = 0.1  # nats a block


def fit_guide(
    kind: Callable[..., Any], model: Program, start: Values, method: SVI | MAP, seed: int, progress: bool
) -> Approximation:
    """`kind` is an autoguide's class, a function from a model to a guide, or a guide itself.

    Adam's steps and an autoguide's start know nothing of the data's units, so a class gets the model in
    units of a rough posterior.
    """
    with jax.enable_x64(True):
        key, start = jax.random.key(seed), jax.tree.map(np.array, dict(start))
        if isinstance(kind, type) and issubclass(kind, AutoGuide):
            centres, sds = _rough_posterior(WholeData(model), key, start, seed)
            model = in_units(model, centres, {name: _UNIT * sd for name, sd in sds.items()})
            guide = kind(model, init_loc_fn=partial(_at_centres, start=start))
        else:
            guide = kind(model) if inspect.signature(kind).parameters else kind
            if not isinstance(guide, AutoGuide):
                _check_sites(model, guide, key, start)
    return run_svi(model, guide, method, seed, progress)


def _at_centres(site: Any, start: Values) -> Any:
    if is_latent(site) and site["name"].endswith("_in_units"):
        return np.zeros(site["fn"].shape())
    return infer.init_to_value(site, start)


def _rough_posterior(model: Program, key: Any, start: Values, seed: int) -> tuple[Values, Values]:
    """Each latent site's mean and sd, on its unconstrained scale."""
    position = compiled(partial(start_position, model))(key, start)
    shapes, loc = {name: x.shape for name, x in position.items()}, ravel(position)
    log_sd, bound = np.full(len(loc), _FIRST_LOG_SD), -np.inf
    draws = fixed_draws(len(loc), np.random.default_rng(seed))
    run = compiled(partial(natural_steps, lambda x: potential_energy(model, (), {}, unravel(x, shapes))))
    for _ in range(_PILOT_BLOCKS):
        last, (loc, log_sd, bound) = bound, jax.tree.map(np.asarray, run(loc, log_sd, draws, _PILOT_BLOCK))
        if not np.isfinite(bound):
            raise InputError("The density is not finite at the start. Give `init` other values.")
        if bound - last < _PILOT_GAIN:
            break
    return unravel(loc, shapes), unravel(np.exp(log_sd), shapes)


def _check_sites(model: Program, guide: Program, key: Any, start: Values) -> None:
    def sampled(key: Any) -> dict[str, None]:
        return dict.fromkeys(handlers.trace(handlers.seed(guide, key)).get_trace())

    latent = jax.eval_shape(partial(start_position, model), key, start)
    if lacking := sorted(latent.keys() - jax.eval_shape(sampled, key).keys()):
        raise InputError(f"The guide must sample each latent variable, and it lacks {listed(lacking)}.")
