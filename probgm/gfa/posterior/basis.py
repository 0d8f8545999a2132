"""A posterior with its factors rotated, or with only some of them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.alignment import same_views, varimax
from probgm.gfa.posterior.draws import Variable, reordered
from probgm.inference.draws import Draws
from probgm.priors.factors import CORRELATION

_VARIMAX_STEPS = 1000


def varimax_transform(estimate: Estimate, fixed: int) -> np.ndarray:
    """T for W -> W T and z -> T^-1 z. It leaves the first `fixed` factors, and sorts and signs the rest.

    Only factors with the same views mix. They are first made uncorrelated, so each keeps its unit variance.
    """
    size = estimate.n_factors
    groups = [fixed + group for group in same_views(estimate.active[:, fixed:])]
    covariance, transform = estimate.factor_root @ estimate.factor_root.T, np.eye(size)
    for group in groups:
        strengths, axes = np.linalg.eigh(covariance[np.ix_(group, group)])
        transform[np.ix_(group, group)] = axes * np.sqrt(strengths) @ axes.T
    transform = transform @ varimax(estimate.standardised() @ transform, groups, _VARIMAX_STEPS)
    arrangement = rotated(estimate, transform).arrangement()
    transform[:, fixed:] = transform @ arrangement[:, arrangement[fixed:].any(axis=0)]
    return transform


def rotated(estimate: Estimate, transform: np.ndarray) -> Estimate:
    """For W T. A view's loadings on different factors count as uncorrelated, as in any `Estimate`."""
    turned = estimate.in_basis(transform)
    views = {name: replace(view, inclusion=None) for name, view in turned.views.items()}
    # The activity stays in proportion to the loadings' root mean square.
    squares = estimate.activity**2 @ transform**2 * _sizes(turned) / (_sizes(estimate) @ transform**2)
    factors = estimate.factors and moved(estimate.factors, np.linalg.inv(transform).T)
    return replace(turned, views=views, activity=np.sqrt(squares), factors=factors)


def selected(estimate: Estimate, kept: np.ndarray, study: Study, pooled: bool, sampled: bool) -> Estimate:
    """The variance of the other factors joins the residual, and a view's noise or else its signal."""
    fewer, views = estimate.arranged(np.eye(estimate.n_factors)[:, kept]), {}
    for name, view in fewer.views.items():
        lost = np.maximum(estimate.totals(name) - fewer.totals(name), 0)
        if not sampled:  # the effects stay as uncertain as those factors made them
            is_term = np.arange(view.mean.shape[1]) < estimate.n_terms
            view = replace(view, variance=view.variance + np.outer(lost, is_term) / study.n_samples)
        if study.codings[name].family.has_noise:
            lost = np.full_like(lost, lost.mean()) if pooled else lost
            view = replace(view, noise=1 / (1 / view.noise + lost))
        else:
            view = replace(view, dropped=lost + (0 if view.dropped is None else view.dropped))
        views[name] = replace(view, residual=view.residual + lost)
    return replace(fewer, views=views)


def rotated_draws(draws: Draws, estimate: Estimate, transform: np.ndarray) -> Draws:
    """Of the loadings, effects, noise and factors. A prior's variables belong to the fitted basis."""
    values = _shared_by_bases(draws, estimate)
    values |= {f"{view}.w": draws.values[f"{view}.w"] @ transform for view in estimate.views}
    if CORRELATION in draws.values:
        inverse = np.linalg.inv(transform)
        values[CORRELATION] = inverse @ draws.values[CORRELATION] @ inverse.T
    if "z" in draws.values:
        values["z"] = draws.values["z"] @ np.linalg.inv(transform).T
    return replace(draws, values=values)


def selected_draws(
    draws: Draws, estimate: Estimate, kept: np.ndarray, variables: Mapping[str, Variable]
) -> Draws:
    """As `selected`, for each draw. A prior's variables stay if they are known to follow the factors."""
    axes = {name: variable.site.factor_axes for name, variable in variables.items()}
    own = [f"{view}.{site}" for view in estimate.views for site in ("w", "alpha", "share", "slab")]
    axes = dict.fromkeys([*own, "z"], (-1,)) | axes | {CORRELATION: (-2, -1)}
    values = _shared_by_bases(draws, estimate)
    values |= {name: reordered(x, kept, axes[name]) for name, x in draws.values.items() if name in axes}
    for view in estimate.views:
        if (tau := values.get(f"{view}.tau")) is not None:
            lost = (np.delete(draws.values[f"{view}.w"], kept, axis=-1) ** 2).sum(axis=-1)
            values[f"{view}.tau"] = 1 / (1 / tau + lost.reshape(*tau.shape, -1).mean(axis=-1))
    return replace(draws, values=values)


def with_variances_of(draws: Draws, estimate: Estimate) -> Estimate:
    """Draws know how the loadings of different factors covary, and so their variances in any basis."""
    views = {}
    for name, view in estimate.views.items():
        parts = view.variance[:, : estimate.n_terms], draws.pooled(f"{name}.w").var(axis=0)
        views[name] = replace(view, variance=np.hstack(parts))
    factors = estimate.factors and (estimate.factors[0], draws.pooled("z").std(axis=0))
    return replace(estimate, views=views, factors=factors)


def recurrence_after(recurrence: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """(restarts, new factors): the root mean square of the cosines of the factors that each is made of."""
    weights = (transform**2).sum(axis=0)
    return np.sqrt(recurrence**2 @ transform**2 / np.where(weights > 0, weights, np.nan))


def moved(moments: tuple[np.ndarray, np.ndarray], matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and sds of independent factors, times a matrix."""
    return moments[0] @ matrix, np.sqrt(moments[1] ** 2 @ matrix**2)


def _sizes(estimate: Estimate) -> np.ndarray:
    """(views, K): sum_d E[w_dk^2]."""
    squares = (estimate.loadings(view) ** 2 + estimate.loading_variances(view) for view in estimate.views)
    return np.array([square.sum(axis=0) for square in squares])


def _shared_by_bases(draws: Draws, estimate: Estimate) -> dict[str, np.ndarray]:
    sites = [
        f"{name}.{site}" for name, view in estimate.views.items() for site in ("b", "tau", *view.variables)
    ]
    return {site: draws.values[site] for site in sites if site in draws.values}
