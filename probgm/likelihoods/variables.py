"""The variables that a likelihood declares for itself, as one unconstrained vector."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from probgm.data.arrays import namespace
from probgm.inference.sites import Above, Site


class Variables(Protocol):
    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The point of these values. A variable that is absent is at the middle of its prior."""

    def constrain(self, point: Any) -> dict[str, Any]: ...

    def log_prior(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The point's log density, with its gradient and a positive curvature."""

    def sites(self, point: np.ndarray, sd: np.ndarray) -> dict[str, Site]:
        """Independent normals about the point."""


class LogNormal(NamedTuple):
    """The prior of a variable that is `lower` plus a log-normal."""

    shape: tuple[int, ...]
    median: float  # of the log-normal
    sd: float  # of its logarithm
    lower: float = 0.0

    def declare(self, name: str) -> Any:
        import numpyro
        from numpyro import distributions as dist

        prior = dist.LogNormal(math.log(self.median), self.sd).expand(self.shape)
        if self.lower:
            shift = dist.transforms.AffineTransform(self.lower, 1.0, domain=dist.constraints.positive)
            prior = dist.TransformedDistribution(prior, shift)
        return numpyro.sample(name, prior.to_event())


class LogNormals(NamedTuple):
    """The built-in likelihoods' `Variables`, which need no JAX."""

    priors: Mapping[str, LogNormal]

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._joined(
            np.log(values[name] - prior.lower if name in values else prior.median)
            for name, prior in self.priors.items()
        )

    def constrain(self, point: Any) -> dict[str, Any]:
        parts = self._split(namespace(point).exp(point))
        return {name: part + self.priors[name].lower for name, part in parts.items()}

    def log_prior(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        precision = self._joined(prior.sd**-2 for prior in self.priors.values())
        excess = point - self.unconstrain({})
        density = (np.log(precision / (2 * math.pi)) - precision * excess**2).sum() / 2
        return float(density), -precision * excess, precision

    def sites(self, point: np.ndarray, sd: np.ndarray) -> dict[str, Site]:
        locs, sds, medians = self._split(point), self._split(sd), self.constrain(point)
        return {n: Site(locs[n], sds[n], medians[n], Above(p.lower)) for n, p in self.priors.items()}

    def _joined(self, parts: Any) -> np.ndarray:
        pairs = zip(parts, self.priors.values(), strict=True)
        return np.concatenate([np.zeros(0), *(np.broadcast_to(x, p.shape).ravel() for x, p in pairs)])

    def _split(self, flat: Any) -> dict[str, Any]:
        edges = pairwise(accumulate((math.prod(prior.shape) for prior in self.priors.values()), initial=0))
        return {
            n: flat[a:b].reshape(p.shape) for (n, p), (a, b) in zip(self.priors.items(), edges, strict=True)
        }
