"""SVI with a guide of the user's own choosing."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, infer
from numpyro.infer.autoguide import AutoGuide
from numpyro.infer.util import constrain_fn, potential_energy

from probgm.errors import InputError, listed
from probgm.inference.compiling import compiled
from probgm.inference.methods import MAP, SVI
from probgm.inference.pilot import pilot_posterior
from probgm.inference.programs import (
    OnOneVector,
    ParamsAt,
    Program,
    Values,
    WholeData,
    outline,
    ravel,
    start_position,
    unravel,
)
from probgm.inference.scope import numpyro_scope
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
    with numpyro_scope():
        if isinstance(kind, type) and issubclass(kind, AutoGuide):
            if outline(model).is_one_density:
                model, start = _whitened(model, start, seed)
            guide = kind(model, init_loc_fn=infer.init_to_value(values=start))
        else:
            guide = kind(model) if inspect.signature(kind).parameters else kind
            if not isinstance(guide, AutoGuide):
                _check_sites(model, guide)
    return run_svi(model, guide, method, seed, progress)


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

    def density(point: Any) -> tuple[Any, Values]:
        sites = unravel(pilot.transform(_UNIT * point), shapes)
        energy = potential_energy(model, (), {}, sites)
        with handlers.block():
            return jnp.sum(log_det) - energy, constrain_fn(whole, (), {}, sites, return_deterministic=True)

    return OnOneVector(size, density), {"_point": np.zeros(size)}


def _check_sites(model: Program, guide: Program) -> None:
    def sampled(key: Any) -> dict[str, None]:
        return dict.fromkeys(handlers.trace(handlers.seed(guide, key)).get_trace())

    if lacking := sorted(set(outline(model).latent) - jax.eval_shape(sampled, jax.random.key(0)).keys()):
        raise InputError(f"The guide lacks {listed(lacking)}.", "It must sample each latent variable.")
