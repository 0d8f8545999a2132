"""Diagnostics that need no particular model: convergence, R-hat, ESS, Pareto k and serial correlation."""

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
_SUSPECTS = 16  # entries that go to ArviZ, by each of the screen's two scores
_BLOCK = 512  # entries screened together
_QUANTILE_DRAWS = 100


class Finding(NamedTuple):
    """The outcome of one check of a fit.

    Attributes
    ----------
    check : str
        The check's name, such as "convergence" or "r_hat".
    status : {"ok", "caution", "problem"}
        A problem makes the fit untrustworthy; a caution limits what it can say.
    message : str
        What was found. Where it gives advice, it has `problem` and `remedies`, as an `InputError` has.
    value : float or None
        The statistic behind it, if there is one.
    """

    check: str
    status: Literal["ok", "caution", "problem"]
    message: str
    value: float | None = None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The checks of a fit, as `fit.diagnose()` returns them. Print it to read it.

    Attributes
    ----------
    findings : tuple of Finding
        One named tuple for each check, with the `check`'s name, its `status` ("ok", "caution" or "problem"),
        a `message`, and the `value` of its statistic or None. A message that gives advice has `problem` and
        `remedies`, as an `InputError` has.
    trustworthy : bool
        Whether no check found a problem.
    verdict : str
        The findings in one sentence.

    Examples
    --------
    >>> diagnosis = pg.GFA().fit(pg.simulate_factors(waves=0).views).diagnose()
    >>> diagnosis.trustworthy
    True
    >>> diagnosis.table().loc["convergence", "message"]
    'The fit converged.'
    """

    findings: tuple[Finding, ...]

    @property
    def trustworthy(self) -> bool:
        """Whether no check found a problem. Cautions limit what a fit can say, and do not count."""
        return all(finding.status != "problem" for finding in self.findings)

    @property
    def verdict(self) -> str:
        """The findings in one sentence."""
        if not self.trustworthy:
            return "Do not trust this fit yet."
        cautious = any(finding.status == "caution" for finding in self.findings)
        return "The fit can be used, with the cautions below." if cautious else "No problem was found."

    def table(self) -> pd.DataFrame:
        """The findings as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each finding, indexed by `check`, with the columns `status`, `message` and `value`.
            A value is in its statistic's own units, and missing where a check has none.
        """
        return pd.DataFrame(self.findings).set_index("check")

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"- [{f.status}] {f.message}" for f in self.findings)])


def convergence(converged: bool, method: Method) -> Finding:
    """Whether the method met its own stopping rule, with its remedies if it did not."""
    if converged:
        return Finding("convergence", "ok", "The fit converged.")
    return Finding("convergence", "problem", Message("The fit did not converge.", *method.remedies))


def mixing(variables: Mapping[str, np.ndarray], with_size: bool = True) -> tuple[float, float]:
    """The largest R-hat and the smallest bulk ESS among the entries of (chains, draws, ...) variables.

    R-hat is split, rank-normalised and folded (Vehtari et al. 2021), so it sees chains that differ in
    location or in spread. Constant entries are passed over, but R-hat is infinite if nothing moves at all.
    ArviZ takes milliseconds for each entry, so all are screened, and it is given those that look worst.
    """
    from arviz_stats.base import array_stats

    flat = [x.reshape(*x.shape[:2], -1) for x in variables.values() if x.any()]  # not structural zeros
    if not flat:
        return 1.0, math.inf
    blocks = (x[..., first : first + _BLOCK] for x in flat for first in range(0, x.shape[2], _BLOCK))
    suspects = _suspects(np.concatenate([_suspects(block) for block in blocks], axis=2))
    chains = suspects if len(suspects) > 1 else _halves(suspects)  # ArviZ needs two, of four draws each
    if not suspects.size or chains.shape[1] < 4:
        return math.inf, 1.0
    with np.errstate(divide="ignore", invalid="ignore"):  # frozen chains have no variance within them
        r_hats = array_stats.rhat(chains, chain_axis=0, draw_axis=1, method="rank")
    sizes = array_stats.ess(suspects, chain_axis=0, draw_axis=1, method="bulk") if with_size else math.nan
    return float(np.fmax.reduce(r_hats, initial=1.0)), float(np.min(sizes))


def _halves(values: np.ndarray) -> np.ndarray:
    """Each chain as two."""
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _suspects(values: np.ndarray) -> np.ndarray:
    """The entries of (chains, draws, entries) whose half chains disagree most, and those that move slowest.

    Both scores are of the indicators of being below a quantile, so they are as robust as ranks are: the
    variance of their means between half chains, and how seldom they change from one draw to the next.
    """
    values = values[..., values.max(axis=(0, 1)) > values.min(axis=(0, 1))]
    if values.shape[2] <= 2 * _SUSPECTS:
        return values
    halves = _halves(values)
    some = np.sort(np.concatenate(halves[:, :: max(1, values[..., 0].size // _QUANTILE_DRAWS)]), axis=0)
    low, middle, high = (some[int(share * len(some))] for share in (0.15, 0.5, 0.85))
    disagreement, persistence = np.zeros((2, values.shape[2]))
    for below in (halves <= low, halves <= middle, halves < high):  # ties fall both ways, for discrete values
        shares = below.mean(axis=1)
        variance = shares.mean(axis=0) * (1 - shares.mean(axis=0))
        changes = (below[:, 1:] != below[:, :-1]).mean(axis=(0, 1))
        disagreement += shares.var(axis=0) / (variance + 1e-12)
        persistence += (variance - changes / 2) / (variance + 1e-12)
    return values[..., np.union1d(*(np.argsort(x)[-_SUSPECTS:] for x in (disagreement, persistence)))]


def has_mixed(variables: Mapping[str, np.ndarray]) -> bool:
    return mixing(variables, with_size=False)[0] < MOST_R_HAT


def draw_findings(draws: Draws, identified: Mapping[str, np.ndarray]) -> list[Finding]:
    """R-hat, ESS and divergences for chains; Pareto k for a variational posterior."""
    if not draws.stats:
        return [] if draws.pareto_k is None or draws.corrected else [_pareto_finding(draws.pareto_k)]
    r_hat, size = mixing(identified)
    findings = [_r_hat_finding(r_hat), _ess_finding(size)]
    return [*findings, _divergences(draws.stats["diverging"])] if "diverging" in draws.stats else findings


def _r_hat_finding(r_hat: float) -> Finding:
    if r_hat < MOST_R_HAT:
        return Finding("r_hat", "ok", f"The chains agree: R-hat is at most {r_hat:.3f}.", r_hat)
    message = Message(f"The chains disagree: R-hat reaches {r_hat:.3g}.", *Sampler.remedies)
    return Finding("r_hat", "problem", message, r_hat)


def _ess_finding(size: float) -> Finding:
    if size >= _LEAST_ESS:
        return Finding("ess", "ok", f"The effective sample size (ESS) is at least {size:.0f}.", size)
    remedy = Remedy("Take more {draws}.", draws=...)
    return Finding(
        "ess", "caution", Message(f"The effective sample size (ESS) falls to {size:.0f}.", remedy), size
    )


def _divergences(diverging: np.ndarray) -> Finding:
    count = int(diverging.sum())
    found = f"There were {count} divergences in {diverging.size} draws."
    if not count:
        return Finding("divergences", "ok", found, count)
    message = Message(found, Remedy("Raise {target_accept} in pg.NUTS.", target_accept=...))
    return Finding("divergences", "problem" if diverging.mean() > 0.01 else "caution", message, count)


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail shape of the importance ratios p / q, as PSIS estimates it (Zhang and Stephens 2009).

    It is ArviZ's estimate, computed here because every SVI fit needs it: importing
    `arviz_stats` takes as long as a small fit (0.7 s and 48 MB), and from version 1 it loads JAX.
    """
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


def _pareto_finding(k: float) -> Finding:
    if k < 0.7:
        return Finding(
            "pareto_k", "ok", f"Pareto k is {k:.2f}: the approximation is close to the posterior.", k
        )
    message = (
        f"Pareto k is {k:.1f}, above 0.7, as is usual with many parameters: the approximation is not the "
        "joint posterior."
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
