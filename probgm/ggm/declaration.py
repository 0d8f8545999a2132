"""The mixture as a NumPyro program. Every way of fitting it answers to this."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probgm.errors import InputError
from probgm.ggm.components import LOG_2PI, Component, on_observed
from probgm.ggm.em.estep import Chunk, Parameters, chunks_of, posterior
from probgm.ggm.em.objective import BasePrior, Objective
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import LowRank, Mixture, pack
from probgm.ggm.em.support import Support
from probgm.ggm.posterior.conjugate import Conjugate


def declare(rows: Rows, k: int, objective: Objective, factors: Mixture | int = 0) -> dict[str, Any]:
    """k components with the labels summed out, and the penalty as one log-factor of -n P.

    `factors` is the number of hidden factors, or a mixture at whose factors they are held. The rows bring the
    component, the transforms and the covariates' effects.
    """
    sites = _mixture(rows, k, objective.prior, factors)
    values = jnp.asarray(pack(sites["means"], sites["precisions"]))
    every = Support.of(np.ones(values.shape[2:] * 2, bool))
    with _in_jax(objective.penalty, "t"):
        penalty = objective.on(every).penalty(values.reshape(k, -1))
    numpyro.factor("penalty", -len(rows) * penalty)
    return sites


def declare_unpenalised(
    rows: Rows, conjugate: Conjugate, prior: BasePrior | None, batch_size: int | None = None
) -> dict[str, Any]:
    """The selected subgroups with the prior of `Conjugate` in place of the penalty, and memberships free."""
    loadings, p = conjugate.sparse.loadings, rows.values.shape[1]
    sites = _mixture(rows, len(conjugate.centre), prior, conjugate.sparse, batch_size)
    # Jeffreys's prior is levelled off far below the fit, or an empty component would have infinite mass.
    log_dets = jnp.maximum(_log_dets(sites["precisions"]), conjugate.centre.log_dets - p - 4)
    traces = (sites["precisions"] * np.array(conjugate.sparse.covariances)).sum(axis=(1, 2))
    numpyro.factor(
        "jeffreys", ((conjugate.borrowed - p - 1) * log_dets - conjugate.borrowed * traces).sum() / 2
    )
    if loadings is not None:
        # Only sparsity tells a network's variance along the loadings from the factors', so it is held near.
        along, held = (
            np.array(loadings.T) @ x @ np.array(loadings)
            for x in (sites["precisions"], conjugate.centre.precisions)
        )
        divergences = (along * np.linalg.inv(held)).sum(axis=(1, 2)) - _log_dets(along)
        numpyro.factor("along_loadings", -(conjugate.sizes * divergences).sum() / 2)
    return sites


def check_traceable(component: Component) -> None:
    """Refuse a component that JAX cannot run."""
    for method in (component.log_density, component.scale_weights)[: 1 + component.is_scale_mixture]:
        with _in_jax(component, "distance"):
            jax.eval_shape(lambda distance, method=method: method(distance, 2), jnp.ones(3))


@contextmanager
def _in_jax(part: Any, argument: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"{type(part).__name__} calls NumPy, and here it gets JAX arrays.",
            f"Take its functions from {argument}.__array_namespace__(), or use operators and array methods.",
        ) from error


def _mixture(
    rows: Rows, k: int, prior: BasePrior | None, factors: Mixture | int, batch_size: int | None = None
) -> dict[str, Any]:
    n, p = rows.values.shape
    priors = _flat_priors(k, p) if prior is None else _base_priors(k, prior)
    weights = numpyro.sample("weights", priors["weights"])
    with numpyro.plate("group", k):
        means = numpyro.sample("means", priors["means"])
        precisions = numpyro.sample("precisions", priors["precisions"])
    sites = {"weights": weights, "means": means, "precisions": precisions}
    loadings: Any = None
    shifts: Any = None
    if isinstance(factors, Mixture):
        loadings, shifts = (x if x is None else np.array(x) for x in (factors.loadings, factors.shifts))
    elif factors:
        loadings = sites["loadings"] = numpyro.sample("loadings", _flat(p, factors))
        if k > 1:
            shifts = sites["factor_means"] = numpyro.sample("factor_means", _flat(k, factors))
    if shifts is not None:
        means = means + shifts @ loadings.T
    if loadings is not None:  # the covariance L L' + Theta^-1, with the factors integrated out
        roots = LowRank.of(jnp.asarray(precisions), loadings).roots
        precisions = precisions - roots @ roots.mT

    values, _, log_jacobian = rows.modelled
    with numpyro.plate("sample", n, batch_size) as indices:
        likelihood = ObservedMixture(weights, means, precisions, rows, indices if batch_size else None)
        numpyro.sample("x", likelihood, obs=likelihood.in_batch(np.nan_to_num(values)))
    if log_jacobian is not None:
        numpyro.factor("jacobian", log_jacobian.sum())
    return sites


def _flat(*shape: int) -> dist.Distribution:
    return dist.ImproperUniform(constraints.real, (), shape)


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
    """A mixture for each row: the density of its observed values, and of its label if known."""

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
        absent, log_dets = np.isnan(self.rows.modelled.values), _log_dets(self.precisions)
        if self.rows.modelled.cells is not None:
            return self._expansion(log_dets)
        counts, p = absent.sum(axis=1), absent.shape[1]
        residuals = jnp.where(self.in_batch(absent)[:, None], 0, value[:, None] - self.means)  # (n, K, p)
        gradients = jnp.einsum("nki,kij->nkj", residuals, self.precisions)
        distances, most = (gradients * residuals).sum(axis=2), int(counts.max())
        if most:
            # Integrate the missing values out. Each row's come first, padded by a block of the identity.
            missing = self.in_batch(np.argsort(~absent, axis=1, kind="stable")[:, :most])
            real = self.in_batch(np.arange(most) < counts[:, None])
            blocks = self.precisions[:, missing[:, :, None], missing[:, None, :]]
            blocks = jnp.where(real[:, :, None] & real[:, None, :], blocks, np.eye(most)).swapaxes(0, 1)
            gradients = jnp.take_along_axis(gradients, missing[:, None], axis=2) * real[:, None]
            distances -= (gradients * jnp.linalg.solve(blocks, gradients[..., None])[..., 0]).sum(axis=2)
            log_dets -= jnp.linalg.slogdet(blocks)[1]
        n_missing = counts if self.batch is None else self.in_batch(counts)
        densities = on_observed(self.rows.component.log_density, distances.T, p, n_missing, most).T
        return jax.nn.logsumexp(self._log_weights() + log_dets / 2 + densities, axis=1)

    def _expansion(self, log_dets: Any) -> Any:
        """The probability of intervals has no closed form. This is its second-order mean-field expansion."""
        rows, p = self.rows, self.event_shape[0]
        constants = jnp.log(self.weights) + (log_dets - p * LOG_2PI) / 2
        parameters = Parameters._make((self.means[:, :, None], self.precisions, constants[:, None], None))
        chunks = chunks_of(rows.modelled._replace(log_jacobian=None), rows.labels, rows.complete)
        on_device = (Chunk._make((jnp.asarray(np.nan_to_num(each.columns)), *each[1:])) for each in chunks)
        return jnp.concatenate(
            [posterior(rows.component, each, parameters).log_density for each in on_device]
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        label_key, noise_key = jax.random.split(key)
        labels = jax.random.categorical(label_key, self._log_weights(), shape=sample_shape + self.batch_shape)
        normal = jax.random.normal(noise_key, labels.shape + self.event_shape)
        standard = self.rows.component.from_normal(*self.event_shape)(normal)
        roots = jnp.linalg.inv(jnp.linalg.cholesky(self.precisions))
        draws = self.means + jnp.einsum("...i,kij->...kj", standard, roots)
        return jnp.take_along_axis(draws, labels[..., None, None], axis=-2)[..., 0, :]
