"""The shape that all subgroups share, and its conditional M-steps: tails, transforms and covariates.

These steps look at single rows, so they use those in memory: of streamed data, the pilot sample.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probgm.ggm.components import GAUSSIAN, Component, StudentComponent
from probgm.ggm.data.margins import Margins
from probgm.ggm.data.warp import Quantiles, Warp
from probgm.ggm.em import transform
from probgm.ggm.em.factors import common_coefficients
from probgm.ggm.em.objective import BasePrior
from probgm.ggm.em.rows import Rows, Shape
from probgm.ggm.em.state import Mixture, outer, pack

_DF_RANGE = (1.0, 200.0)
_MOST_ROWS = 20_000
_MOST_CELLS = 1_000_000
_MARGIN = 2.0
_WORTH = 2.0  # of deviance: a smaller gain changes nothing


class Reshaped(NamedTuple):
    shape: Shape
    mixture: Mixture  # moved to the new shape's scale
    gain: float  # about how much the criterion falls


@dataclass(frozen=True, eq=False)
class ShapeLearner:
    """What is learned with the subgroups. An `optional` part stays only if it pays for itself."""

    tails: bool = False
    optional_tails: bool = True
    quantiles: Quantiles | None = None  # if the transforms are learned
    optional_powers: bool = True

    def complexity(self, shape: Shape, n: float) -> float:
        """The criterion's penalty for a shape's own parameters."""
        warp, effects = shape.margins.warp, shape.margins.effects
        count = (self.tails and not shape.component.is_conjugate) + (0 if effects is None else effects.size)
        if self.quantiles is None or warp is None or warp.powers is None:
            return float(count * np.log(n))
        places = 2 * int(self.quantiles.eligible.sum())
        return float(count * np.log(n) + transform.complexity(np.count_nonzero(warp.powers), places, n))

    def improve(self, rows: Rows, mixture: Mixture, prior: BasePrior | None) -> Reshaped | None:
        """One step for each part at the mixture's responsibilities, or None if none gains."""
        if not (self.tails or self.quantiles is not None or rows.design is not None):
            return None
        n, p = rows.shape
        sample = rows.in_memory.thinned(min(_MOST_ROWS, max(_MOST_CELLS // p, 2000)))
        shares, distances = sample.memberships(mixture)
        component, margins, gain = rows.component, rows.margins, 0.0
        if self.tails:
            least = np.clip(_least_df(n, p, mixture), _DF_RANGE[0], _DF_RANGE[1] / 2)
            nearest = np.take_along_axis(distances, shares.argmax(axis=0)[None], axis=0)[0]
            component, scale, gain = _tails(component, nearest, sample.n_observed, self.optional_tails, least)
            if scale != 1:
                mixture, distances = mixture.sharpened(scale), scale * distances
                sample = sample.under(Shape(component, margins))
        if self.quantiles is not None or rows.design is not None:
            weights = shares * component.scale_weights(distances, np.maximum(sample.n_observed, 1))
            rates = np.zeros(p) if prior is None else prior.rate * len(sample) / n
            margins, mixture, more = self._margins(sample, mixture, shares, weights, rates)
            gain += more
        return Reshaped(Shape(component, margins), mixture, gain * n / len(sample)) if gain else None

    def _margins(
        self, rows: Rows, mixture: Mixture, shares: np.ndarray, weights: np.ndarray, rates: np.ndarray
    ) -> tuple[Margins, Mixture, float]:
        """Missing and latent values are drawn once and then taken as known, as in stochastic EM."""
        margins, design, gain = rows.margins, rows.design, 0.0
        modelled, counts = rows.drawn(mixture), shares.sum(axis=1, keepdims=True) + 1e-9
        floors = (rates + 1e-12 * rows.usual[1]) / counts
        spreads = _weighted_moments(modelled, weights, counts, floors)[1]
        if self.quantiles is not None:
            values, powers = margins.unwarped(modelled, design), np.zeros((2, modelled.shape[1]))
            if margins.warp is not None:
                powers[:, margins.warp.columns] = margins.warp.powers
            relative = floors * counts.sum() / (counts * spreads**2).sum(axis=0)
            profile = transform.Profile.at(
                self.quantiles,
                values,
                design,
                shares,
                weights,
                mixture.marginal_covariances,
                spreads,
                relative,
                powers,
            )
            powers, gain = transform.improve_powers(profile, powers, self.optional_powers)
            gain *= gain > _WORTH
            if gain:
                columns = np.flatnonzero(powers.any(axis=0))
                warp = Warp.of(self.quantiles, columns, profile.slopes(powers), powers, rows.usual)
                if warp is not None:  # a mean of zero must stay the pooled one
                    warp = warp.centred(values, weights.sum(axis=0), rows.usual[0])
                margins, modelled = replace(margins, warp=warp), warp.apply(values)[0] if warp else values
                if design is not None:
                    modelled = modelled - design @ margins.effects
        if design is not None:
            step, more = _effects_step(modelled, design, weights, mixture)
            if gain or more > _WORTH:
                margins, modelled = replace(margins, effects=margins.effects + step), modelled - design @ step
                gain += more
        if gain:
            new_centres, new_spreads = _weighted_moments(modelled, weights, counts, floors)
            mixture = _rescaled(mixture, new_spreads / spreads)
            shifted = mixture.locations - mixture.means
            mixture.means[...] = np.where(mixture.means != 0, new_centres - shifted, 0)
        return margins, mixture, gain


def _rescaled(mixture: Mixture, factors: np.ndarray) -> Mixture:
    """The mixture with its spreads multiplied by (K, p) factors."""
    loadings = mixture.loadings
    loadings = None if loadings is None else loadings * (mixture.weights @ factors)[:, None]
    values = pack(mixture.means, mixture.precisions / outer(factors))
    return Mixture(mixture.weights, values, mixture.roots / factors[:, :, None], loadings, mixture.shifts)


def _weighted_moments(
    values: np.ndarray, weights: np.ndarray, counts: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each subgroup's (K, p) centres and spreads."""
    centres = weights @ values / (weights.sum(axis=1, keepdims=True) + 1e-300)
    squares = np.array([own @ (values - centre) ** 2 for own, centre in zip(weights, centres, strict=True)])
    return centres, np.sqrt(squares / counts + floors)


def _effects_step(
    modelled: np.ndarray, design: np.ndarray, weights: np.ndarray, mixture: Mixture
) -> tuple[np.ndarray, float]:
    """The (terms, p) regression of y on the covariates within subgroups, and the fall in deviance."""
    centred = design - (weights @ design / weights.sum(axis=1, keepdims=True))[:, None]
    weighted, precisions = centred * weights[:, :, None], mixture.marginal_precisions
    grams, crosses = centred.mT @ weighted, modelled.T @ weighted
    step = common_coefficients(grams, crosses, precisions, mixture.marginal_covariances, 0 * crosses[0])
    return step.T, float(np.vdot(step, (precisions @ (2 * crosses - step @ grams)).sum(axis=0)))


def _least_df(n: int, p: int, mixture: Mixture) -> float:
    """Twice the df below which the likelihood grows without end, by fitting a few samples exactly.

    A subgroup's mean can sit on one of its samples, and each hidden factor can reach one more.
    """
    exact, common = len(mixture) + mixture.n_factors, (mixture.roots == mixture.roots[0]).all()
    return _MARGIN * max(
        0 if common else p / max(n * mixture.weights.min() - 1, 1),
        p * exact / max(n - exact, 1) - mixture.n_factors,
    )


def _tails(
    current: Component, distances: np.ndarray, sizes: np.ndarray | int, optional: bool, least: float
) -> tuple[Component, float, float]:
    """The component and factor c on the precisions that maximise sum log g(c d_i, p_i) + p_i log(c) / 2.

    The third result is the fall in deviance plus complexity.
    """
    from scipy.optimize import minimize_scalar

    if isinstance(sizes, np.ndarray):
        distances, sizes = distances[sizes > 0], sizes[sizes > 0]
    n, total = len(distances), float(np.mean(sizes)) * len(distances)
    plain = total / (distances.sum() + 1e-300)
    if (
        current.is_conjugate
        and optional
        and ((plain * distances - sizes) ** 2).sum() < 2 * total * (1 + n**-0.5)
    ):
        return current, 1.0, 0.0  # the distances vary no more than a chi-square does

    def deviance(component: Component, scale: float) -> float:
        price = 0 if component.is_conjugate else np.log(n)
        return float(
            price - 2 * component.log_density(scale * distances, sizes).sum() - total * np.log(scale)
        )

    def fitted(df: float) -> tuple[Component, float]:
        component, scale = StudentComponent(df), 1 / (np.median(distances / sizes) + 1e-300)
        for _ in range(4):  # Newton's method in log c
            parts = scale * distances / (df + scale * distances)
            slope, curvature = (
                total - ((df + sizes) * parts).sum(),
                ((df + sizes) * parts * (1 - parts)).sum(),
            )
            scale *= np.exp(np.clip(slope / (curvature + 1e-300), -1, 1))
        return component, float(scale)

    found = minimize_scalar(
        lambda x: deviance(*fitted(np.exp(x))), bounds=np.log([least, _DF_RANGE[1]]), options={"xatol": 0.03}
    )
    options: list[tuple[Component, float]] = [fitted(float(f"{np.exp(found.x):.2g}"))] + [
        (GAUSSIAN, plain)
    ] * optional
    best = min(options, key=lambda each: deviance(*each))
    gain = deviance(current, 1.0) - deviance(*best)
    if getattr(current, "df", least) < 0.8 * least:
        return (best[0], best[1], max(gain, _WORTH))
    return (best[0], best[1], gain) if gain > _WORTH and best[0] != current else (current, 1.0, 0.0)
