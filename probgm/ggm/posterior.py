"""Draws from an approximate posterior, for ArviZ."""

from typing import Any

import numpy as np
from scipy.stats import wishart

from probgm.errors import InputError
from probgm.ggm.fitting import fitted_rows
from probgm.ggm.networks import partial_correlations
from probgm.ggm.result import MixtureFit
from probgm.ggm.rows import Rows
from probgm.ggm.state import Mixture, outer, pack, symmetric
from probgm.inference.export import to_arviz

_MOST_VALUES = 250_000_000  # 2 GB

_CONJUGATE = (
    "Dirichlet and normal-Wishart posterior of the selected subgroups without the penalty, given their "
    "responsibilities. It leaves out the uncertainty of memberships and of the selection."
)
_VARIATIONAL = (
    "Variational posterior at the selected subgroups and lambdas. The penalty is a spike at zero, so "
    "intervals for weak edges are too narrow."
)


def export(fit: MixtureFit, draws: int, seed: int) -> Any:
    """The draws in the data's units, with the pointwise log likelihood of the samples that were fitted."""
    data, scaling = fit.data, fit.data.scaling
    fitted = np.sort(data.fitted)
    rows = Rows(data.values, data.labels).take(fitted)
    most = _MOST_VALUES // (3 * fit.mixture.values.size + len(rows))
    if draws > most:
        raise InputError(f"{draws} draws of this fit would take over 2 GB. Ask for at most {most}.")

    sites = (
        _conjugate_draws(fit, draws, seed)
        if fit.approximation is None
        else fit.approximation.sample(draws, seed)
    )
    weights, means, precisions = sites["weights"], sites["means"], symmetric(sites["precisions"])
    log_likelihood = np.array(
        [
            rows.log_density(Mixture.of(w, pack(m, t)))
            for w, m, t in zip(weights, means, precisions, strict=True)
        ]
    )
    names = fit.variables.to_numpy()
    matrix = ("group", "row", "column")
    return to_arviz(
        posterior={
            "weights": weights[:, fit.order],
            "means": scaling.centre + scaling.spread * means[:, fit.order],
            "precisions": precisions[:, fit.order] / outer(scaling.spread),
            "partial_correlations": partial_correlations(precisions[:, fit.order]),
        },
        log_likelihood={"x": log_likelihood + scaling.log_jacobian(rows.values)},
        observed={"x": scaling.centre + scaling.spread * rows.values},
        coords={
            "group": np.arange(fit.n_groups),
            "observation": data.samples[fitted].to_numpy(),
            "variable": names,
            "row": names,
            "column": names,
        },
        dims={
            "weights": ("group",),
            "means": ("group", "variable"),
            "precisions": matrix,
            "partial_correlations": matrix,
            "x": ("observation", "variable"),
        },
        approximation=_CONJUGATE if fit.approximation is None else _VARIATIONAL,
    )


def _conjugate_draws(fit: MixtureFit, draws: int, seed: int) -> dict[str, np.ndarray]:
    """Theta_k ~ Wishart(n_k - 1, (n_k S_k)^-1), mu_k ~ N(mean_k, (n_k Theta_k)^-1), in the solver's order.

    A subgroup with fewer than 2 p samples makes up the number with samples from its sparse estimate.
    """
    rng, objective = np.random.default_rng(seed), fit.solution.objective
    mixture = fit.solution.state.distinct(objective).mixture
    moments = objective.floored(fitted_rows(fit.data).expect(mixture)[0])
    k, p = moments.means.shape
    precisions = np.empty((draws, k, p, p))
    for group, count in enumerate(moments.counts):
        borrowed = max(2 * p - count, 0)
        scatter = count * moments.covariances[group] + borrowed * mixture.covariances[group]
        scale = symmetric(np.linalg.inv(scatter))
        precisions[:, group] = wishart.rvs(count + borrowed - 1, scale, draws, rng)
    noise = np.linalg.solve(np.linalg.cholesky(precisions).mT, rng.standard_normal((draws, k, p, 1)))[..., 0]
    return {
        "weights": rng.dirichlet(moments.counts + 1, draws),
        "means": moments.means + noise / np.sqrt(moments.counts)[:, None],
        "precisions": precisions,
    }
