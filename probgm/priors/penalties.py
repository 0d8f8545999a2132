"""Penalties on the size of a parameter, of a group of parameters, or of a difference."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from probgm.errors import InputError
from probgm.parts import Part

_ROUNDING = 1e-6


class Penalty(Part):
    """A penalty pen(t, lambda) on sizes t >= 0: zero at zero, never falling, and concave.

    Subclass it as a frozen dataclass and write `__call__`. A subclass that rewrites `__call__` inherits
    neither its parent's `slope` nor its `for_search`.

    Examples
    --------
    >>> class Logarithmic(pg.Penalty):
    ...     def __call__(self, t, strength):
    ...         return strength * t.__array_namespace__().log1p(t)
    >>> Logarithmic().slope(np.array([0.0, 1.0]), 0.5).round(3)
    array([0.5 , 0.25])
    """

    rests_on: ClassVar[Mapping[str, tuple[str, ...]]] = dict.fromkeys(("slope", "for_search"), ("__call__",))

    @abstractmethod
    def __call__(self, t: Any, strength: float) -> Any:
        """The penalty at each size.

        Parameters
        ----------
        t : array
            Sizes. They come as NumPy arrays from the solver and as JAX arrays from the declaration, so use
            operators, array methods or `t.__array_namespace__()`.
        strength : float
            Lambda, which is above zero.

        Returns
        -------
        array
            Of the shape of `t`, in nats a sample.
        """

    def for_search(self) -> Penalty:
        """The penalty under which the default search compares partitions, before this one tunes the winner.

        Returns
        -------
        Penalty
            By default this one. One that shrinks large values should offer one that does not.
        """
        return self

    def slope(self, t: np.ndarray, strength: float) -> np.ndarray:
        """The derivative in t, from the right. By default it is a second-order finite difference.

        Parameters
        ----------
        t : ndarray
            Sizes.
        strength : float
            Lambda.

        Returns
        -------
        ndarray
            Of the shape of `t`.
        """
        step = 1e-6 * (t + strength)
        here, near, far = (self(t + i * step, strength) for i in range(3))
        return np.maximum((4 * (near - here) - (far - here)) / (2 * step), 0)


@dataclass(frozen=True)
class Lasso(Penalty):
    """The lasso penalty, lambda t. It is convex, but shrinks large values as much as small ones.

    Examples
    --------
    >>> pg.Lasso()(np.array([0.5, 10.0]), 1.0)
    array([ 0.5, 10. ])
    """

    def __call__(self, t: Any, strength: float) -> Any:
        return strength * t

    def slope(self, t: np.ndarray, strength: float) -> np.ndarray:
        return np.full_like(t, strength)

    def for_search(self) -> Penalty:
        return MCP()  # the lasso shrinks the very differences that hold subgroups apart


@dataclass(frozen=True)
class MCP(Penalty):
    """The minimax concave penalty: lambda t - t^2 / (2 gamma), and constant beyond t = gamma lambda.

    Parameters
    ----------
    gamma : float, default 3.0
        Above 1. The larger it is, the nearer the penalty is to the lasso.

    Examples
    --------
    >>> pg.MCP()(np.array([1.5, 3.0, 10.0]), 1.0)
    array([1.125, 1.5  , 1.5  ])
    """

    gamma: float = 3.0

    def __post_init__(self) -> None:
        _check_above("gamma", self.gamma, 1)

    def __call__(self, t: Any, strength: float) -> Any:
        t = t.clip(max=self.gamma * strength)
        return t * (strength - t / (2 * self.gamma))

    def slope(self, t: np.ndarray, strength: float) -> np.ndarray:
        return np.maximum(strength - t / self.gamma, 0)


@dataclass(frozen=True)
class SCAD(Penalty):
    """Smoothly clipped absolute deviation: the lasso up to t = lambda, and constant beyond t = a lambda.

    Parameters
    ----------
    a : float, default 3.7
        Above 2. The larger it is, the nearer the penalty is to the lasso.

    Examples
    --------
    >>> pg.SCAD()(np.array([0.5, 10.0]), 1.0)
    array([0.5 , 2.35])
    """

    a: float = 3.7

    def __post_init__(self) -> None:
        _check_above("a", self.a, 2)

    def __call__(self, t: Any, strength: float) -> Any:
        t = t.clip(max=self.a * strength)
        return strength * t - (t - strength).clip(min=0) ** 2 / (2 * (self.a - 1))

    def slope(self, t: np.ndarray, strength: float) -> np.ndarray:
        return ((self.a * strength - t) / (self.a - 1)).clip(0, strength)


def check_penalty(penalty: Penalty) -> None:
    """The solver's bound holds only for the shape that `Penalty` promises, and fails silently otherwise."""
    sizes = np.linspace(0, 4, 81)
    with np.errstate(all="ignore"):
        values = np.asarray(penalty(sizes, 0.5), float)
    if values.shape != sizes.shape:
        fault = "return one value for each size in t"
    elif not np.isfinite(values).all() or abs(values[0]) > _ROUNDING:
        fault = "be finite, and zero at zero"
    elif np.diff(values).min() < -_ROUNDING or values[-1] <= 0:
        fault = "rise with t, and never fall"
    elif np.diff(values, 2).max() > _ROUNDING:
        fault = "be concave in t"
    else:
        return
    raise InputError(f"A penalty must {fault}, and {type(penalty).__name__} does not.")


def _check_above(name: str, value: object, bound: float) -> None:
    if not isinstance(value, Real) or not bound < float(value) < np.inf:
        raise InputError(f"{name} must be a number above {bound}, not {value!r}.")
