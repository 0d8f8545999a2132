"""Whether to trust a factor fit."""

from collections.abc import Iterable, Iterator

import numpy as np

from probgm.errors import Message, Remedy
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import AUTOMATIC_LIMIT
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.suitability import SERIAL
from probgm.gfa.posterior.uncertainty import leverages
from probgm.gfa.settings import Settings
from probgm.inference.diagnostics import (
    Finding,
)

RECURS = 0.9  # the cosine with another fit's span
_MOST_UNKNOWN = 0.5
_MOST_LEVERAGE = 0.9
_SAMPLES_A_FACTOR = 5


def factor_limit(model: Settings, estimate: Estimate, bound: int) -> Finding:
    n_factors = estimate.n_factors if model.prior.conjugate else int(estimate.active.any(axis=0).sum())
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
    unstable = int((recurrence < RECURS).any(axis=0).sum())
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


def independent_rows(study: Study, notes: Iterable[str]) -> Finding:
    """The fit looked, and left a note, which a fit without its data still has."""
    for note in notes:
        if note.startswith(SERIAL):
            return Finding("serial_correlation", "problem", note)
    found = "The residuals of neighbouring rows look independent."
    return Finding(
        "serial_correlation", "ok", found if study.timeline is None else "The samples' times are modelled."
    )


def first_order(model: Settings, estimate: Estimate, n_samples: int) -> Finding:
    """Whether the factors are known well enough for mean field's intervals to be corrected to first order."""
    leverage, covariance = leverages(estimate)
    unknown = float(covariance.diagonal()[estimate.active.any(axis=0)].max(initial=0))
    own = max(float(each.max()) for each in leverage.values())
    if unknown > _MOST_UNKNOWN:
        found = f"The data leave {unknown:.0%} of a factor's variance unknown"
    elif own > _MOST_LEVERAGE:
        found = f"One feature fixes {own:.0%} of a factor by itself"
    elif (used := int(estimate.active.any(axis=0).sum())) * _SAMPLES_A_FACTOR > n_samples:
        found = f"There are {used} factors for {n_samples} samples"
    else:
        message = f"The data fix at least {1 - unknown:.0%} of each factor's variance."
        return Finding("approximation", "ok", message, unknown)
    remedy = Remedy(
        "Check them with a sampler, such as {method}.", method="gibbs" if "gibbs" in model.methods else "nuts"
    )
    return Finding(
        "approximation",
        "caution",
        Message(f"{found}, so these intervals and `active` are too sure.", remedy),
        unknown,
    )
