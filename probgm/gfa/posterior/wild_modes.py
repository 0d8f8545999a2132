"""Some rows' weights and wild cells at their posterior mode, given a fit's loadings and noise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import View
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.local import for_new_samples, infer
from probgm.priors.contamination import Contamination

_TILE_CELLS = 1 << 15  # a tile of residuals stays in the processor's cache
_ROW_STEPS = 3  # between a wild row's factors and its cells
_SKEWED_CELLS = 3
_TOLERANCE = 0.05  # in E[z], where some view has a link; residuals move by its square
_CELL_STEPS = 8  # between a row's weight and its cells


@dataclass(eq=False)
class Rows:
    """Some rows of one Gaussian view, with their wild cells' values in place."""

    values: np.ndarray
    observed: np.ndarray | None  # None if every cell is
    fitted: np.ndarray | bool  # whether each cell had a part in the fit
    weights: np.ndarray
    wild: np.ndarray
    squares: np.ndarray  # sum_d tau_d E[residual^2] over each row's cells that are not wild
    counts: np.ndarray  # of those cells

    @classmethod
    def of(cls, view: View, fitted: bool = True) -> Rows:
        count = len(view.values)
        observed = None if view.present.all() and not len(view.incomplete) else view.mask()
        weights = np.ones(count) if view.weights is None else view.weights.copy()
        wild = np.zeros(view.values.shape, bool)
        return cls(view.values, observed, fitted, weights, wild, *np.zeros((2, count)))

    def restore(self, rows: np.ndarray, features: np.ndarray, values: np.ndarray) -> None:
        """Put back the cells that the fit left out."""
        if len(rows) and self.observed is not None:
            self.values, self.observed, self.fitted = self.values.copy(), self.observed.copy(), self.observed
            self.values[rows, features] = values
            self.observed[rows, features] = self.wild[rows, features] = True

    def whole(self, like: View, rows: np.ndarray) -> View:
        """Some of the rows as they were given."""
        return View.of(like.family, self.values[rows], None if self.observed is None else self.observed[rows])

    def kept(self, rows: np.ndarray) -> np.ndarray:
        """Whether each cell of some rows is observed and not wild."""
        return ~self.wild[rows] if self.observed is None else self.observed[rows] & ~self.wild[rows]

    def view(self, like: View, rows: np.ndarray) -> View:
        """Some of the rows as the model now sees them."""
        kept = self.kept(rows)
        return replace(View.of(like.family, self.values[rows] * kept, kept), weights=self.weights[rows])


class Modes(NamedTuple):
    """The modes of the weights and of the wild cells, at one estimate."""

    prior: Contamination
    estimate: Estimate
    study: Study
    exempt: Mapping[str, np.ndarray]  # for every Gaussian view
    new: bool = False

    def readmit(self, rows: Mapping[str, Rows], views: dict[str, View], design: np.ndarray) -> None:
        """Take back the rows that are mostly wild cells, if large factors would explain them."""
        mostly = [
            2 * own.wild.sum(axis=1) > own.observed.sum(axis=1)
            for own in rows.values()
            if own.observed is not None
        ]
        if not len(at := np.flatnonzero(np.any(mostly, axis=0))):
            return
        whole = {name: own.whole(views[name], at) for name, own in rows.items()}
        some = {name: whole[name] if name in whole else view.take(at) for name, view in views.items()}
        real = np.ones(len(at), bool)
        for local in infer(self.estimate, some, design[at], False, _TOLERANCE):
            inside, cells = local.chunk.rows, np.zeros(local.chunk.count)
            for name, view in whole.items():
                mean, variance = local.signal(self.estimate.views[name])
                seen, variance = view.mask(inside), variance + self.estimate.views[name].noise_variance
                squares = ((view.values[inside] - mean) ** 2 / variance).sum(axis=1, where=seen)
                real[inside] &= self.prior.weights(squares, seen.sum(axis=1)) == 1
                cells += seen.sum(axis=1)
            real[inside] &= cells > 2 * (self.estimate.n_factors + 1)  # any few values can be explained
        for name, own in rows.items() if real.any() else ():
            own.wild[at[real]], own.weights[at[real]] = False, 1
            views[name] = own.view(views[name], np.arange(len(design)))

    def settle(self, rows: Mapping[str, Rows], views: Mapping[str, View], design: np.ndarray) -> np.ndarray:
        """Update `rows`, and return E[z]. A wild cell bends its row's, so rows that change go round again."""
        at, some, factors = np.arange(len(design)), views, np.empty((len(design), self.estimate.n_factors))
        for _ in range(_ROW_STEPS):
            factors[at], changed = self.step(rows, some, design, at)
            if not len(at := at[changed]):
                break
            some = {name: rows[name].view(v, at) if name in rows else v.take(at) for name, v in views.items()}
        return factors

    def step(
        self, rows: Mapping[str, Rows], views: Mapping[str, View], design: np.ndarray, at: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update the rows `at`, which are those of `views`. Returns their E[z], and whether each changed."""
        changed, terms = np.zeros(len(at), bool), self.estimate.n_terms
        factors = np.empty((len(at), self.estimate.n_factors))
        for local in infer(self.estimate, views, design[at], self.new, _TOLERANCE):
            inside, mean = np.arange(len(at))[local.chunk.rows], local.factors.mean
            where, seconds = at[inside], mean**2
            factors[inside] = mean[:, terms:]
            seconds[:, terms:] += local.variances
            for name, own in rows.items():
                view = self.estimate.views[name]
                view = for_new_samples(view) if self.new else view
                loadings, before = view.mean[:, terms:], own.weights[where]
                # A cell's mean share of tau Var(w'z), from the loadings and from the factors.
                leverage = seconds @ (view.noise @ view.variance) / len(loadings)
                information = (loadings.T * view.noise) @ loadings / len(loadings)
                spread = leverage + np.tensordot(information, local.factors.covariance)
                squares, counts, moved = self._cells(name, view, own, where, mean, spread)
                own.squares[where], own.counts[where] = squares + spread * counts, counts
                own.weights[where] = weights = self.prior.weights(own.squares[where], counts)
                changed[inside] |= moved | (weights < before / 2) | (weights > 2 * before)
        return factors, changed

    def _cells(
        self,
        name: str,
        view: ViewEstimate,
        own: Rows,
        where: np.ndarray,
        factors: np.ndarray,
        spread: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Update the wild cells of some rows. Returns the others' sums and counts, and if any moved."""
        sums, counts = np.empty(len(where)), np.full(len(where), float(len(view.noise)))
        moved, whole = np.zeros(len(where), bool), len(where) == len(own.values) and where[0] == 0
        exempt, tails = self.exempt[name], np.zeros(len(where))
        least = _limit(np.array(self.prior.cell_penalty), view.noise_shape.min(), True) / view.noise
        for tile in stacks.tiles(len(where), max(8, _TILE_CELLS // len(view.noise))):
            at = tile if whole else where[tile]
            squares = factors[tile] @ view.mean.T
            squares -= own.values[at]
            squares *= squares
            if own.observed is not None:
                squares *= own.observed[at]
                counts[tile] = own.observed[at].sum(axis=1)
            sums[tile] = squares @ view.noise
            if len(exempt):
                tails[tile] = _excess(squares[:, exempt] * view.noise[exempt] * ~own.wild[at][:, exempt])
            if not (far := (squares > least) | own.wild[at]).any():
                continue
            some = np.flatnonzero(far.any(axis=1))
            index, rows = tile.start + some, where[tile][some]
            squares = squares[some] * view.noise
            wild = self._wild(name, view, own, rows, squares, far[some], counts[index], spread[index])
            moved[index], own.wild[rows] = (wild != own.wild[rows]).any(axis=1), wild
            sums[index], counts[index] = squares.sum(axis=1, where=~wild), counts[index] - wild.sum(axis=1)
        return np.maximum(sums - tails, 0), counts, moved

    def _wild(
        self,
        name: str,
        view: ViewEstimate,
        own: Rows,
        rows: np.ndarray,
        squares: np.ndarray,
        far: np.ndarray,
        counts: np.ndarray,
        spread: np.ndarray,
    ) -> np.ndarray:
        """Which of the `far` cells are likelier wild than not, under the weight that the rest give a row."""
        far[:, self.exempt[name]] &= own.wild[rows][:, self.exempt[name]]
        row, feature = np.nonzero(far)
        sd, each = np.sqrt(self.study.variances[name][feature]), squares[row, feature]
        penalty = np.log(view.noise[feature] / (2 * math.pi)) / 2
        penalty -= self.prior.cell_density(own.values[rows[row], feature], 0, sd)
        fitted = own.fitted if isinstance(own.fitted, bool) else own.fitted[rows[row], feature]
        rest, wild = squares.sum(axis=1, where=~far), np.ones(len(row), bool)
        for _ in range(_CELL_STEPS):
            kept = counts - np.bincount(row, wild, len(rows))
            weights = self.prior.weights(
                rest + np.bincount(row, each * ~wild, len(rows)) + spread * kept, kept
            )[row]
            limit = _limit(penalty + np.log(weights) / 2, view.noise_shape[feature], fitted)
            wild, last = weights * each / (1 + weights * spread[row] * np.logical_not(fitted)) > limit, wild
            if (wild == last).all():
                break
        far[row, feature] = wild
        return far


def _excess(squares: np.ndarray) -> np.ndarray:
    """What each row's largest few of tau r^2 have beyond 1.

    A sample in the long tail of a few skewed features is a case of something, and not a noisy measurement.
    """
    few = min(_SKEWED_CELLS, squares.shape[1])
    return np.maximum(np.partition(squares, -few, axis=1)[:, -few:] - 1, 0).sum(axis=1)


def _limit(penalty: np.ndarray, shape: np.ndarray, fitted: np.ndarray | bool) -> np.ndarray:
    """The tau r^2 at which a cell costs `penalty` nats, with tau ~ Gamma(shape) summed out.

    A cell that was fitted has lowered its own tau, and costs -shape log(1 - tau r^2 / (2 shape)). Any other
    costs shape log(1 + tau r^2 / (2 shape)).
    """
    sign = np.where(fitted, -1, 1)
    return 2 * shape * sign * np.expm1(sign * penalty / shape)
