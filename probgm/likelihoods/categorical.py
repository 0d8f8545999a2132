"""A class label as a view: one column for each class, with a softmax across them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

from probgm.data.arrays import namespace
from probgm.errors import InputError, listed
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Cells, Expansion, Family, Signal, Start, Summation, normal_quadrature
from probgm.likelihoods.quadrature import LEAST_VARIANCE, balanced_normals

MOST_CLASSES = 1000
_PAIRS = 16, 64  # the fewest and the most of the opposite draws that stand for a normal signal


@dataclass(frozen=True)
class Categorical(Likelihood):
    """A sample's class has the probabilities softmax(signal). "categorical" stands for it.

    The view is one column of labels, or a column of 0 and 1 for each class. Results are by class.
    """

    def distribution(self, signal: Any) -> Any:
        from probgm.likelihoods.distributions import OneHot

        return OneHot(signal)

    def family(self) -> Family:
        return CategoricalFamily(self)


class CategoricalFamily(Family):
    name = "categorical"
    value_range = (0, 1)
    seeds_factors = False  # one label cannot show a factor of its own; it joins those of other views
    tile_cells = 1 << 11

    def columns(self, table: Any, place: str, known: Any = None) -> Any:
        if np.ndim(table) == 2 and np.shape(table)[1] > 1:
            return _checked_indicators(table, place)
        labels = pd.DataFrame(table).iloc[:, 0]
        if known is None and not 1 < (count := labels.nunique()) <= min(MOST_CLASSES, labels.count() - 1):
            problem = f"There are {count} classes among the {labels.count()} labels of {place}."
            raise InputError(problem, f"Give from 2 to {MOST_CLASSES} classes that samples share.")
        classes = labels.astype("category").cat.categories if known is None else known
        if len(unknown := labels[labels.notna() & ~labels.isin(classes)].unique()):
            raise InputError(f"The fit has no class {listed(unknown)} in {place}.", "Mark those as missing.")
        codes = classes.get_indexer(labels)[:, None]
        indicators = np.where(codes < 0, np.nan, codes == np.arange(len(classes)))
        return pd.DataFrame(indicators, labels.index, classes)

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        missing = np.isnan(values)
        one = (values == 1).sum(axis=1, keepdims=True) == 1
        right = one & ((values == 0) | (values == 1)).all(axis=1, keepdims=True)
        return ~missing & ~right, "one column of labels, or rows with a single 1 among 0s"

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        return self, Start(np.log(np.where(mean > 0, mean, 1)), (mean > 0) & (mean < 1))

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """f(s) = y's - log sum exp(s).

        The expectations are over fixed draws of independent signals, and -E f'' is by Stein's identity. The C
        signals are centred and so correlate at -1 / (C - 1), which widens their contrasts as a variance
        C / (C - 1) times larger would.
        """
        xp, widening = namespace(mean), mean.shape[1] / max(mean.shape[1] - 1, 1)
        sd, draws = (
            xp.sqrt(widening * variance + LEAST_VARIANCE),
            balanced_normals(int(np.clip(mean.shape[1], *_PAIRS)), mean.shape[1])[:, None],
        )
        logs = mean + sd * draws
        top = logs.max(axis=2, keepdims=True)
        totals = top + xp.log(xp.exp(logs - top).sum(axis=2, keepdims=True))
        chances = xp.exp(logs - totals)
        known = cells.values.sum(axis=1, keepdims=True)  # 0 for a class that training lacked
        curvature = known * widening * xp.maximum((chances * draws).mean(axis=0) / sd, 0)
        fit = cells.by_row(cells.values * (mean - totals.mean(axis=0)))
        return Expansion(cells.values - known * chances.mean(axis=0), curvature, fit)

    def mean_information(self, centre: np.ndarray, sd: np.ndarray) -> np.ndarray:
        nodes, weights = normal_quadrature(21)
        chances = expit(_against_the_rest(centre[None]) + nodes[:, None] * sd)
        return weights @ (chances * (1 - chances))

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each class against the rest, scaled to sum to one."""
        (nodes, weights), (logits, sd) = normal_quadrature(21), _contrasts(signal)
        chances = expit(logits[..., None] + sd[..., None] * nodes)
        mean = chances @ weights
        spread = (chances - mean[..., None]) ** 2 @ weights
        mean /= mean.sum(axis=1, keepdims=True)
        return mean, np.sqrt(mean * (1 - mean) if noisy else spread)

    def quantile(self, signal: Signal, deviate: float) -> np.ndarray:
        logits, sd = _contrasts(signal)
        return expit(logits + deviate * sd)

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return 1.0 * rng.multinomial(1, softmax(signal, axis=-1))


def _checked_indicators(table: Any, place: str) -> Any:
    if isinstance(table, pd.DataFrame) and table.select_dtypes(["number", "bool"]).shape != table.shape:
        problem = f"There are {table.shape[1]} columns of labels in {place}."
        raise InputError(problem, "Give each its own categorical view.")
    return table


def _against_the_rest(signal: np.ndarray) -> np.ndarray:
    """logit(softmax(signal))."""
    logs = np.minimum(signal - logsumexp(signal, axis=1, keepdims=True), -1e-15)
    return logs - np.log(-np.expm1(logs))


def _contrasts(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of each class's logit against the rest, to first order in those."""
    chances, count = softmax(signal.mean, axis=1), signal.mean.shape[1]
    variance = signal.tempered * count / max(count - 1, 1)
    weighted = chances**2 * variance
    rest = np.maximum(weighted.sum(axis=1, keepdims=True) - weighted, 0) / np.maximum(1 - chances, 1e-6) ** 2
    return _against_the_rest(signal.mean), np.sqrt(
        variance + np.minimum(rest, variance.max(axis=1, keepdims=True))
    )
