"""Where ascents begin: fresh starts, and the splits and merges of a fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from probgm.ggm.em.rows import Rows, Shape
from probgm.ggm.em.state import Mixture, Moments
from probgm.ggm.selection.candidates import SMALLEST_SUBGROUP, Candidate, Start
from probgm.ggm.selection.projection_pursuit import Clustering, ProjectionPursuit

PROMISING = 2.0  # a split is tried if it stands this far above chance, or is among the best few

_LOPSIDED = 0.25
_MOST_ROWS = 2000  # that a start is made from
_MERGES = 2
_TAIL = 0.02  # the share of a column beyond each end of its usual range


class Filled(NamedTuple):
    """Complete rows, to make starts from."""

    values: np.ndarray  # (n, p)
    weights: np.ndarray  # (n,): E[u | x]
    tamed: np.ndarray  # under heavy tails the most extreme values are drawn in, or they would be the clusters

    @classmethod
    def of(cls, rows: Rows, filler: Mixture) -> Filled:
        values = rows.filled(filler)
        if rows.component.is_conjugate:
            return cls(values, np.ones(len(values)), values)
        distances = replace(rows, labels=None).distances(filler) if rows.n_classes else rows.distances(filler)
        weights = rows.component.scale_weights(distances, np.maximum(rows.n_observed, 1))
        ends = np.quantile(values, [_TAIL, 1 - _TAIL], axis=0)
        return cls(
            values,
            weights / np.median(weights),
            values.clip(*(ends + np.ptp(ends, axis=0) * [[-0.25], [0.25]])),
        )

    def moments(self, shares: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Moments:
        return Moments.of(self.values[rows].T, shares, self.weights[rows])


class Starts:
    """Starts for one set of rows. `filler` is the mixture that stands in for missing values."""

    def __init__(self, rows: Rows, filler: Mixture, rng: np.random.Generator) -> None:
        self._rows, self.margins = rows, rows.margins
        most = len(rows) if rows.all_known else _MOST_ROWS
        self._sample = rows.take(some_rows(np.arange(len(rows)), rows, most, rng))
        self._filled = Filled.of(self._sample, filler)
        self._pursuit = ProjectionPursuit(self._filled.tamed, rng, len(rows))

    def known(self) -> Start:
        """One component, or one for each known label with the other rows at the nearest centre."""
        labels, columns = self._sample.labels, self._pursuit.columns
        if labels is None:
            return self._start("one group", np.ones((1, len(self._sample))))
        members = labels == np.arange(self._rows.n_classes)[:, None]
        centres = members @ columns.T / members.sum(axis=1, keepdims=True)
        nearest = (centres @ columns - 0.5 * (centres**2).sum(axis=1, keepdims=True)).argmax(axis=0)
        return self._start("known labels", np.eye(len(centres))[:, nearest])

    def kmeans(self, k: int, as_published: bool = False) -> Start:
        return self._start("k-means", self._pursuit.kmeans(k, as_published))

    def common_network(self, k: int) -> tuple[Start, float]:
        """A start from a mixture with one covariance matrix and sparse means, and that mixture's BIC."""
        found = self._pursuit.by_means(k)
        return self._start("common network", found.responsibilities)._replace(common=None), self._bic(found)

    def along_factors(self, parent: Candidate, sizes: range) -> list[Start]:
        """Mixtures with one covariance matrix among one group's factor scores, the best by BIC first."""
        scores = self._filled.tamed @ parent.mixture.low_rank.roots[0]
        pursuit = ProjectionPursuit(scores, self._pursuit.rng, len(self._rows))
        found = sorted((pursuit.by_components(k, pursuit.p) for k in sizes), key=self._bic)
        starts = [self._start("hidden factors", each.responsibilities) for each in found]
        return [
            each._replace(like=parent.mixture.take([0] * len(each.moments)), common=True) for each in starts
        ]

    def _bic(self, found: Clustering) -> float:
        return found.parameters * np.log(len(self._sample)) - 2 * found.gain

    def for_grid(self, k: int, restarts: int, kmeans_only: bool) -> list[Start]:
        """The starts with k components from which a user's lambdas are tried."""
        if self._rows.all_known or k == max(self._rows.n_classes, 1):
            return [self.known()]
        starts = [self.kmeans(k, kmeans_only) for _ in range(restarts)]
        if not kmeans_only:
            starts += [self.common_network(k)[0] for _ in range(restarts)]
        return starts

    def regroup(self, mixture: Mixture) -> Start:
        """With many variables a sample holds itself in its subgroup. Refitting on a few of them frees it."""
        shares = self._pursuit.sharpen(self._sample.responsibilities(mixture)).responsibilities
        start = self._start("regroup", shares)
        return start._replace(like=mixture, inherits=True) if len(start.moments) == len(mixture) else start

    def _start(self, origin: str, shares: np.ndarray) -> Start:
        return _start(origin, shares, self._sample, self._filled)


def given(responsibilities: np.ndarray, rows: Rows) -> Start:
    """The start from an earlier fit's responsibilities."""
    return _start("init", responsibilities, rows, Filled.of(rows, rows.independent()))


def _start(origin: str, shares: np.ndarray, rows: Rows, filled: Filled) -> Start:
    if rows.labels is not None:
        shares = _match_labels(shares, rows.labels, rows.n_classes)
    sizes = shares.sum(axis=1)
    kept = (sizes >= min(SMALLEST_SUBGROUP, sizes.max())) | (np.arange(len(shares)) < rows.n_classes)
    return Start(origin, filled.moments(shares[kept]), None, rows.shape_in_common)


def some_rows(among: np.ndarray, rows: Rows, most: int, rng: np.random.Generator) -> np.ndarray:
    """A random `most` of the row numbers `among`, and a few of every known label."""
    if len(among) <= most:
        return among
    shuffled = rng.permutation(among)
    chosen = [shuffled[:most]]
    if rows.labels is not None:
        chosen += [shuffled[rows.labels[shuffled] == label][:20] for label in range(rows.n_classes)]
    return np.unique(np.concatenate(chosen))


def _match_labels(shares: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Reorder components to agree best with the known labels, and put the labelled rows in theirs."""
    from scipy.optimize import linear_sum_assignment

    shares = np.pad(shares, ((0, max(n_classes - len(shares), 0)), (0, 0)))
    members = labels == np.arange(len(shares))[:, None]
    _, order = linear_sum_assignment(members @ shares.T, maximize=True)
    return np.where(labels >= 0, members, shares[order])


def splits(
    parent: Candidate, rows: Rows, rng: np.random.Generator, by_networks: bool
) -> list[tuple[float, Start]]:
    """Ways to cut one subgroup in two, each with the z-score of its gain, the highest first."""
    assigned, filled = rows.responsibilities(parent.mixture).argmax(axis=0), Filled.of(rows, parent.mixture)
    found = []
    for group in range(len(parent)):
        members = some_rows(np.flatnonzero(assigned == group), rows, _MOST_ROWS, rng)
        if len(members) < 2 * SMALLEST_SUBGROUP:
            continue
        pursuit = ProjectionPursuit(filled.tamed[members], rng, len(rows))
        cuts = {"split by means": (first := pursuit.by_means(2))}
        if first.z_score > PROMISING and first.responsibilities.mean(axis=1).min() < _LOPSIDED:
            # A few unusual samples stand out most in any small set of variables, and hide a broad division.
            cuts["split evenly"] = pursuit.by_means(2, _LOPSIDED)
        if by_networks:
            cuts["split by networks"] = pursuit.by_networks()
        if parent.mixture.n_factors:
            cuts["split by components"] = pursuit.by_components(2, parent.mixture.n_factors)
        halves = pursuit.kmeans(2)
        cuts["split by k-means"] = pursuit.sharpen(halves)._replace(responsibilities=halves)
        for origin, cut in cuts.items():
            shares = cut.responsibilities
            if rows.labels is not None and group < rows.n_classes:
                shares = _match_labels(shares, np.where(rows.labels[members] == group, 0, -1), 1)
            if shares.sum(axis=1).min() >= SMALLEST_SUBGROUP:
                found.append((cut.z_score, _split(origin, parent, group, filled.moments(shares, members))))
    return sorted(found, key=lambda pair: -pair[0])


def _split(origin: str, parent: Candidate, group: int, halves: Moments) -> Start:
    """The parent with the first half in the subgroup's place and the second half last."""
    parents = [*range(len(parent)), group]
    moments, halves = parent.moments.take(parents), halves.with_total(parent.moments.counts[group])
    moments.counts[[group, -1]] = halves.counts
    moments.means[[group, -1]] = halves.means
    moments.covariances[[group, -1]] = halves.covariances
    return Start(
        origin,
        moments,
        parent.mixture.take(parents),
        parent.shape,
        inherits=True,
        common=parent.common and origin != "split by networks",
    )


def merges(parent: Candidate, n_classes: int) -> Iterator[Start]:
    """The few pairs of subgroups that lose least by joining. Two known labels are never joined."""
    pairs = [pair for pair in combinations(range(len(parent)), 2) if pair[1] >= n_classes]
    for first, second in sorted(pairs, key=lambda pair: _loss_on_joining(parent, *pair))[:_MERGES]:
        groups = np.arange(len(parent))
        groups[second] = first
        groups[second + 1 :] -= 1
        yield joined("merge", parent.mixture, parent.moments, groups, parent.shape)._replace(
            common=parent.common
        )


def joined(origin: str, mixture: Mixture, moments: Moments, groups: np.ndarray, shape: Shape | None) -> Start:
    """The start in which component k has joined `groups[k]`, with the network of its largest part."""
    largest = [int((moments.counts * (groups == group)).argmax()) for group in range(groups.max() + 1)]
    return Start(origin, moments.pool(groups), mixture.take(largest), shape)


def _loss_on_joining(parent: Candidate, first: int, second: int) -> float:
    """Ward's criterion, with the two Gaussians' symmetrised divergence for the squared distance."""
    mixture, counts = parent.mixture, parent.moments.counts
    theta, sigma, gap = (
        mixture.marginal_precisions,
        mixture.marginal_covariances,
        mixture.locations[first] - mixture.locations[second],
    )
    divergence = gap @ (theta[first] + theta[second]) @ gap
    divergence += np.vdot(theta[first] - theta[second], sigma[second] - sigma[first])
    return float(divergence / (1 / counts[first] + 1 / counts[second]))
