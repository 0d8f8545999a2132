"""The mixture as a NumPyro program. Every way of fitting it answers to this."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probgm.errors import InputError
from probgm.ggm.em.objective import BasePrior, Objective
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import pack
from probgm.ggm.posterior.conjugate import Conjugate


def declare(rows: Rows, k: int, objective: Objective) -> dict[str, Any]:
    """k Gaussian components with the labels summed out, and the penalty as one log-factor of -n P."""
    sites = _mixture(rows, k, objective.prior)
    values = jnp.asarray(pack(sites["means"], sites["precisions"]))
    try:
        penalty = objective.total_penalty(values)
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(
            f"{type(objective.penalty).__name__} calls NumPy, and here it gets JAX arrays. Take its "
            "functions from t.__array_namespace__(), or use operators and array methods."
        ) from error
    numpyro.factor("penalty", -len(rows) * penalty)
    return sites


def declare_unpenalised(
    rows: Rows, conjugate: Conjugate, prior: BasePrior | None, batch_size: int | None = None
) -> dict[str, Any]:
    """The selected subgroups with the prior of `Conjugate` in place of the penalty, and memberships free."""
    sites, p = _mixture(rows, len(conjugate.centre), prior, batch_size), rows.values.shape[1]
    # Jeffreys's prior is levelled off far below the fit, or an empty component would have infinite mass.
    log_dets = jnp.maximum(_log_dets(sites["precisions"]), conjugate.centre.log_dets - p - 4)
    traces = (sites["precisions"] * np.array(conjugate.sparse.covariances)).sum(axis=(1, 2))
    numpyro.factor(
        "jeffreys", ((conjugate.borrowed - p - 1) * log_dets - conjugate.borrowed * traces).sum() / 2
    )
    return sites


def _mixture(rows: Rows, k: int, prior: BasePrior | None, batch_size: int | None = None) -> dict[str, Any]:
    n, p = rows.values.shape
    priors = _flat_priors(k, p) if prior is None else _base_priors(k, prior)
    weights = numpyro.sample("weights", priors["weights"])
    with numpyro.plate("group", k):
        means = numpyro.sample("means", priors["means"])
        precisions = numpyro.sample("precisions", priors["precisions"])

    with numpyro.plate("sample", n, batch_size) as indices:
        likelihood = ObservedMixture(weights, means, precisions, rows, indices if batch_size else None)
        numpyro.sample("x", likelihood, obs=likelihood.in_batch(np.nan_to_num(rows.values)))
    return {"weights": weights, "means": means, "precisions": precisions}


def _log_dets(precisions: Any) -> Any:
    return 2 * jnp.log(jnp.linalg.cholesky(precisions).diagonal(axis1=1, axis2=2)).sum(axis=1)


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
    pytree_data_fields = ("weights", "means", "precisions", "batch")
    pytree_aux_fields = ("rows",)

    def __init__(self, weights: Any, means: Any, precisions: Any, rows: Rows, batch: Any = None) -> None:
        self.weights, self.means, self.precisions = map(jnp.asarray, (weights, means, precisions))
        self.rows, self.batch = rows, batch
        size = len(rows if batch is None else batch)
        super().__init__(batch_shape=(size,), event_shape=rows.values.shape[1:])

    def in_batch(self, by_row: np.ndarray) -> Any:
        return jnp.asarray(by_row) if self.batch is None else jnp.asarray(by_row)[self.batch]

    def _log_weights(self) -> Any:
        """(n, K), with minus infinity for the components that a known label rules out."""
        labels = np.full(len(self.rows), -1) if self.rows.labels is None else self.rows.labels
        allowed = (labels[:, None] < 0) | (labels[:, None] == np.arange(len(self.weights)))
        return jnp.where(self.in_batch(allowed), jnp.log(self.weights), -jnp.inf)

    def log_prob(self, value: Any) -> Any:
        absent = np.isnan(self.rows.values)
        missing, counts = self.in_batch(absent), absent.sum(axis=1)
        residuals = jnp.where(missing[:, None], 0, value[:, None] - self.means)  # (n, K, p)
        pulls = jnp.einsum("nki,kij->nkj", residuals, self.precisions)
        constants = self.in_batch(np.log(2 * np.pi) * (absent.shape[1] - counts))
        deviance = (pulls * residuals).sum(axis=2) - _log_dets(self.precisions) + constants[:, None]
        if absent.any():
            # Integrate the holes out. Each row's are listed first, and padded by a block of the identity.
            holes = self.in_batch(np.argsort(~absent, axis=1, kind="stable")[:, : counts.max()])
            real = self.in_batch(np.arange(counts.max()) < counts[:, None])
            blocks = self.precisions[:, holes[:, :, None], holes[:, None, :]]
            both = real[:, :, None] & real[:, None, :]
            blocks = jnp.where(both, blocks, np.eye(holes.shape[1])).swapaxes(0, 1)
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
