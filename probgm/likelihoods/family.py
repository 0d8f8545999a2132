"""`Family`: a likelihood as the array operations that solvers need, as in a generalised linear model.

Throughout, a cell's signal is eta + offset: eta = w'z is the solver's, and the offset is fixed.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np


class Cells(NamedTuple):
    """Each (rows, features), in NumPy or JAX."""

    values: np.ndarray  # 0 where missing
    offset: Any
    observed: np.ndarray


class Pseudo(NamedTuple):
    """Gaussian pseudo-observations: a cell adds tau (response eta - weight eta^2 / 2) to the ELBO."""

    response: np.ndarray  # (rows, features)
    weights: Any  # without noise, where tau is 1; else None, as an observed cell weighs 1
    squares: np.ndarray | float  # (features,) with noise: the sum of E[h^2], for the noisy signal h
    bound: np.ndarray | float  # (rows,) the part of the ELBO that the Gaussian terms leave out
    state: Any = None  # whatever the next update goes on from


class Signal(NamedTuple):
    """The posterior of some cells' signal, each (rows, features)."""

    mean: np.ndarray  # the offset included
    variance: np.ndarray
    effects_variance: np.ndarray  # the part of it that is due to the intercept, groups and covariates
    noise_variance: np.ndarray  # (features,), for a likelihood with noise


class LooseBound(ABC):
    """Pseudo-observations that overstate what a cell says about its signal, which intervals correct."""

    @abstractmethod
    def information(self, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Fisher's. For a count, `signal` is the log of the mean."""

    @abstractmethod
    def curvature(self, signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The information that the bound assumes."""

    @abstractmethod
    def intercept(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """The mean of a normal signal with this `sd`, at which the values have this mean."""

    def shrinkage(self, mean: np.ndarray, sd: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """(features, 1): the share by which the loadings fall short, if `unknown` of sd^2 stays in doubt."""
        return np.zeros_like(sd)


class Family(ABC):
    """The solvers know a likelihood only through this. Arrays are (rows, features) unless it is said."""

    name: str
    conjugate = (
        False  # the values are the noisy signal itself, and so are centred, scaled and used as they are
    )
    has_noise = (
        False  # the model's Gaussian noise is added to the signal; if not, cells have their own weights
    )
    closed_form = True  # the pseudo-observations are a fit in themselves, and not only a start
    bound: LooseBound | None = None
    variables: tuple[str, ...] = ()  # that the likelihood declares for itself
    values: Mapping[str, np.ndarray] = MappingProxyType({})  # at which those are held
    value_range: tuple[float | None, float | None] = (None, None)

    def __init__(self, takes_offsets: bool = False) -> None:
        self.takes_offsets = takes_offsets

    @property
    def has_latent_signal(self) -> bool:
        """Whether the declaration has the noisy signal h as a variable."""
        return self.has_noise and not self.conjugate

    def __eq__(self, other: object) -> bool:
        """So that compiled passes are reused. Values are compared by identity, as they are arrays."""
        alike = isinstance(other, Family) and type(self) is type(other) and self.values is other.values
        return alike and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def given(self, values: Mapping[str, np.ndarray]) -> "Family":
        """The family with its variables at other values."""
        return self

    def link_variance(self, mean: np.ndarray, level: np.ndarray) -> np.ndarray | float:
        """The variance that observing adds on the signal's scale, for features of this mean and baseline."""
        return 0.0

    def first_pseudo(self, cells: Cells) -> Pseudo | None:
        """Before any factor is known. None if the values serve as they are."""
        return None

    # A conjugate family needs none of the rest.

    def outside(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Whether each value has no probability, and in words which have some. NaN is a missing value."""
        raise NotImplementedError

    def level_sums(self, values: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
        """(..., features) sums over the rows, whose means `level` needs. NaN is a missing value."""
        return np.zeros(values.shape[1])

    def level(self, mean: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's signal without factors, or NaN if none fits; and whether its values vary."""
        raise NotImplementedError

    def next_pseudo(self, cells: Cells, mean: Any, square: Any, noise: np.ndarray, last: Pseudo) -> Pseudo:
        """At E[eta] = mean and, without noise, E[eta^2] = square. `mean` may be used up."""
        raise NotImplementedError

    def noisy_variance(self, pseudo: Pseudo, noise: np.ndarray) -> np.ndarray:
        """With noise: Var(h) of the noisy signal, which is a latent variable of the declaration."""
        raise NotImplementedError

    def restore_residual(self, residual: np.ndarray, counts: np.ndarray) -> Any:
        """With noise: rescale a whitened residual in place to unit variance, and return its gain."""
        return 1.0

    def score(self, cells: Cells, mean: Any) -> tuple[Any, Any]:
        """Without noise: each cell's gradient at eta = mean, and each feature's sum of its variance."""
        raise NotImplementedError

    def moments(self, signal: Signal, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of a new value if `noisy`, and else of its expectation."""
        raise NotImplementedError

    def draw(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Values, given the signal with any noise."""
        raise NotImplementedError


def normal_quadrature(count: int = 21) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes and weights for the mean under a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()
