"""The strengths of the penalties: one setting, or a grid of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from probgm.errors import InputError

TERMS = ("means", "edges", "fusion", "sharing")


@dataclass(frozen=True)
class Lambdas:
    """The strengths of the four penalties of a `MixtureGGM`, on the scale that it models. Zero is off.

    Parameters
    ----------
    means : float
        l1, on each mean.
    edges : float
        l2, on each off-diagonal precision.
    fusion : float, default 0
        l3, on the distance between two components.
    sharing : float, default 0
        l4, on the norm of an edge across the components.
    adaptive : bool, default False
        Measure each parameter against its standard error in the sparsity terms, so that one lambda suits
        small and large subgroups and variables of any spread. The default search does this.
    """

    means: float
    edges: float
    fusion: float = 0.0
    sharing: float = 0.0
    adaptive: bool = False

    def __post_init__(self) -> None:
        for term in TERMS:
            object.__setattr__(self, term, _strength(term, getattr(self, term)))

    def with_term(self, term: str, strength: float) -> Lambdas:
        """Change one strength.

        Parameters
        ----------
        term : {"means", "edges", "fusion", "sharing"}
            Which one.
        strength : float
            Its new value.

        Returns
        -------
        Lambdas
            A copy.
        """
        changed: dict[str, Any] = {term: strength}
        return replace(self, **changed)


@dataclass(frozen=True)
class Grid:
    """Values to try for each of the `Lambdas`.

    Parameters
    ----------
    means, edges : sequence of float
        For l1 and l2.
    fusion : sequence of float, default (0,)
        For l3, which decides the number of subgroups.
    sharing : sequence of float, optional
        For l4. By default it is a multiple of l2 if the model has `share_edges`, and otherwise zero.
    full : bool, default False
        Try every combination. Otherwise one lambda is searched at a time (fusion, edges, sharing, means),
        with the others at their best or middle value.
    extend : bool, default True
        Continue a sequence at the same ratio while its best value is its first or last.

    Examples
    --------
    >>> pg.Grid([0.1], [0.2, 0.05, 0.1], [1, 2]).centre
    Lambdas(means=0.1, edges=0.1, fusion=1.0, sharing=0.0, adaptive=False)
    """

    means: Sequence[float]
    edges: Sequence[float]
    fusion: Sequence[float] = (0.0,)
    sharing: Sequence[float] | None = None
    full: bool = False
    extend: bool = True

    def __post_init__(self) -> None:
        for term in TERMS:
            given = getattr(self, term)
            if given is None and term == "sharing":
                continue
            values = {_strength(term, value) for value in (given if isinstance(given, Iterable) else [given])}
            if not values:
                raise InputError(
                    f"The grid has no value for {term}.", "Give at least one; 0 turns the term off."
                )
            object.__setattr__(self, term, tuple(sorted(values)))

    @property
    def centre(self) -> Lambdas:
        """Lambdas: the middle value of each sequence."""
        means, edges, fusion, sharing = (
            values[(len(values) - 1) // 2]
            for values in (self.means, self.edges, self.fusion, self.sharing or (0.0,))
        )
        return Lambdas(means, edges, fusion, sharing)

    @classmethod
    def published(cls) -> Grid:
        """The grid of the example of Ren, Zhang, Zhang and Ma (2022), for data that is not rescaled.

        Returns
        -------
        Grid
            Log-spaced: 5 values of l1 from 0.1 to 0.5, 15 of l2 from 0.1 to 1.5 and 10 of l3 from 0.5 to 3.5.
        """
        means, edges, fusion = (
            np.geomspace(*span).tolist() for span in ((0.1, 0.5, 5), (0.1, 1.5, 15), (0.5, 3.5, 10))
        )
        return cls(means, edges, fusion, sharing=(0.0,), extend=False)


class Thresholds(NamedTuple):
    """Adaptive lambdas as z-scores, which mean the same at any sample size."""

    means: float
    edges: float
    share: float  # the part of the edges' threshold that is laid on an edge's size across subgroups

    @classmethod
    def universal(cls, p: int, sharing: bool) -> Thresholds:
        """About the largest z-score that noise reaches among p values."""
        z = np.sqrt(2 * np.log(max(p, 8)))
        return cls(z, z, 0.5 * sharing)

    @classmethod
    def of(cls, lambdas: Lambdas, n: int, k: int) -> Thresholds:
        total = lambdas.edges + lambdas.sharing
        share = round(lambdas.sharing / total, 6)
        return cls(lambdas.means * np.sqrt(n), total * np.sqrt(2 * n) / _widening(share, k), share)

    def lambdas(self, n: int, k: int) -> Lambdas:
        share = self.share if k > 1 else 0.0
        total = self.edges * _widening(share, k) / np.sqrt(2 * n)
        return Lambdas(self.means / np.sqrt(n), total * (1 - share), 0.0, total * share, adaptive=True)


def _widening(share: float, k: int) -> float:
    """Noise is larger in the norm of k z-scores than in one, so a shared threshold must be higher."""
    return float(1 + 0.4 * share**1.5 * (np.sqrt(k) - 1))


def _strength(term: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise InputError(f"The lambda for {term} must be a number of at least 0, not {value!r}.")
    return float(value)
