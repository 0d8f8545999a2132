"""Serial noise, for the declaration. `priors/autoregression.py` has its density."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Study
from probgm.priors.autoregression import Lags, coefficients, highest_order
from probgm.priors.pieces import Pieces


def serial_noise(study: Study, orders: Sequence[int] | None) -> dict[str, Callable[..., None]]:
    """For each view that has such noise, what observes it given its signal, precisions and scales."""
    assert study.timeline is not None
    pieces = Pieces.of(study.timeline.points, study.timeline.series)
    most, views = highest_order(pieces.follows(pieces.step)), study.samples.views
    orders = orders or [most * view.can_be_serial for view in views.values()]
    return {
        name: partial(_observe, view.take(pieces.order), pieces, most, order)
        for (name, view), order in zip(views.items(), orders, strict=True)
        if order
    }


def _observe(
    view: View, pieces: Pieces, most: int, order: int, signal: Any, precision: Any, scale: np.ndarray
) -> None:
    """The sites `partials`; `y`; and `gaps`, the noise in the missing cells of samples that have the view."""
    partials = numpyro.sample("partials", dist.Uniform(-1, 1).expand((order, len(scale))).to_event(2))
    noise, gaps = (view.values - signal[pieces.order]) * view.mask(), np.nonzero(view.gaps)
    if len(gaps[0]):
        noise = noise.at[gaps].set(
            numpyro.sample("gaps", dist.Normal().expand(gaps[0].shape).to_event(1).mask(False))
        )
    weights = np.ones(len(noise)) if view.weights is None else view.weights
    lags = Lags.of(pieces.follows(pieces.step), view.present, np.sqrt(weights), most)
    squares = (coefficients(partials) * lags.products(noise, order)).sum(axis=0)
    volumes = lags.log_det(partials) + view.present.sum() * jnp.log(precision / (2 * math.pi))
    volumes += view.present @ np.log(weights)
    numpyro.factor("y", (volumes - precision * squares).sum() / 2 - view.counts() @ np.log(scale))
