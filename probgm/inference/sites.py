"""The variational posterior of a variable that a part declares for itself."""

from typing import Any, NamedTuple

import numpy as np


class Site(NamedTuple):
    """q of one variable: `transform` of a normal."""

    loc: np.ndarray
    sd: np.ndarray
    median: np.ndarray
    transform: Any
    factor_axes: tuple[int, ...] = ()  # those that follow the model's factors, counted from the end

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        import jax

        with jax.enable_x64(True):
            return np.asarray(self.transform(rng.normal(self.loc, self.sd, (count, *self.loc.shape))))

    def matching(self, draws: np.ndarray) -> "Site":
        """The one with the mean and sd of (draws, ...) on the unconstrained scale."""
        import jax

        with jax.enable_x64(True):
            free = np.asarray(self.transform.inv(np.array(draws)))
            return self._replace(loc=free.mean(axis=0), sd=free.std(axis=0), median=np.median(draws, axis=0))
