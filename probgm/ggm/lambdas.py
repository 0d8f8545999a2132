"""The strengths of the penalties: one setting, or a grid of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from probgm.errors import InputError

TERMS = ("means", "edges", "fusion", "sharing")


@dataclass(frozen=True)
class Lambdas:
    """l1 on the means, l2 on the edges, l3 on differences between components, l4 on an edge across them.

    With `adaptive`, the sparsity terms measure each parameter against its standard error, so that one
    lambda suits small and large subgroups and variables of any spread.
    """

    means: float
    edges: float
    fusion: float = 0.0
    sharing: float = 0.0
    adaptive: bool = False

    def __post_init__(self) -> None:
        for term in TERMS:
            object.__setattr__(self, term, _strength(term, getattr(self, term)))

    def with_term(self, term: str, strength: float) -> "Lambdas":
        changed: dict[str, Any] = {term: strength}
        return replace(self, **changed)


@dataclass(frozen=True)
class Grid:
    """Values to try for each lambda.

    They are searched one lambda at a time (fusion, edges, sharing, means), the others held at their best
    or middle value, or in every combination with `full`. With `extend`, a sequence whose best value is its
    first or last is continued at the same ratio. `sharing=None` leaves that strength to `share_edges`.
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
                    f"The grid has no value for {term}. Give at least one; 0 turns the term off."
                )
            object.__setattr__(self, term, tuple(sorted(values)))

    @property
    def centre(self) -> Lambdas:
        """The middle value of each sequence."""
        means, edges, fusion, sharing = (
            values[(len(values) - 1) // 2]
            for values in (self.means, self.edges, self.fusion, self.sharing or (0.0,))
        )
        return Lambdas(means, edges, fusion, sharing)

    @classmethod
    def published(cls) -> "Grid":
        """The grid of the example of Ren, Zhang, Zhang and Ma (2022), for data that is not rescaled."""
        means, edges, fusion = (
            np.geomspace(*span).tolist() for span in ((0.1, 0.5, 5), (0.1, 1.5, 15), (0.5, 3.5, 10))
        )
        return cls(means, edges, fusion, sharing=(0.0,), extend=False)


def _strength(term: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise InputError(f"The lambda for {term} must be a number of at least 0, not {value!r}.")
    return float(value)
