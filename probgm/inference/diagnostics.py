"""Checks of a fit that need no particular model, each answered in plain words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from probgm.errors import Message, Remedy
from probgm.inference.draws import Draws
from probgm.inference.methods import Method, Sampler

MOST_R_HAT = 1.05
_LEAST_ESS = 100
_MOST_CHECKED = 300  # entries of one variable


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "caution", "problem"]
    message: str
    value: float | None = None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Print it to read it. A "problem" makes the fit untrustworthy; a "caution" limits what it can say."""

    findings: tuple[Finding, ...]

    @property
    def trustworthy(self) -> bool:
        return all(finding.status != "problem" for finding in self.findings)

    @property
    def verdict(self) -> str:
        if not self.trustworthy:
            return "Do not trust this fit yet."
        cautious = any(finding.status == "caution" for finding in self.findings)
        return "The fit can be used, with the cautions below." if cautious else "No problem was found."

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.findings).set_index("check")

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"- [{f.status}] {f.message}" for f in self.findings)])


def convergence(converged: bool, method: Method) -> Finding:
    if converged:
        return Finding("convergence", "ok", "The fit converged.")
    return Finding("convergence", "problem", Message("The fit did not converge.", *method.remedies))


def mixing(variables: Mapping[str, np.ndarray]) -> tuple[float, float]:
    """The worst split R-hat and effective sample size of (chains, draws, ...) variables, on their ranks."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
    from scipy.special import ndtri

    r_hats, sizes = [1.0], [math.inf]
    for values in variables.values():
        flat = values.reshape(values.shape[0] * values.shape[1], -1)
        flat = flat[:, :: max(1, flat.shape[1] // _MOST_CHECKED)]
        flat = flat[:, np.ptp(flat, axis=0) > 0]
        if flat.size:
            scores = ndtri((flat.argsort(axis=0).argsort(axis=0) + 0.5) / len(flat)).reshape(
                *values.shape[:2], -1
            )
            r_hats.append(split_gelman_rubin(scores).max())
            sizes.append(np.abs(effective_sample_size(scores)).min())
    return float(max(r_hats)), float(min(sizes))


def draw_findings(
    draws: Draws, identified: Mapping[str, np.ndarray], corrected: bool = False
) -> list[Finding]:
    """R-hat, ESS and divergences for chains; Pareto k for a variational posterior."""
    if not draws.stats:
        return [] if draws.pareto_k is None else [pareto_finding(draws.pareto_k, corrected)]
    r_hat, size = mixing(identified)
    findings = [
        Finding("r_hat", "ok", f"The chains agree: R-hat is at most {r_hat:.3f}.", r_hat)
        if r_hat < MOST_R_HAT
        else Finding(
            "r_hat",
            "problem",
            Message(f"The chains disagree: R-hat reaches {r_hat:.2f}.", *Sampler.remedies),
            r_hat,
        ),
        Finding("ess", "ok", f"The effective sample size (ESS) is at least {size:.0f}.", size)
        if size >= _LEAST_ESS
        else Finding(
            "ess",
            "caution",
            Message(
                f"The effective sample size (ESS) falls to {size:.0f}.",
                Remedy("Take more {draws}.", draws=...),
            ),
            size,
        ),
    ]
    if "diverging" in draws.stats:
        diverging = draws.stats["diverging"]
        count = int(diverging.sum())
        message = f"There were {count} divergences in {diverging.size} draws."
        status: Literal["ok", "caution", "problem"] = "ok"
        if count:
            status = "problem" if diverging.mean() > 0.01 else "caution"
            message = Message(message, Remedy("Raise {target_accept} in pg.NUTS.", target_accept=...))
        findings.append(Finding("divergences", status, message, count))
    return findings


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail shape of the importance ratios p / q, as PSIS estimates it (Zhang and Stephens 2009)."""
    ordered = np.sort(log_ratios) - log_ratios.max()
    n = math.ceil(min(len(ordered) / 5, 3 * math.sqrt(len(ordered))))
    excess = np.exp(np.maximum(ordered[-n:], -700)) - math.exp(max(ordered[-n - 1], -701))
    quartile = excess[int(n / 4 + 0.5) - 1]
    if quartile <= 0:
        return 0.0  # the ratios are equal, so q is exact
    grid = 30 + math.isqrt(n)
    slopes = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-slopes[:, None] * excess).mean(axis=1)
    slope = softmax(n * (np.log(-slopes / shapes) - shapes - 1)) @ slopes
    return float((n * np.log1p(-slope * excess).mean() + 5) / (n + 10))


def pareto_finding(k: float, corrected: bool = False) -> Finding:
    """`corrected` says that single intervals do not rest on the approximation that k judges."""
    if k < 0.7:
        return Finding(
            "pareto_k", "ok", f"Pareto k is {k:.2f}: the approximation is close to the posterior.", k
        )
    message = (
        f"Pareto k is {k:.1f}, above 0.7, as is usual with many parameters: the approximation is not the "
        "joint posterior."
    )
    if corrected:
        return Finding(
            "pareto_k", "ok", Message(message, "For statements about many at once, use a sampler."), k
        )
    return Finding(
        "pareto_k",
        "caution",
        Message(f"{message} Its intervals may be wrong.", "Check them with a sampler."),
        k,
    )


def serial_correlation(series: np.ndarray, what: str) -> Finding:
    """Whether the columns of `series` (rows in the data's order) depend on the row before."""
    centred = series - series.mean(axis=0)
    lagged = (centred[1:] * centred[:-1]).sum(axis=0) / np.maximum((centred**2).sum(axis=0), 1e-300)
    worst = float(np.abs(lagged).max(initial=0.0))
    if worst < max(0.2, 4.2 / math.sqrt(len(series))):
        return Finding("serial_correlation", "ok", "Neighbouring rows look independent.", worst)
    message = Message(
        f"The rows are serially correlated (up to {worst:.2f} at lag 1 in {what}). If they are sorted by "
        "some class, that is harmless. If they are a time series, intervals are too narrow and noise may "
        "pass for structure.",
        Remedy("Cross-validate or resample by {blocks}.", blocks=...),
    )
    return Finding("serial_correlation", "caution", message, worst)
