"""A Gaussian view whose noise is an autoregression: its terms in the factors, and its statistics.

A missing cell in a sample that has the view gets a normal q of its own, as in `latent_missing.py`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.factors import ViewMoments
from probgm.gfa.cavi.loadings import ViewStatistics
from probgm.gfa.cavi.problem import Block
from probgm.gfa.data.coding import View
from probgm.priors.autoregression import (
    Lags,
    best_partials,
    coefficients,
    filters,
    innovation_share,
    lags_of,
)

_FILLING_ROUNDS = 3


def serial_block(block: Block) -> Block:
    """Each feature has its own Cov(w), and its missing cells count."""
    counts = block.by_group(np.full(block.size, float(block.n_present)))
    squares = block.squares * counts / np.maximum(block.counts, 1)
    return replace(block, own=np.arange(block.size), counts=counts, squares=squares)


class Moments(NamedTuple):
    """Of q(Z), in which the factors are independent of each other."""

    mean: np.ndarray  # (samples, L), the design included
    covariances: np.ndarray  # (lags, samples, L): of sample n and sample n + lag

    def spreads(self, lags: Lags, order: int) -> np.ndarray:
        """(terms, L): tr(D Cov(z))."""
        pairs = zip(lags.weights, lags_of(order), strict=False)
        return np.array([(1 + (lag > 0)) * weights @ self.covariances[lag] for weights, lag in pairs])

    def seconds(self, lags: Lags, order: int) -> np.ndarray:
        """Packed (., terms): E[Z' D Z]."""
        size, seconds = len(self.mean), []
        for weights, lag, spread in zip(
            lags.weights, lags_of(order), self.spreads(lags, order), strict=False
        ):
            product = (self.mean.T * weights)[:, : size - lag] @ self.mean[lag:]
            seconds.append(stacks.pack((product + product.T if lag else product) + np.diag(spread)))
        return np.column_stack(seconds)


@dataclass(frozen=True, eq=False)
class SerialView:
    """One view under given loadings and noise."""

    view: View
    lags: Lags
    moments: ViewMoments
    partials: np.ndarray

    @property
    def order(self) -> int:
        return len(self.partials)

    @cached_property
    def coefficients(self) -> np.ndarray:
        return coefficients(self.partials)

    @cached_property
    def precisions(self) -> np.ndarray:
        """(terms, L, L): sum_d tau_d c_d E[w_d w_d'], for each term's coefficients c."""
        weights = (self.coefficients * self.moments.own_noise).astype(self.moments.own_second.dtype)
        return stacks.unpack(self.moments.own_second @ weights.T).T

    def residual(self, mean: np.ndarray) -> np.ndarray:
        """In a missing cell, it is what the neighbouring residuals foretell."""
        residual = self.view.values - self._fitted(mean)
        if not len(self.view.incomplete):
            return residual
        missing = self.view.gaps
        residual[missing], diagonal = 0, np.where(missing, self._band(0), np.inf)
        for first in list(range(self.order + 1)) * _FILLING_ROUNDS * bool(self.order):
            rows = slice(first, None, self.order + 1)  # so far apart, they do not meet
            residual[rows] -= self._weighted(residual)[rows] / diagonal[rows]
        return residual

    def refitted(self, factors: Moments, review: bool) -> SerialView:
        """With the best partial autocorrelations for the residuals; in a `review`, of the best order."""
        lags, order = self.lags, self.lags.most if review else self.order
        if not order:
            return self
        variances = self.moments.loadings.variances(self.moments.block)
        products = lags.products(self.residual(factors.mean), order).astype(float)
        products += factors.spreads(lags, order) @ (variances + self.moments.mean**2).T
        products += lags.products(factors.mean, order) @ variances.T
        if len(self.view.incomplete):
            diagonal = np.flatnonzero(lags_of(order) == 0)
            products[diagonal] += lags.weights[diagonal] @ self._fill_variances
        if (prior := self.moments.block.noise) is not None:  # its rate counts as squares that no lag explains
            products[1] += 2 * prior.rate * len(self.moments.block.counts) / products.shape[1]
        partials, fits = best_partials(lags, products, order)
        if review:
            order = int(np.argmax(fits - self._cost * np.arange(order + 1)))
        return SerialView(self.view, lags, self.moments, partials[:order])

    def weighted_values(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse covariance times each feature's values; and (features,) its expected quadratic form."""
        values = self.view.values
        if len(self.view.incomplete):
            values = np.where(self.view.mask(), values, self._fitted(mean) + self.residual(mean))
        weighted = self._weighted(values)
        filled = (self.view.present.sum() - self.view.counts()) / self.moments.own_noise
        return weighted, (weighted * values).sum(axis=0, dtype=float) + filled

    def statistics(
        self, weighted: np.ndarray, squares: np.ndarray, mean: np.ndarray, seconds: np.ndarray
    ) -> tuple[ViewStatistics, float]:
        """From `weighted_values` and `Moments.seconds`. Also returns sum_d tau_d E[residual' D residual]."""
        block, moments = self.moments.block, self.moments
        cross = (mean.T.astype(weighted.dtype) @ weighted).T.astype(float)
        own_second = seconds[:, : len(self.coefficients)].astype(block.dtype) @ self.coefficients.astype(
            block.dtype
        )
        quadratic = np.vdot(stacks.unpack(seconds[:, : len(self.coefficients)]).T, self.precisions)
        misfit = moments.own_noise @ (squares - 2 * np.vecdot(cross, moments.mean)) + quadratic
        second = stacks.unpack(seconds[:, :2].sum(axis=1))
        return ViewStatistics(cross, second, own_second, block.by_group(squares), block.counts), float(misfit)

    @property
    def bound(self) -> float:
        """What the noise's terms leave out of the ELBO: its determinant, and the filled cells' entropy."""
        bound = self.lags.log_det(self.partials).sum() / 2
        if len(self.view.incomplete):
            variances = self._fill_variances
            bound += np.log(2 * math.pi * math.e * variances[variances > 0]).sum() / 2
            if self.view.weights is not None:  # the study counts log u / 2 for the observed cells
                bound += np.log(self.view.weights) @ (variances > 0).sum(axis=1) / 2
        return float(bound)

    @property
    def penalty(self) -> float:
        """The BIC's, for its coefficients."""
        return self.order * self._cost

    def innovations(self, mean: np.ndarray) -> np.ndarray:
        """The residual with its autocorrelation taken out, at the innovations' variance."""
        residual = self.residual(mean) * self.view.weigh(self.view.present[:, None] * 1.0) ** 0.5
        filtered, deep = residual.copy(), np.ones(len(residual), bool)
        for lag, a in enumerate(filters(self.partials)[1:], start=1):
            filtered[lag:] += a * residual[:-lag]
            deep &= np.roll(self.lags.follows, lag - 1)
        filtered[~deep] = residual[~deep] * np.sqrt(innovation_share(self.partials))
        return filtered * self.view.mask()

    @property
    def _cost(self) -> float:
        return self.view.values.shape[1] * math.log(max(self.lags.n_linked, 2)) / 2

    @cached_property
    def _fill_variances(self) -> np.ndarray:
        missing = self.view.gaps
        return 1 / np.where(missing, self._band(0) * self.moments.own_noise, np.inf)

    def _fitted(self, mean: np.ndarray) -> np.ndarray:
        kind = self.view.values.dtype
        return mean.astype(kind) @ self.moments.mean.T.astype(kind)

    def _band(self, lag: int) -> np.ndarray:
        terms = np.flatnonzero(lags_of(self.order) == lag)
        kind = self.view.values.dtype
        return self.lags.weights[terms].T.astype(kind) @ self.coefficients[terms].astype(kind)

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        result = self._band(0)
        result *= values
        for lag in range(1, self.order + 1):
            band = self._band(lag)[:-lag]
            result[:-lag] += band * values[lag:]
            result[lag:] += np.multiply(band, values[:-lag], out=band)
        return result
