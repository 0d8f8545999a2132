"""The distributions that the declaration needs and NumPyro lacks."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints


class FactorNormal(dist.Distribution):
    """N(mean, W W' + diag(1 / precision)) for each row, over its observed cells, by Woodbury's identity."""

    support = constraints.real_vector
    pytree_data_fields = ("loc", "loadings", "precision", "observed")

    def __init__(self, loc: Any, loadings: Any, precision: Any, observed: Any = None) -> None:
        self.loc, self.loadings, self.precision, self.observed = loc, loadings, precision, observed
        super().__init__(batch_shape=loc.shape[:-1], event_shape=loc.shape[-1:])

    def log_prob(self, value: Any) -> Any:
        loadings, seen = self.loadings, 1.0 if self.observed is None else self.observed
        residuals, weights = value - self.loc, self.precision * seen
        projected = (residuals * weights) @ loadings
        if self.observed is None:
            root = jnp.linalg.cholesky(jnp.eye(loadings.shape[1]) + (loadings.T * weights) @ loadings)
            whitened = jax.scipy.linalg.solve_triangular(root, projected.T, lower=True).T
        else:
            information = jnp.tensordot(weights, loadings[:, :, None] * loadings[:, None, :], 1)
            root = jnp.linalg.cholesky(jnp.eye(loadings.shape[1]) + information)
            whitened = jax.scipy.linalg.solve_triangular(root, projected[..., None], lower=True)[..., 0]
        normaliser = (jnp.log(self.precision / (2 * math.pi)) * seen).sum(axis=-1) / 2
        normaliser -= jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        return normaliser - ((weights * residuals**2).sum(axis=-1) - (whitened**2).sum(axis=-1)) / 2

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        factor_key, noise_key = jax.random.split(key)
        factors = jax.random.normal(factor_key, (*sample_shape, *self.batch_shape, self.loadings.shape[1]))
        noise = jax.random.normal(noise_key, self.shape(sample_shape)) * self.precision**-0.5
        return self.loc + factors @ self.loadings.T + noise


class ByFactor(dist.Distribution):
    """(rows, factors), from a batch of distributions over the rows, one for each factor."""

    support = constraints.real_matrix
    pytree_data_fields = ("columns",)

    def __init__(self, columns: dist.Distribution) -> None:
        self.columns = columns
        super().__init__(event_shape=columns.shape()[::-1])

    def log_prob(self, value: Any) -> Any:
        return self.columns.log_prob(jnp.swapaxes(value, -1, -2)).sum(axis=-1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return jnp.swapaxes(self.columns.sample(key, sample_shape), -1, -2)
