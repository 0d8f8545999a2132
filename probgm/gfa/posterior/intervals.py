"""A fit's uncertainty for the user: intervals, and draws for ArviZ."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, gammaincinv

from probgm.errors import check_choice
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.coding import Coding
from probgm.gfa.posterior import uncertainty
from probgm.gfa.posterior.density import log_density
from probgm.gfa.posterior.draws import as_estimate
from probgm.gfa.posterior.information import informed
from probgm.gfa.result import FactorFit
from probgm.inference.draws import MOST_VALUES, Draws, check_memory
from probgm.inference.intervals import cells_of, draw_intervals, interval_table, normal_intervals, tails
from probgm.inference.methods import MAP
from probgm.priors.ard import ARD

_MOST_SAMPLED_CELLS = 5e7  # times the draws; under other noise each costs about 2 microseconds
_MEAN_FIELD = f"The mean-field posterior, {uncertainty.CORRECTED}"
_ABOUT_MODE = f"A normal about the mode, with the mean-field fit's curvature, {uncertainty.CORRECTED}"


def intervals(fit: FactorFit, what: str, prob: float) -> pd.DataFrame:
    check_choice("what", what, ("loadings", "factors", "noise", "signal"))
    if what == "factors":
        return normal_intervals(fit.factors, fit.factor_sd, prob)
    if what == "signal":
        return fit.signal().intervals(prob)
    if what == "noise":
        tables = {view: _noise_intervals(fit, view, prob) for view in fit.noise_variance}
        return pd.concat(tables, names=["view", "feature"]) if tables else pd.DataFrame()
    means, sds = fit.loadings, fit.loading_sd
    if fit.draws is None:
        tables = {view: normal_intervals(means[view], sds[view], prob) for view in means}
    else:
        tables = {
            view: draw_intervals(
                cells_of(means[view]),
                _restored(fit.draws, coding, "w")[..., coding.reported, :].reshape(
                    math.prod(fit.draws.shape), means[view].size
                ),
                prob,
            )
            for view, coding in fit.study.codings.items()
        }
    return pd.concat(tables, names=["view", "feature", "factor"])


def _noise_intervals(fit: FactorFit, view: str, prob: float) -> pd.DataFrame:
    coding, variance = fit.study.codings[view], fit.noise_variance[view]
    if fit.draws is not None:
        return draw_intervals(
            variance.index, _noise_variances(fit, fit.draws, coding).reshape(-1, len(variance)), prob
        )
    shapes = {name: part.noise_shape for name, part in uncertainty.corrected(fit.estimate).views.items()}
    shape = np.full(len(coding.columns), 3.0)
    shape[coding.fitted] = shapes[view]
    for twin in coding.twins:
        shape[twin.column] = shapes[twin.view][twin.source]
    shape, centre = shape[coding.reported], variance.to_numpy()
    ends = centre * shape / gammaincinv(shape, tails(prob)[::-1, None])
    return interval_table(variance.index, centre, centre / np.sqrt(shape), ends)


def _restored(draws: Draws, coding: Coding, site: str) -> np.ndarray:
    """(chains, draws, columns, ...) in the original units."""
    needed = {coding.name, *(twin.view for twin in coding.twins)}
    return coding.restore({view: draws.values[f"{view}.{site}"].swapaxes(2, 3) for view in needed}).swapaxes(
        2, 3
    )


def _noise_variances(fit: FactorFit, draws: Draws, coding: Coding) -> np.ndarray:
    sds = {
        view: np.broadcast_to(
            draws.values[f"{view}.tau"] ** -0.5, (*draws.shape, len(fit.estimate.views[view].noise))
        )
        for view in {coding.name, *(twin.view for twin in coding.twins)}
    }
    return coding.restore(sds)[..., coding.reported] ** 2


def parameter_draws(fit: FactorFit, count: int, rng: np.random.Generator) -> Draws:
    """At most `count` draws in each chain, on the modelled scale."""
    if fit.draws is not None:
        return fit.draws.thinned(count)
    check_memory(count, (4 if fit.prior_variables else 3) * fit.estimate.size)
    estimate = informed(fit.estimate, fit.study.codings)
    values = uncertainty.draw(estimate, fit.study.n_samples, fit.model.noise.per == "view", count, rng)
    values |= {name: variable.draw(count, rng)[None] for name, variable in fit.prior_variables.items()}
    return Draws(values, _ABOUT_MODE if isinstance(fit.run.method, MAP) else _MEAN_FIELD)


def replicates(fit: FactorFit, member: Estimate, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The views of new samples with the training samples' design, given one draw: (samples, reported)."""
    samples, modelled = fit.study.samples, {}
    factors = rng.standard_normal((len(samples.names), member.n_factors))
    for name, view in member.views.items():
        coding, signal = (
            fit.study.codings[name],
            np.hstack([samples.design[:, : member.n_terms], factors]) @ view.mean.T,
        )
        if coding.likelihood == "gaussian":
            modelled[name] = signal + fit.model.noise.standard_draws(signal.shape, rng) * view.noise**-0.5
            continue
        signal += coding.offset(samples.design, samples.log_depths[name])
        if coding.likelihood == "bernoulli":
            modelled[name] = 1.0 * (rng.random(signal.shape) < expit(signal))
        else:
            modelled[name] = 1.0 * rng.poisson(np.exp(np.minimum(rng.normal(signal, view.noise**-0.5), 40)))
    return {name: c.values(modelled, samples.design)[:, c.reported] for name, c in fit.study.codings.items()}


def simulate(fit: FactorFit, rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    draws = fit.draws or parameter_draws(fit, 1, rng)
    index = tuple(rng.integers(draws.shape))
    member = as_estimate({name: x[index] for name, x in draws.values.items()}, fit.study.codings)
    codings, names = fit.study.codings, fit.training_samples("simulating their like").names
    views = replicates(fit, member, rng)
    return {name: pd.DataFrame(views[name], names, c.columns[c.reported]) for name, c in codings.items()}


def export(fit: FactorFit, count: int, seed: int) -> Any:
    """Each view has its own variables and its own dimension of features, as ArviZ pads shared ones."""
    from probgm.inference.export import draws_to_arviz

    rng, samples, codings = np.random.default_rng(seed), fit.study.samples, fit.study.codings
    draws = parameter_draws(fit, count, rng)
    posterior, dims = _named(fit, draws)
    coords = {"factor": fit.factor_names, "observation": samples.names, "view": fit.view_names}
    coords |= {f"feature_{name}": coding.columns[coding.reported] for name, coding in codings.items()}
    dims |= {f"y_{name}": ("observation", f"feature_{name}") for name in codings} | {"y": ("observation",)}

    def members(some: Draws) -> Iterator[Estimate]:
        return (replace(as_estimate(draw, codings), tails=fit.estimate.tails) for draw in some)

    likelihood, observed, predictive = {}, {}, {}
    if samples.views:
        check_memory(draws.shape[0] * draws.shape[1], len(samples.names))
        cells = math.prod(draws.shape) * sum(view.values.size for view in samples.views.values())
        if fit.model.noise.is_gaussian or cells <= _MOST_SAMPLED_CELLS:
            pointwise = [log_density(member, codings, samples) for member in members(draws)]
            likelihood = {"y": np.reshape(pointwise, (*draws.shape, -1))}
        observed = {f"y_{name}": frame.to_numpy() for name, frame in fit.training_views().items()}
        # Replicates are as large as the data, so a large fit gets them for its first draws only.
        room = MOST_VALUES // (10 * draws.shape[0] * sum(x.size for x in observed.values()))
        few = Draws({name: x[:, : max(room, 1)] for name, x in draws.values.items()}, "")
        predictive = {name: np.empty((*few.shape, *x.shape)) for name, x in observed.items()}
        for index, member in zip(np.ndindex(few.shape), members(few), strict=True):
            for name, values in replicates(fit, member, rng).items():
                predictive[f"y_{name}"][index] = values
    named = Draws(posterior, draws.approximation, draws.stats)
    return draws_to_arviz(
        named, likelihood, predictive, observed, {k: v.to_numpy() for k, v in coords.items()}, dims
    )


def _named(fit: FactorFit, draws: Draws) -> tuple[dict[str, np.ndarray], dict[str, tuple[str, ...]]]:
    posterior: dict[str, np.ndarray] = {}
    dims: dict[str, tuple[str, ...]] = {"activity": ("view", "factor")}
    for name, coding in fit.study.codings.items():
        feature = f"feature_{name}"
        posterior[f"loadings_{name}"] = _restored(draws, coding, "w")[..., coding.reported, :]
        if coding.likelihood == "gaussian":
            posterior[f"noise_variance_{name}"] = _noise_variances(fit, draws, coding)
        if fit.model.intercept:
            effect = _restored(draws, coding, "b")[..., 0] + coding.baseline[0]
            posterior[f"intercept_{name}"] = effect[..., coding.reported]
        dims |= {
            f"loadings_{name}": (feature, "factor"),
            f"noise_variance_{name}": (feature,),
            f"intercept_{name}": (feature,),
        }
    posterior["activity"] = np.stack(
        [(draws.values[f"{v}.w"] ** 2).mean(axis=2) ** 0.5 for v in fit.view_names], axis=2
    )
    sites = ("w", "b", "tau", *["alpha"] * (type(fit.model.prior) is ARD))
    ours = {f"{view}.{site}" for view in fit.view_names for site in sites}
    posterior |= {name: x for name, x in draws.values.items() if name not in ours}
    for name, (site, _) in fit.prior_variables.items():
        rank = site.median.ndim
        by_factor = rank + site.factor_axes[-1] if site.factor_axes else None
        dims[name] = tuple("factor" if axis == by_factor else f"{name}_dim_{axis}" for axis in range(rank))
    return {name: x for name, x in posterior.items() if x.size}, dims
