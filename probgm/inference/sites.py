"""The variational posterior of a variable that a part declares for itself."""

from typing import Any, NamedTuple

import numpy as np


class Above(NamedTuple):
    """lower + exp(x): a transform that needs no JAX."""

    lower: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.lower + np.exp(x)

    def inv(self, values: np.ndarray) -> np.ndarray:
        return np.log(values - self.lower)


class Site(NamedTuple):
    """q of one variable: `transform` of a normal."""

    loc: np.ndarray
    sd: np.ndarray
    median: np.ndarray
    transform: Any
    factor_axes: tuple[int, ...] = ()  # those that follow the model's factors, counted from the end
    turning: bool = False  # it takes the factors' signs and rotation too, and not only their order

    @property
    def bijection(self) -> Any:
        """`transform`, as one of NumPyro's."""
        from numpyro.distributions import biject_to, constraints

        plain = isinstance(self.transform, Above)
        return biject_to(constraints.greater_than(self.transform.lower)) if plain else self.transform

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        import jax

        with jax.enable_x64(True):
            return np.asarray(self.transform(rng.normal(self.loc, self.sd, (count, *self.loc.shape))))

    def matching(self, draws: np.ndarray) -> Site:
        """The one with the mean and sd of (draws, ...) on the unconstrained scale."""
        import jax

        with jax.enable_x64(True):
            free = np.asarray(self.transform.inv(np.array(draws)))
            return self._replace(loc=free.mean(axis=0), sd=free.std(axis=0), median=np.median(draws, axis=0))
