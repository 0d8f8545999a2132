"""Draws for ArviZ, and data sets from the posterior predictive."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.density import log_density
from probgm.gfa.posterior.draws import Variable, as_estimate, as_sites
from probgm.gfa.posterior.intervals import noise_draws, restored
from probgm.gfa.posterior.labelled import factor_names, training_views
from probgm.gfa.settings import Settings
from probgm.inference.draws import Draws
from probgm.inference.export import Export
from probgm.priors.noise import standard_draws

_MOST_SAMPLED_CELLS = 5e7  # times the draws; under other noise each costs about 2 microseconds


def replicate(
    model: Settings, study: Study, draw: Mapping[str, np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """(samples, reported features): the views of new samples with the training design, at one draw."""
    samples, member, modelled = study.samples, as_estimate(draw, study.codings).for_new_samples, {}
    factors = rng.standard_normal((len(samples.names), member.n_factors))
    for name, view in member.views.items():
        coding = study.codings[name]
        signal = np.hstack([samples.design[:, : member.n_terms], factors]) @ view.mean.T
        if coding.family.conjugate:
            modelled[name] = signal + standard_draws(model.noise, signal.shape, rng) * view.noise**-0.5
            continue
        signal += coding.offset(samples.log_depths[name])
        modelled[name] = coding.family.given(view.variables).draw(signal, rng)
    return {name: c.values(modelled, samples.design)[:, c.reported] for name, c in study.codings.items()}


def export(
    model: Settings,
    study: Study,
    estimate: Estimate,
    variables: Mapping[str, Variable],
    draws: Draws,
    rng: np.random.Generator,
) -> Export:
    """Each view has its own variables and its own dimension of features, as ArviZ pads shared ones."""
    samples, codings, posterior = study.samples, study.codings, {}
    coords = {"factor": factor_names(estimate.n_factors), "observation": samples.names, "view": list(codings)}
    dims: dict[str, tuple[str, ...]] = {
        "activity": ("view", "factor"),
        "y": ("observation",),
        "z": ("observation", "factor"),
    }
    for name, coding in codings.items():
        feature = f"feature_{name}"
        posterior[f"loadings_{name}"] = restored(draws, coding, "w")[..., coding.reported, :]
        if coding.family.conjugate:
            posterior[f"noise_variance_{name}"] = noise_draws(draws, codings, name)
        if model.intercept:
            effect = restored(draws, coding, "b")[..., 0] + coding.baseline[0]
            posterior[f"intercept_{name}"] = effect[..., coding.reported]
        coords[feature] = coding.columns[coding.reported]
        dims |= {f"loadings_{name}": (feature, "factor"), f"y_{name}": ("observation", feature)}
        dims |= dict.fromkeys([f"noise_variance_{name}", f"intercept_{name}"], (feature,))
    posterior["activity"] = np.stack([(draws.values[f"{v}.w"] ** 2).mean(axis=2) ** 0.5 for v in codings], 2)
    ours = {
        *as_sites(estimate, model, codings),
        *(f"{view}.{site}" for view in codings for site in ("b", "tau")),
    }
    own = (f"{name}.{site}" for name, view in estimate.views.items() for site in view.variables)
    ours -= {site for site in own if np.ptp(draws.pooled(site), axis=0).any()}
    posterior |= {name: x for name, x in draws.values.items() if name not in ours}
    for name, (site, _) in variables.items():
        rank = site.median.ndim
        by_factor = rank + site.factor_axes[-1] if site.factor_axes else None
        dims[name] = tuple("factor" if axis == by_factor else f"{name}_dim_{axis}" for axis in range(rank))
    for name, view in estimate.views.items():
        fitted = codings[name].columns[codings[name].fitted]
        by_feature = [f"{name}.{site}" for site, x in view.variables.items() if x.shape == fitted.shape]
        coords[f"fitted_feature_{name}"] = fitted
        dims |= dict.fromkeys(by_feature, (f"fitted_feature_{name}",))
    labelled = Export({name: x for name, x in posterior.items() if x.size}, coords, dims)
    if not samples.views:
        return labelled

    def pointwise(draw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"y": log_density(replace(as_estimate(draw, codings), tails=estimate.tails), codings, samples)}

    def replicated(draw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {f"y_{name}": x for name, x in replicate(model, study, draw, rng).items()}

    cells = math.prod(draws.shape) * sum(view.values.size for view in samples.views.values())
    affordable = model.noise.is_gaussian or cells <= _MOST_SAMPLED_CELLS
    affordable &= estimate.dynamics is None  # samples in series have no density each
    return labelled._replace(
        observed={f"y_{name}": frame.to_numpy() for name, frame in training_views(study).items()},
        log_likelihood=(lambda some: some.map(pointwise)) if affordable else None,
        replicates=lambda some: some.map(replicated),
        by_sample="y",
    )
