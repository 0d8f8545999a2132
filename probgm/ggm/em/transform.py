"""The M-step for the columns' transforms, with each subgroup's means and variances profiled out.

Column j's transform has the log slope a_j g + b_j g^2 at the value whose normal score is g. For a log-normal
column the powers (a, 0) give the Box-Cox family. b shortens or lengthens both tails.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from probgm.ggm.data.warp import Located, Quantiles

_LIMITS = np.array([[4.0], [1.0]])  # on the size of a and of b
_JOINT = 80  # up to this many columns, Newton's method moves their powers together
_STEPS = 3
_HALVINGS = 5
_MEMBER = 0.01  # a smaller responsibility is left out


class Group(NamedTuple):
    """A subgroup's rows, and what is held fixed of it."""

    members: np.ndarray
    shares: np.ndarray  # responsibilities
    weights: np.ndarray  # times E[u | x]
    precision: np.ndarray  # (p, p): of the columns standardised within it
    floor: np.ndarray  # (p,): the base prior's part of each variance, over the pooled one


def complexity(count: Any, places: int, n: float) -> np.ndarray:
    """Log n for each power that is not zero, and twice the log of the number of ways to choose them."""
    return count * np.log(n) + 2 * (gammaln(places + 1) - gammaln(count + 1) - gammaln(places - count + 1))


@dataclass(frozen=True, eq=False)
class Profile:
    """Minus the expected log likelihood, as a function of the (2, p) powers:

    sum_k sum_i r_ik (u_ik z_ik' P_k z_ik / 2 + sum_j log s_kj) - sum_ij log T_j'(x_ij),

    where z_ik = (T(x_i) - m_k) / s_k has weighted mean 0 and variance 1 in subgroup k. Any covariates are
    regressed out of T(x) first.
    """

    quantiles: Quantiles
    located: Located
    groups: list[Group]
    design: np.ndarray | None

    @classmethod
    def at(
        cls,
        quantiles: Quantiles,
        values: np.ndarray,
        design: np.ndarray | None,
        shares: np.ndarray,
        weights: np.ndarray,
        covariances: np.ndarray,
        spreads: np.ndarray,
        floors: np.ndarray,
        powers: np.ndarray,
    ) -> Profile:
        """From complete (n, p) values, (K, n) r and r u, and each subgroup's fitted covariance and spread.

        P_k is the inverse of the subgroup's own correlation matrix at `powers`, so that edges which are
        still missing do not hold the transforms back. One with under 3 p samples borrows from its fit.
        """
        groups = []
        for share, weight, covariance, spread, floor in zip(
            shares, weights, covariances, spreads, floors, strict=True
        ):
            if len(members := np.flatnonzero(share > _MEMBER)):
                groups.append(
                    Group(
                        members, share[members], weight[members], covariance / np.outer(spread, spread), floor
                    )
                )
        profile = cls(quantiles, Located.of(quantiles.knots, values.T), groups, design)
        for group, scores, _ in profile._standardised(powers):
            count, fitted = group.shares.sum(), group.precision
            own = min(count / (3 * len(fitted)), 1) ** 2 * (1 - 1e-4)
            fitted[...] = np.linalg.inv(
                own * (scores * group.weights) @ scores.T / count + (1 - own) * fitted
            )
        return profile

    def slopes(self, powers: np.ndarray) -> np.ndarray:
        return np.exp(np.einsum("cp,cpm->pm", powers, self._features))

    def loss(self, powers: np.ndarray) -> float:
        total = -np.vdot(powers, self._feature_sums[0])
        for group, scores, spread in self._standardised(powers):
            total += 0.5 * np.vdot(group.precision @ scores, scores * group.weights)
            total += group.shares.sum() * np.log(spread).sum()
        return float(total)

    def derivatives(self, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (2, p) gradient, and the Fisher information: (2 p, 2 p), or (p, 2, 2) for many columns."""
        p, slopes = powers.shape[1], self.slopes(powers)
        changes = np.array([self._adjusted(self.located.through(slopes * f)) for f in self._features])
        gradient, blocks = -self._feature_sums[0], self._feature_sums[1]
        joint = np.einsum("pab,pq->apbq", blocks, np.eye(p)) if p <= _JOINT else None
        for group, scores, spread in self._standardised(powers):
            count = group.shares.sum()
            moves = _centred(changes[:, :, group.members], group.weights) / spread
            stretch = (moves * scores) @ group.weights / count
            moves -= stretch[:, :, None] * scores
            gradient = gradient + (moves * (group.precision @ scores)) @ group.weights + count * stretch
            moves *= np.sqrt(group.weights)
            if joint is None:
                blocks = (
                    blocks
                    + np.einsum("apn,bpn->pab", moves, moves) * group.precision.diagonal()[:, None, None]
                )
            else:
                flat = moves.reshape(2 * p, -1)
                joint += (flat @ flat.T).reshape(2, p, 2, p) * group.precision[:, None]
        return gradient, blocks if joint is None else joint.reshape(2 * p, 2 * p)

    @cached_property
    def _features(self) -> np.ndarray:
        return self.quantiles.features

    @cached_property
    def _feature_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Over rows: (2, p) sums, and (p, 2, 2) scatter within subgroups."""
        each = self._features.reshape(2, -1).take(self.located.segments, axis=1)
        totals, scatter = np.zeros(each.shape[:2]), 1e-6 * np.eye(2)
        for group in self.groups:
            own = each[:, :, group.members]
            totals += own @ group.shares
            own = (_centred(own, group.shares) * np.sqrt(group.shares)).swapaxes(0, 1)
            scatter = scatter + own @ own.mT
        return totals, scatter

    @cached_property
    def _regression(self) -> np.ndarray:
        """(n, terms): the weights of least squares on the covariates within subgroups."""
        assert self.design is not None
        weighted = np.zeros_like(self.design)
        for group in self.groups:
            weighted[group.members] += (
                _centred(self.design[group.members].T, group.weights) * group.weights
            ).T
        return weighted @ np.linalg.pinv(self.design.T @ weighted, 1e-8)

    def _adjusted(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.design is None else columns - columns @ self._regression @ self.design.T

    def _standardised(self, powers: np.ndarray) -> Iterator[tuple[Group, np.ndarray, np.ndarray]]:
        columns = self._adjusted(self.located.through(self.slopes(powers)))
        centred = [_centred(columns[:, group.members], group.weights) for group in self.groups]
        squares = [(own * own) @ group.weights for own, group in zip(centred, self.groups, strict=True)]
        pooled = sum(squares) / columns.shape[1] + 1e-300
        for group, own, square in zip(self.groups, centred, squares, strict=True):
            spread = np.sqrt(square / group.shares.sum() + group.floor * pooled)[:, None]
            yield group, own / spread, spread


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - (values @ weights / weights.sum())[..., None]


def improve_powers(profile: Profile, powers: np.ndarray, select: bool) -> tuple[np.ndarray, float]:
    """Newton steps x - H^-1 g on the (2, p) powers, and the fall in deviance plus `complexity`.

    With `select`, only the powers whose Wald statistics pay for their complexity are not zero.
    """
    eligible = np.tile(profile.quantiles.eligible, (2, 1))
    n, places = profile.located.offsets.shape[1], int(eligible.sum())
    # Stretching both ends of a coarsely rounded column would only pull its tied values apart.
    limits = -_LIMITS, np.where([[False], [True]] & profile.quantiles.coarse, 0, _LIMITS)
    derivatives, free = profile.derivatives(powers), eligible
    if select:
        step, variances = _bounded(powers, limits, *derivatives, eligible)
        walds = np.where(eligible, (powers + step) ** 2 / variances, 0)
        walds *= np.where(powers != 0, 1.5, 1)  # or a power at the threshold would come and go for ever
        ordered = np.sort(walds, axis=None)[::-1][:places]
        count = np.argmax(np.r_[0, ordered.cumsum()] - complexity(np.arange(places + 1), places, n))
        free = walds >= (ordered[count - 1] if count else np.inf)
    if not free.any() and not powers.any():
        return powers, 0.0

    def cost(at: np.ndarray, loss: float) -> float:
        return 2 * loss + select * float(complexity(np.count_nonzero(at), places, n))

    moved, loss = powers * free, profile.loss(powers)
    before = cost(powers, loss)
    if not np.array_equal(moved, powers):
        loss, derivatives = profile.loss(moved), profile.derivatives(moved)
    for turn in range(_STEPS * bool(free.any())):
        gradient, information = profile.derivatives(moved) if turn else derivatives
        step = _bounded(moved, limits, gradient, information, free)[0]
        if -np.vdot(step, gradient) < 1:
            break
        trials = (np.clip(moved + step * 0.5**halvings, *limits) for halvings in range(_HALVINGS))
        better = next(((at, value) for at in trials if (value := profile.loss(at)) < loss), None)
        if better is None:
            break
        moved, loss = better
    gain = before - cost(moved, loss)
    return (moved, gain) if gain > 0 else (powers, 0.0)


def _bounded(
    powers: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
    gradient: np.ndarray,
    information: np.ndarray,
    free: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`_newton`, without the powers that are at a limit and would pass it."""
    for _ in range(_STEPS):
        step, variances = _newton(gradient, information, free)
        passing = np.where(step > 0, powers >= limits[1], powers <= limits[0]) & free
        if not passing.any():
            break
        free = free & ~passing
    return step * free, variances


def _newton(gradient: np.ndarray, information: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step among the `free` powers, and the variances of their estimates. All three are (2, p)."""
    joint = information.ndim == 2
    mask, vector = (x.reshape(1, -1) if joint else x.T for x in (free, gradient * free))
    inverse = np.linalg.inv(np.where(mask[:, :, None] & mask[:, None], information, np.eye(mask.shape[1])))
    found = -(inverse @ vector[:, :, None])[:, :, 0], inverse.diagonal(axis1=1, axis2=2)
    return (found[0].reshape(2, -1), found[1].reshape(2, -1)) if joint else (found[0].T, found[1].T)
