"""Penalties on the size of a parameter, of a group of parameters, or of a difference."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from probgm.errors import InputError

_ROUNDING = 1e-6


class Penalty(ABC):
    """pen(t, lambda) for sizes t >= 0: zero at zero, never falling, and concave.

    A subclass writes only `__call__`. It receives NumPy arrays from the solver and JAX arrays from the
    declaration, so use operators, array methods or `t.__array_namespace__()`.
    """

    @abstractmethod
    def __call__(self, t: Any, strength: float) -> Any:
        """The penalty at each size in `t`, for a lambda of `strength` > 0."""

    def slope(self, t: np.ndarray, strength: float) -> np.ndarray:
        """The derivative in t, from the right. This one is a second-order finite difference."""
        step = 1e-6 * (t + strength)
        here, near, far = (self(t + i * step, strength) for i in range(3))
        return np.maximum((4 * (near - here) - (far - here)) / (2 * step), 0)


@dataclass(frozen=True)
class Lasso(Penalty):
    """lambda t. Convex, but it shrinks large values as much as small ones."""

    def __call__(self, t: Any, strength: float) -> Any:
        return strength * t

    def slope(self, t: np.ndarray, strength: float) -> np.ndarray:
        return np.full_like(t, strength)


@dataclass(frozen=True)
class MCP(Penalty):
    """The minimax concave penalty: lambda t - t^2 / (2 gamma), and constant beyond t = gamma lambda."""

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
    """Smoothly clipped absolute deviation: the lasso up to t = lambda, and constant beyond t = a lambda."""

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
