"""Draws of the declaration's sites: aligned to a reference, and summarised."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi.estimate import Estimate, ViewEstimate, residual
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.coding import Coding
from probgm.gfa.posterior.alignment import alignment, best_sources, same_views
from probgm.gfa.settings import Settings
from probgm.inference.draws import Draws
from probgm.inference.sites import Site
from probgm.priors.factors import CORRELATION

_KNOWN = 1e12  # the shape of a Gamma with no spread


class Variable(NamedTuple):
    """q of a variable that a part declares for itself, with its factors in the fit's order."""

    site: Site
    arrangement: np.ndarray  # a signed permutation, or some of its columns

    @property
    def median(self) -> np.ndarray:
        return self._arranged(self.site.median)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._arranged(self.site.draw(count, rng))

    def _arranged(self, values: np.ndarray) -> np.ndarray:
        return following(values, self.arrangement, self.site.factor_axes, self.site.turning)


def aligned(draws: Draws, start: MeanField) -> Draws:
    """Match each draw's signs, order and rotation to the start, as far as the priors are blind to them."""
    draws = replace(draws, values={**draws.values, **held_correlation(start.estimate, draws.shape)})
    if start.fixed_order and start.fixed_signs:
        return draws
    estimate, size = start.estimate, start.estimate.n_factors
    match = partial(alignment, reorder=not start.fixed_order)
    groups = list(np.arange(size)[:, None]) if start.entrywise else same_views(estimate.active)
    loadings = np.concatenate([draws.values[f"{view}.w"] for view in estimate.views], axis=2)
    loadings /= np.sqrt(np.concatenate([estimate.totals(view) for view in estimate.views]))[:, None]
    reference = estimate.standardised()
    if "z" in draws.values:  # a factor prior may have turned the factors far from the start
        reference = loadings[0, -1] @ match(loadings[0, -1], reference, groups)
        reference = (loadings @ match(loadings, reference, groups)).mean(axis=(0, 1))
    rotations = match(loadings, reference, groups)
    del loadings
    return turned(draws, np.abs(rotations) if start.fixed_signs else rotations, start)


def held_correlation(estimate: Estimate, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """C for each draw, if there is a C. It is the same in all until they are turned."""
    if estimate.correlation is None:
        return {}
    return {CORRELATION: np.broadcast_to(estimate.correlation, (*shape, *estimate.correlation.shape))}


def turned(draws: Draws, rotations: np.ndarray, start: MeanField) -> Draws:
    """The draws in another basis. A prior's variables follow their factors."""
    order = np.broadcast_to(best_sources(np.abs(rotations)), (*draws.shape, rotations.shape[-1]))
    axes: dict[str, tuple[int, ...]] = {f"{view}.alpha": (-1,) for view in start.estimate.views}
    axes |= {name: site.factor_axes for name, site in start.sites.items()}
    values = {name: reordered(x, order, axes.get(name, ())) for name, x in draws.values.items()}
    for name in (name for name, site in start.sites.items() if site.turning and name in values):
        values[name] = following(draws.values[name], rotations, axes[name], turning=True)
    turning = [site for site in ("z", *(f"{view}.w" for view in start.estimate.views)) if site in values]
    values |= {site: values[site] @ rotations for site in turning}
    if CORRELATION in values and CORRELATION not in start.sites:
        values[CORRELATION] = rotations.mT @ values[CORRELATION] @ rotations
    return replace(draws, values=values)


def following(values: np.ndarray, change: np.ndarray, axes: tuple[int, ...], turning: bool) -> np.ndarray:
    """A variable after the loadings are multiplied by `change`, which may have its leading axes too."""
    if not turning:
        return reordered(values, np.abs(change).argmax(axis=-2), axes) if axes and values.size else values
    last = np.moveaxis(values, axes[0], -1)
    moved = last.reshape(*change.shape[:-2], -1, last.shape[-1]) @ change
    return np.moveaxis(moved.reshape(*last.shape[:-1], -1), -1, axes[0])


def reordered(values: np.ndarray, order: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`order` is (..., K) with the leading axes of `values`, and `axes` count from the end."""
    for axis in axes:
        last = np.moveaxis(values, axis, -1)
        index = np.expand_dims(order, tuple(range(order.ndim - 1, last.ndim - 1)))
        values = np.moveaxis(np.take_along_axis(last, index, axis=-1), -1, axis)
    return values


def summarise(draws: Draws, codings: Mapping[str, Coding]) -> Estimate:
    views, activity = {}, []
    for name, coding in codings.items():
        parts = [draws.pooled(site) for site in (f"{name}.b", f"{name}.w") if site in draws.values]
        mean, variance = (np.hstack([moment(part, axis=0) for part in parts]) for moment in (np.mean, np.var))
        tau = draws.pooled(f"{name}.tau") if f"{name}.tau" in draws.values else np.ones((1, 1))
        noise = np.broadcast_to(tau.mean(axis=0), len(mean)).copy()
        shape = noise**2 / (tau.var(axis=0) + noise**2 / _KNOWN)
        own = {site: np.median(draws.pooled(f"{name}.{site}"), axis=0) for site in coding.family.variables}
        terms = mean.shape[1] - parts[-1].shape[-1]
        views[name] = ViewEstimate(
            mean,
            variance,
            noise,
            shape,
            residual(coding, mean, terms, noise, own),
            own,
            not coding.family.has_noise,
        )
        activity.append(np.sqrt((mean**2 + variance).mean(axis=0))[terms:])
    factors = (draws.pooled("z").mean(axis=0), draws.pooled("z").std(axis=0)) if "z" in draws.values else None
    normal = factors is None and CORRELATION in draws.values
    correlation = draws.pooled(CORRELATION).mean(axis=0) if normal else None
    return Estimate(views, np.array(activity), factors=factors, correlation=correlation)


def as_estimate(draw: Mapping[str, np.ndarray], codings: Mapping[str, Coding]) -> Estimate:
    """One draw, as an estimate with no uncertainty."""
    return summarise(Draws({name: x[None, None] for name, x in draw.items()}, ""), codings)


def as_sites(estimate: Estimate, model: Settings, codings: Mapping[str, Coding]) -> dict[str, np.ndarray]:
    """The reverse: the posterior means, as values for the sites that belong to no sample."""
    values = {}
    for (name, view), activity in zip(estimate.views.items(), estimate.activity, strict=True):
        values[f"{name}.w"] = estimate.loadings(name)
        if model.intercept:
            values[f"{name}.b"] = view.mean[:, : estimate.n_terms]
        if codings[name].family.has_noise:
            values[f"{name}.tau"] = view.noise[: 1 if model.noise.per == "view" else None]
        values |= {f"{name}.{site}": x for site, x in view.variables.items()}
        if model.prior.conjugate:
            values[f"{name}.alpha"] = activity**-2
    if model.factor_prior.correlated_normal and estimate.n_factors > 1:
        values[CORRELATION] = estimate.factor_correlations
    return values


def identified(draws: Draws, estimate: Estimate, model: Settings) -> dict[str, np.ndarray]:
    """What convergence is judged on: each feature's shared variance, a covariance, and the other variables.

    The loadings count where a user's prior may leave a symmetry that no alignment removes. A variable that
    may have an entry for each factor is sorted along that axis, as near twins can swap between draws.
    """
    built_in = (model.prior.conjugate or model.prior.spike_and_slab) and "z" not in draws.values
    skipped = {"z", CORRELATION, *model.prior.unidentified}
    by_view = {
        *model.prior.unidentified,
        *"w" * built_in,
        *["alpha"] * model.prior.conjugate,
    }
    skipped |= {f"{view}.{site}" for view in estimate.views for site in by_view}
    values = {name: x for name, x in draws.values.items() if name not in skipped}
    for name in values.keys() - {f"{view}.{site}" for view in estimate.views for site in ("w", "b", "tau")}:
        for axis in 2 + np.flatnonzero(np.equal(values[name].shape[2:], estimate.n_factors)):
            values[name] = np.sort(values[name], axis)
    for view in estimate.views:
        loadings = draws.values[f"{view}.w"]
        values[f"{view}.variance"] = np.einsum("csdk,csdk->csd", loadings, loadings)
        values[f"{view}.covariance"] = np.einsum("csdk,csdk->csd", loadings[:, :, 1:], loadings[:, :, :-1])
    return values
