"""The mixture as a NumPyro program. Every way of fitting it answers to this."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probgm.ggm.objective import BasePrior, Objective
from probgm.ggm.rows import Rows
from probgm.ggm.state import pack


def declare(rows: Rows, k: int, objective: Objective) -> dict[str, Any]:
    """k Gaussian components with the labels summed out, and the penalty as one log-factor of -n P."""
    n, p = rows.values.shape
    priors = _flat_priors(k, p) if objective.prior is None else _base_priors(k, objective.prior)
    weights = numpyro.sample("weights", priors["weights"])
    with numpyro.plate("group", k):
        means = numpyro.sample("means", priors["means"])
        precisions = numpyro.sample("precisions", priors["precisions"])

    numpyro.factor("penalty", -n * objective.total_penalty(jnp.asarray(pack(means, precisions))))

    with numpyro.plate("sample", n):
        observed = jnp.asarray(np.nan_to_num(rows.values))
        numpyro.sample("x", ObservedMixture(weights, means, precisions, rows), obs=observed)
    return {"weights": weights, "means": means, "precisions": precisions}


def _base_priors(k: int, prior: BasePrior) -> dict[str, dist.Distribution]:
    centre, spread, rate = (jnp.asarray(np.array(part)) for part in prior)
    return {
        "weights": dist.Dirichlet(jnp.ones(k)),
        "means": dist.Normal(centre, spread).to_event(1),
        "precisions": dist.Wishart(len(rate) + 1.0, scale_tril=jnp.diag(rate**-0.5)),
    }


def _flat_priors(k: int, p: int) -> dict[str, dist.Distribution]:
    return {
        "weights": dist.ImproperUniform(constraints.simplex, (), (k,)),
        "means": dist.ImproperUniform(constraints.real_vector, (), (p,)),
        "precisions": dist.ImproperUniform(constraints.positive_definite, (), (p, p)),
    }


class ObservedMixture(dist.Distribution):
    """A Gaussian mixture for each row: the density of its observed values, and of its label if known."""

    support = constraints.real_vector
    pytree_data_fields = ("weights", "means", "precisions")
    pytree_aux_fields = ("rows",)

    def __init__(self, weights: Any, means: Any, precisions: Any, rows: Rows) -> None:
        self.weights, self.means, self.precisions = map(jnp.asarray, (weights, means, precisions))
        self.rows = rows
        super().__init__(batch_shape=rows.values.shape[:1], event_shape=rows.values.shape[1:])

    def _log_weights(self) -> Any:
        """(n, K), with minus infinity for the components that a known label rules out."""
        labels = np.full(len(self.rows), -1) if self.rows.labels is None else self.rows.labels
        allowed = (labels[:, None] < 0) | (labels[:, None] == np.arange(len(self.weights)))
        return jnp.where(allowed, jnp.log(self.weights), -jnp.inf)

    def log_prob(self, value: Any) -> Any:
        missing = np.isnan(self.rows.values)
        residuals = jnp.where(missing[:, None], 0, value[:, None] - self.means)  # (n, K, p)
        pulls = jnp.einsum("nki,kij->nkj", residuals, self.precisions)
        log_dets = 2 * jnp.log(jnp.linalg.cholesky(self.precisions).diagonal(axis1=1, axis2=2)).sum(axis=1)
        deviance = (
            (pulls * residuals).sum(axis=2) - log_dets + np.log(2 * np.pi) * (~missing).sum(axis=1)[:, None]
        )
        if missing.any():
            # Integrate the holes out. Each row's are listed first, and padded by a block of the identity.
            holes = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
            real = np.take_along_axis(missing, holes, axis=1)
            blocks = self.precisions[:, holes[:, :, None], holes[:, None, :]]
            blocks = jnp.where(real[:, :, None] & real[:, None, :], blocks, np.eye(holes.shape[1])).swapaxes(
                0, 1
            )
            pulls = jnp.take_along_axis(pulls, holes[:, None], axis=2) * real[:, None]
            explained = (pulls * jnp.linalg.solve(blocks, pulls[..., None])[..., 0]).sum(axis=2)
            deviance += jnp.linalg.slogdet(blocks)[1] - explained
        return jax.nn.logsumexp(self._log_weights() - 0.5 * deviance, axis=1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        label_key, noise_key = jax.random.split(key)
        labels = jax.random.categorical(label_key, self._log_weights(), shape=sample_shape + self.batch_shape)
        components = dist.MultivariateNormal(self.means, precision_matrix=self.precisions)
        draws = components.sample(noise_key, labels.shape)
        return jnp.take_along_axis(draws, labels[..., None, None], axis=-2)[..., 0, :]
