"""Whether to trust a factor fit."""

from collections.abc import Iterator

import numpy as np

from probgm.errors import Message, Remedy
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import AUTOMATIC_LIMIT
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.density import log_density
from probgm.gfa.posterior.draws import as_estimate, held_correlation
from probgm.gfa.settings import INTERCEPT_SD, Settings
from probgm.inference.diagnostics import (
    Finding,
    pareto_finding,
    pareto_k,
    serial_correlation,
)

_RECURS = 0.9  # the cosine with another restart's span
_RATIO_DRAWS = 200
_RATIO_CELLS = 2e5  # each ratio is a pass over the data


def factor_limit(model: Settings, n_factors: int, bound: int) -> Finding:
    if n_factors == bound and (model.max_factors or bound == AUTOMATIC_LIMIT):
        problem = f"All {bound} factors allowed are in use, and there may be more."
        return Finding(
            "factors", "caution", Message(problem, Remedy("Raise {max_factors}.", max_factors=...)), bound
        )
    return Finding("factors", "ok", f"{n_factors} of the {bound} factors allowed are in use.", n_factors)


def equal_noise(model: Settings) -> Iterator[Finding]:
    if model.noise.per == "view" and model.scale:
        message = Message(
            "Standardising makes the features' noise unequal, and with one noise level a view, spare factors "
            "absorb the difference.",
            Remedy("Use {scale}, or the default noise.", scale=False),
        )
        yield Finding("noise", "caution", message)


def restarts(elbos: np.ndarray, recurrence: np.ndarray) -> Finding:
    if len(elbos) == 1:
        remedy = Remedy("Fit with {restarts} to see which factors recur.", restarts=5)
        return Finding("restarts", "ok", Message("There was one start.", remedy))
    unstable = int((recurrence < _RECURS).any(axis=0).sum())
    spread = f"Their ELBOs are within {np.ptp(elbos):.1f}."
    if not unstable:
        return Finding("restarts", "ok", f"Every factor recurs in all {len(elbos)} restarts. {spread}", 0)
    problem = f"{unstable} factors do not recur in all {len(elbos)} restarts. {spread}"
    return Finding(
        "restarts",
        "caution",
        Message(problem, Remedy("See the fit's {recurrence}.", recurrence=...)),
        unstable,
    )


def independent_rows(study: Study, factors: np.ndarray) -> Finding:
    """Factors carry most of any dependence between rows; without any, the first columns stand in."""
    columns = (view.values[:, :20] for view in study.samples.views.values() if view.family.conjugate)
    return serial_correlation(np.hstack([factors, *columns]), "the factors and features")


def mean_field_accuracy(model: Settings, study: Study, estimate: Estimate) -> Iterator[Finding]:
    """Pareto k of log p - log q of the loadings and noise, with the factors and alpha summed out."""
    samples = study.samples
    if (
        not (model.prior.conjugate and model.is_gaussian)  # under a link, the density is only a bound
        or not 0 < sum(v.values.size for v in samples.views.values()) <= _RATIO_CELLS
    ):
        return
    rng, terms, ratios = np.random.default_rng(0), estimate.n_terms, np.zeros(_RATIO_DRAWS)
    for index in range(_RATIO_DRAWS):
        draw = held_correlation(estimate, ())
        for name, view in estimate.views.items():
            variances = study.variances[name]
            noise = rng.standard_normal(view.mean.shape)
            draw[f"{name}.b"], draw[f"{name}.w"] = b, w = np.split(
                view.mean + noise * np.sqrt(view.variance), [terms], 1
            )
            shape, rate = model.prior.hyperprior(variances.mean())
            ratios[index] += ((noise**2).sum() - (b**2).sum() / INTERCEPT_SD**2 / variances.mean()) / 2
            ratios[index] -= (shape + len(w) / 2) * np.log(rate + (w**2).sum(axis=0) / 2).sum()
            shape, rate = model.noise.hyperprior(variances)
            own, mean = view.noise_shape[: len(rate)], view.noise[: len(rate)]
            draw[f"{name}.tau"] = tau = rng.gamma(own, mean / own)
            ratios[index] += (shape - own) @ np.log(tau) - (rate - own / mean) @ tau
        ratios[index] += log_density(as_estimate(draw, study.codings), study.codings, samples).sum()
    yield pareto_finding(pareto_k(ratios), corrected=True)
