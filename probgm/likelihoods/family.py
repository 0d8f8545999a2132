"""`Family`: a likelihood as the array operations that solvers need, as in a generalised linear model.

A cell's signal is s = eta + offset: eta = w'z is the solver's, and the offset is fixed. Under q the signal is
taken as normal, and the solver asks for the expected log likelihood and its first two derivatives.
"""

from abc import ABC
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from probgm.data.arrays import namespace
from probgm.likelihoods.variables import LogNormals, Variables

NONE = np.zeros(0)

# sums(f) adds f(values, log_depth) over the chunks of a view's rows. NaN is a missing value.
Summation = Callable[[Callable[[np.ndarray, np.ndarray], Any]], Any]


class Cells(NamedTuple):
    """Some rows of a view, in NumPy or JAX."""

    values: np.ndarray  # (rows, features), 0 where missing
    observed: Any = None  # None if every one is
    memo: dict[str, Any] | None = None  # where a family may keep what it derives from these values alone

    def masked(self, each: Any) -> Any:
        return each if self.observed is None else each * self.observed

    def by_row(self, each: Any) -> Any:
        return self.masked(each) @ namespace(each).ones(each.shape[1], each.dtype)  # faster than `sum`

    def by_feature(self, each: Any) -> Any:
        return namespace(each).ones(len(each), each.dtype) @ self.masked(each)


class Expansion(NamedTuple):
    """Of f(s) = log p(value | s) about a normal signal. Missing cells are left out of the sums only."""

    gradient: Any  # (rows, features) E f'
    curvature: Any  # (rows, features) -E f'', and never below 0
    log_likelihood: Any = 0.0  # (rows,) E f
    score: Any = NONE  # (variables,) its gradient in the likelihood's variables, on their unconstrained scale
    information: Any = NONE  # (variables,) and its curvature


class Start(NamedTuple):
    """What a view's values say before any factor is known. Each array has the features first."""

    level: np.ndarray  # the signal, or NaN if none fits
    varies: np.ndarray
    variables: Mapping[str, np.ndarray] = MappingProxyType({})
    scale: np.ndarray | float = 1.0  # the values are modelled in these units


class Signal(NamedTuple):
    """The posterior of some cells' signal, each (rows, features)."""

    mean: np.ndarray  # the offset included
    variance: np.ndarray
    effects_variance: np.ndarray  # the part of it that is due to the intercept, groups and covariates

    @property
    def tempered(self) -> np.ndarray:
        """A group that lacks a feature has an effect as vague as the prior, which counts for 1 at most."""
        return self.variance - np.maximum(self.effects_variance - 1, 0)


class Family(ABC):
    """The solvers know a likelihood only through this. Arrays are (rows, features) unless it is said."""

    name: str
    conjugate = False  # the values are the noisy signal itself, and so are centred and used as they are
    has_noise = False  # the model's Gaussian noise is added; if not, cells have their own weights
    seeds_factors = True  # new factors are sought in its scores, which takes them as uncorrelated noise
    whole_numbers = False  # so that single precision holds the values exactly
    tile_cells: int | None = 1 << 15  # expanded at once, so that temporaries stay in the processor's cache
    wider: str | None = None  # the likelihood to use where the values are overdispersed
    variables: tuple[str, ...] = ()  # that the likelihood declares for itself
    values: Mapping[str, np.ndarray] = MappingProxyType({})  # at which those are held, and any constants
    value_range: tuple[float | None, float | None] = (None, None)

    def __init__(self, likelihood: Any = None) -> None:
        self.likelihood = likelihood

    def __eq__(self, other: object) -> bool:
        """So that compiled passes are reused. Values are compared by identity, as they are arrays."""
        return (
            isinstance(other, Family)
            and type(self) is type(other)
            and self.values is other.values
            and self.likelihood == other.likelihood
        )

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def takes_offsets(self) -> bool:
        return self.likelihood is not None and self.likelihood.takes_offsets

    @property
    def declared(self) -> Any:
        """The likelihood, with any settings that were left to the data filled in."""
        return self.likelihood

    def spanning(self, values: np.ndarray) -> Any:
        """The likelihood with any such settings taken from these values, so that all their folds agree."""
        return self.likelihood

    def given(self, values: Mapping[str, np.ndarray]) -> Family:
        """The family with some of its variables at other values."""
        if not values:
            return self
        other = copy(self)
        other.values = {**self.values, **values}
        return other

    def space(self, n_features: int) -> Variables:
        """Its variables, as one unconstrained vector with a prior."""
        return LogNormals({})

    def held(self, n_features: int) -> dict[str, np.ndarray]:
        """The variables' values, or else the middle of their prior."""
        space = self.space(n_features)
        return space.constrain(space.unconstrain(self.values))

    def columns(self, table: Any, place: str, known: Any = None) -> Any:
        """A view as given, as a table of numbers. `known` are the columns that training gave."""
        return table

    # A family with noise needs none of the rest.

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Whether each value has no probability, and in words which have some. NaN is a missing value."""
        raise NotImplementedError

    def start(self, sums: Summation, counts: np.ndarray, mean: np.ndarray) -> tuple[Family, Start]:
        """From each feature's count and mean, and more passes if need be. The family gains its constants."""
        raise NotImplementedError

    def expand(self, cells: Cells, mean: Any, variance: Any, point: Any, whole: bool) -> Expansion:
        """At the variables' unconstrained `point`. Unless `whole`, only the derivatives are wanted."""
        raise NotImplementedError

    def value_terms(self, cells: Cells, point: Any) -> tuple[Any, Any, Any]:
        """What `expand` leaves out of its three sums, as it is free of the signal and quicker in bulk."""
        return 0.0, 0.0, 0.0

    def information(self, signal: np.ndarray) -> np.ndarray:
        """Fisher's, about each cell's signal."""
        raise NotImplementedError

    def conditional(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of a value, given its signal."""
        raise NotImplementedError

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Values, given the signal."""
        raise NotImplementedError

    def mean_information(self, centre: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """(features,): Fisher's information, averaged over a normal signal."""
        nodes, weights = normal_quadrature(21)
        return weights @ self.information(centre + nodes[:, None] * sd)

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of a new value if `noisy`, and else of its expectation."""
        centre, sd = self.conditional(signal.mean)[0], np.sqrt(signal.tempered)
        shift, square = np.zeros((2, *sd.shape))
        for node, weight in zip(*normal_quadrature(11), strict=True):
            mean, variance = self.conditional(signal.mean + node * sd)
            shift += weight * (mean - centre)
            square += weight * ((mean - centre) ** 2 + (variance if noisy else 0))
        return centre + shift, np.sqrt(np.maximum(square - shift**2, 0))

    def quantile(self, signal: Signal, deviate: float) -> np.ndarray:
        """The expected value where the signal is so many standard deviations above its mean."""
        return self.conditional(signal.mean + deviate * np.sqrt(signal.tempered))[0]


@cache
def normal_quadrature(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and weights for the mean under a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()
