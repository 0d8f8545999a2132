"""Guides for the mixture: a variational posterior, and a point for the mode."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probgm.ggm.em.state import Mixture, diagonal, outer, symmetric
from probgm.ggm.methods.coordinates import Coordinates

_REACH = 10.0  # standard errors per unit of a parameter, so that Adam's steps suit any data


def guide(coordinates: Coordinates) -> None:
    """Independent normals in the coordinates, so every draw's precision matrices are positive definite."""
    shift = numpyro.param("shift", jnp.zeros(coordinates.size))
    widening = numpyro.param("widening", jnp.zeros(coordinates.size))
    normal = dist.Normal(_REACH * shift, jnp.exp(_REACH / 3 * widening)).to_event(1)
    sites, log_jacobian = coordinates.place(numpyro.sample("point", normal, infer={"is_auxiliary": True}))
    _fix(sites, -log_jacobian)


def point_guide(start: Mixture, n: int) -> None:
    """A point with the zeros of `start`. The penalty has a kink at each, which a gradient would jump over."""
    errors = _REACH / np.sqrt(n * start.weights)
    spread = np.sqrt(diagonal(start.precisions))

    def moved(name: str, centre: np.ndarray, scale: np.ndarray) -> Any:
        shift = numpyro.param(f"{name}_shift", jnp.zeros(centre.shape))
        return np.array(centre) + scale * (centre != 0) * shift

    odds = start.weights * jnp.exp(errors * numpyro.param("weights_shift", jnp.zeros(len(start))))
    means = moved("means", start.means, errors[:, None] / spread)
    precisions = moved("precisions", start.precisions, errors[:, None, None] * outer(spread))
    _fix({"weights": odds / odds.sum(), "means": means, "precisions": symmetric(precisions)}, 0.0)


def _fix(sites: dict[str, Any], log_density: Any) -> None:
    numpyro.sample("weights", dist.Delta(sites["weights"], log_density, event_dim=1))
    with numpyro.plate("group", len(sites["weights"])):
        numpyro.sample("means", dist.Delta(sites["means"], event_dim=1))
        numpyro.sample("precisions", dist.Delta(sites["precisions"], event_dim=2))
