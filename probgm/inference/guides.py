"""SVI with a guide of the user's own choosing."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers, infer
from numpyro.infer.autoguide import AutoGuide
from numpyro.infer.util import potential_energy

from probgm.errors import InputError, listed
from probgm.inference.compiling import compiled
from probgm.inference.methods import MAP, SVI
from probgm.inference.pilot import pilot_posterior
from probgm.inference.programs import (
    ParamsAt,
    Program,
    Values,
    WholeData,
    is_latent,
    on_one_vector,
    ravel,
    sites_of,
    start_position,
    unravel,
)
from probgm.inference.svi import Approximation, run_svi

_UNIT = 5.0  # standard deviations; an autoguide starts with a spread of 0.1, and so a little narrow


def fit_guide(
    kind: Callable[..., Any], model: Program, start: Values, method: SVI | MAP, seed: int, progress: bool
) -> Approximation:
    """`kind` is an autoguide's class, a function from a model to a guide, or a guide itself.

    Adam's steps and an autoguide's start know nothing of the data's units, so where it can be done, a class
    gets the model whitened by a pilot approximation.
    """
    start = {name: np.array(value) for name, value in start.items()}
    model = ParamsAt(model, start)
    with jax.enable_x64(True):
        if isinstance(kind, type) and issubclass(kind, AutoGuide):
            if _has_fixed_variables(model, start):
                model, start = _whitened(model, start, seed)
            guide = kind(model, init_loc_fn=infer.init_to_value(values=start))
        else:
            guide = kind(model) if inspect.signature(kind).parameters else kind
            if not isinstance(guide, AutoGuide):
                _check_sites(model, guide, start)
    return run_svi(model, guide, method, seed, progress)


def _has_fixed_variables(model: Program, start: Values) -> bool:
    """Whether the posterior is one proper density: no parameters, masks or variables of a minibatch."""

    def unfixed(site: Mapping[str, Any]) -> bool | None:
        return True if site["type"] == "param" or (is_latent(site) and _is_masked(site["fn"])) else None

    in_batch, whole = (sites_of(each, {}, _latent_shape) for each in (model, WholeData(model)))
    return in_batch == whole and not sites_of(WholeData(model), start, unfixed)


def _latent_shape(site: Mapping[str, Any]) -> tuple[int, ...] | None:
    return np.shape(site["value"]) if is_latent(site) else None


def _is_masked(distribution: Any) -> bool:
    """Whether some of its entries, and not all, have no density."""
    if isinstance(distribution, dist.MaskedDistribution) and np.ndim(distribution._mask):
        return True
    return hasattr(distribution, "base_dist") and _is_masked(distribution.base_dist)


def _whitened(model: Program, start: Values, seed: int) -> tuple[Program, dict[str, np.ndarray]]:
    """The model in the coordinates of a pilot approximation, and where to start it."""
    whole = WholeData(model)
    position = compiled(partial(start_position, whole))(jax.random.key(seed), start)
    shapes = {name: x.shape for name, x in position.items()}
    pilot = pilot_posterior(
        lambda point: potential_energy(whole, (), {}, unravel(point, shapes)),
        ravel(position),
        np.random.default_rng(seed),
    )
    size = len(pilot.centre)
    log_det = np.array([pilot.log_det, size * np.log(_UNIT)])  # a number would be compiled into the program

    def place(point: Any) -> tuple[Values, Any]:
        return unravel(pilot.transform(_UNIT * point), shapes), jnp.sum(log_det)

    return on_one_vector(model, size, place), {"_point": np.zeros(size)}


def _check_sites(model: Program, guide: Program, start: Values) -> None:
    def sampled(key: Any) -> dict[str, None]:
        return dict.fromkeys(handlers.trace(handlers.seed(guide, key)).get_trace())

    latent = sites_of(WholeData(model), start, _latent_shape)
    if lacking := sorted(latent.keys() - jax.eval_shape(sampled, jax.random.key(0)).keys()):
        raise InputError(f"The guide lacks {listed(lacking)}.", "It must sample each latent variable.")
