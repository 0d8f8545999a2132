"""Whether to trust a factor fit."""

import numpy as np

from probgm.data.views import place_of
from probgm.errors import listed
from probgm.gfa.cavi.problem import INTERCEPT_SD
from probgm.gfa.cavi.solve import AUTOMATIC_LIMIT
from probgm.gfa.posterior.density import log_density
from probgm.gfa.posterior.draws import as_estimate, identified
from probgm.gfa.posterior.near_duplicates import Pair, column_name, near_copies
from probgm.gfa.posterior.uncertainty import CORRECTED
from probgm.gfa.result import FactorFit
from probgm.inference.diagnostics import (
    Diagnosis,
    Finding,
    convergence,
    draw_findings,
    pareto_finding,
    pareto_k,
    serial_correlation,
)
from probgm.inference.methods import ClosedForm
from probgm.priors.ard import ARD

_RECURS = 0.9  # the cosine with another restart's span
_RATIO_DRAWS = 200
_RATIO_CELLS = 2e5  # each ratio is a pass over the data


def warnings_on(fit: FactorFit, copies: list[Pair]) -> tuple[str, ...]:
    """What a user must be told without asking."""
    findings = convergence(fit.converged, fit.run.method), _room(fit)
    return (
        *fit.study.notes,
        *_near_copies(fit, copies),
        *(finding.message for finding in findings if finding.status != "ok"),
    )


def diagnose(fit: FactorFit) -> Diagnosis:
    findings = [convergence(fit.converged, fit.run.method), _room(fit), _restarts(fit), *_equal_noise(fit)]
    if fit.draws is not None:
        findings += draw_findings(
            fit.draws, identified(fit.draws, fit.estimate), CORRECTED in fit.draws.approximation
        )
    elif (ratios := _log_ratios(fit)) is not None:
        findings.append(pareto_finding(pareto_k(ratios), corrected=True))
    # Factors carry most of any dependence between rows; without any, the first columns stand in.
    series = [
        fit.factors.to_numpy(),
        *(view.values[:, :20] for view in fit.study.samples.views.values() if view.offset is None),
    ]
    findings.append(serial_correlation(np.hstack(series), "the factors and features"))
    notes = *fit.study.notes, *_near_copies(fit, near_copies(fit))
    return Diagnosis((*findings, *(Finding("data", "caution", note) for note in notes)))


def _near_copies(fit: FactorFit, copies: list[Pair]) -> list[str]:
    pairs = [
        " and ".join(f"{listed([column_name(fit, feature)])} of {place_of(feature[0])}" for feature in pair)
        for pair in copies
    ]
    if not pairs:
        return []
    return [
        f"These columns are nearly duplicates, and can take a factor of their own: "
        f"{'; '.join(pairs[:5])}. Keep one of each pair."
    ]


def _room(fit: FactorFit) -> Finding:
    bound = fit.max_factors
    if fit.n_factors == bound and (fit.model.max_factors or bound == AUTOMATIC_LIMIT):
        message = f"All {bound} factors allowed are in use, and there may be more. Raise max_factors."
        return Finding("factors", "caution", message, bound)
    return Finding(
        "factors", "ok", f"{fit.n_factors} of the {bound} factors allowed are in use.", fit.n_factors
    )


def _equal_noise(fit: FactorFit) -> list[Finding]:
    if fit.model.noise.per != "view" or not fit.model.scale:
        return []
    message = (
        "Standardising makes the features' noise unequal, and with one noise level a view, spare factors "
        "absorb the difference. Use scale=False, or the default noise."
    )
    return [Finding("noise", "caution", message)]


def _restarts(fit: FactorFit) -> Finding:
    elbos = fit.run.restart_elbos
    if len(elbos) == 1:
        return Finding(
            "restarts", "ok", "There was one start. Fit with restarts=5 to see which factors recur."
        )
    unstable = int((fit.run.recurrence < _RECURS).any(axis=0).sum())
    spread = f"Their ELBOs are within {np.ptp(elbos):.1f}."
    if not unstable:
        return Finding("restarts", "ok", f"Every factor recurs in all {len(elbos)} restarts. {spread}", 0)
    message = f"{unstable} factors do not recur in all {len(elbos)} restarts: see `recurrence`. {spread}"
    return Finding("restarts", "caution", message, unstable)


def _log_ratios(fit: FactorFit) -> np.ndarray | None:
    """log p - log q of the loadings and noise, up to a constant, with the factors and alpha summed out."""
    model, samples = fit.model, fit.study.samples
    cells = sum(view.values.size for view in samples.views.values())
    if (
        type(model.prior) is not ARD
        or not isinstance(fit.run.method, ClosedForm)
        or not 0 < cells <= _RATIO_CELLS
    ):
        return None
    rng, terms, ratios = np.random.default_rng(0), fit.estimate.n_terms, np.zeros(_RATIO_DRAWS)
    for index in range(_RATIO_DRAWS):
        draw = {}
        for name, view in fit.estimate.views.items():
            variances = fit.study.variances[name]
            noise = rng.standard_normal(view.mean.shape)
            draw[f"{name}.b"], draw[f"{name}.w"] = b, w = np.split(
                view.mean + noise * np.sqrt(view.variance), [terms], 1
            )
            shape, rate = model.prior.hyperprior(variances.mean())
            ratios[index] += ((noise**2).sum() - (b**2).sum() / INTERCEPT_SD**2 / variances.mean()) / 2
            ratios[index] -= (shape + len(w) / 2) * np.log(rate + (w**2).sum(axis=0) / 2).sum()
            if fit.study.codings[name].likelihood != "bernoulli":
                shape, rate = model.noise.hyperprior(variances)
                own, mean = view.noise_shape[: len(rate)], view.noise[: len(rate)]
                draw[f"{name}.tau"] = tau = rng.gamma(own, mean / own)
                ratios[index] += (shape - own) @ np.log(tau) - (rate - own / mean) @ tau
        ratios[index] += log_density(as_estimate(draw, fit.study.codings), fit.study.codings, samples).sum()
    return ratios
