"""Variational guides written for group factor analysis.

Every parameter is an offset from the closed-form fit, in its standard errors, so that Adam's steps suit
any data and a guide at its initial parameters is that fit exactly.
"""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.correlation import coloured, white_moments
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.cavi.statistics import moments_of
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.local import infer_chunks
from probgm.gfa.posterior.uncertainty import mixing_variances
from probgm.gfa.settings import Settings
from probgm.priors.factors import CORRELATION

_REACH = 10.0  # standard errors per unit of a parameter


class Guide:
    """Three families for the loadings.

    "mean_field" mirrors the closed-form posterior: a full covariance for each feature and each sample.
    "coupled" is for the likelihood with the factors summed out. Each column of W may mix with the others,
    W (I + A) + noise, which is the uncertainty that mean field leaves out.
    "point" has no spread in the loadings and the noise. The scales stay variational, which marginalises them.
    C is a point, unless the program is `given_correlation` and has no site for it.
    """

    def __init__(
        self,
        model: Settings,
        study: Study,
        start: MeanField,
        family: Literal["mean_field", "coupled", "point"] = "mean_field",
        batch_size: int | None = None,
        given_correlation: bool = False,
    ) -> None:
        self.model, self.study, self.start = model, study, start
        self.family, self.batch_size, self.given_correlation = family, batch_size, given_correlation
        self.summed_out = family == "coupled" or (family == "point" and model.is_gaussian)
        problem, state = start.problem, start.state
        self.roots = {}
        for name, block, part in zip(study.codings, problem.blocks, state.loadings, strict=True):
            if family == "mean_field":
                covariances = stacks.unpack(part.covariances(block, np.arange(block.size)))
                self.roots[name] = np.linalg.cholesky(np.moveaxis(covariances, -1, 0))
        if not self.summed_out:
            self._find_rows()

    def __call__(self) -> None:
        families = {"mean_field": self._mean_field, "coupled": self._coupled, "point": self._point}
        loadings = families[self.family]()
        for name, site in self.start.sites.items():
            normal = _offset_independent(name, site.loc, site.sd, ...)
            numpyro.sample(name, dist.TransformedDistribution(normal.to_event(), site.bijection))
        self._precisions(loadings)
        several = self.start.estimate.n_factors > 1
        if self.model.factor_prior.correlated_normal and several and not self.given_correlation:
            self._correlation()
        if not self.model.factor_prior.is_normal:
            numpyro.sample("z", self._factors(slice(None)).to_event(1))
        with numpyro.plate("sample", self.start.problem.n_samples, subsample_size=self.batch_size) as batch:
            if not self.summed_out:
                self._rows(slice(None) if self.batch_size is None else batch)

    def _mean_field(self) -> dict[str, Any]:
        """A feature's effects and loadings are jointly normal: the first, and then the second given them."""
        terms, loadings = self.start.problem.n_terms, {}
        for name, view in self.start.estimate.views.items():
            mean, root = _offset_normal(f"{name}.w", view.mean, self.roots[name], slice(None))
            centre = mean[:, terms:]
            if terms:
                effects = numpyro.sample(
                    f"{name}.b", _normal_rows(mean[:, :terms], root[:, :terms, :terms]).to_event(1)
                )
                standard = jnp.linalg.solve(root[:, :terms, :terms], (effects - mean[:, :terms])[..., None])
                centre += (root[:, terms:, :terms] @ standard)[..., 0]
            loadings[name] = numpyro.sample(
                f"{name}.w", _normal_rows(centre, root[:, terms:, terms:]).to_event(1)
            )
        return loadings

    def _coupled(self) -> dict[str, Any]:
        estimate, n_samples = self.start.estimate, self.start.problem.n_samples
        mean, errors = self._means()
        if not mean.shape[1]:
            return self._split(mean)
        spread = errors * jnp.exp(_REACH / 3 * numpyro.param("loadings_log_sd", jnp.zeros(mean.shape)))
        columns = dist.Normal(mean.T, spread.T).to_event(1)
        if estimate.n_factors:
            mixing = np.sqrt(mixing_variances(estimate, n_samples) + 1e-6 / n_samples)
            mixing = mixing * jnp.exp(_REACH / 3 * numpyro.param("mixing_log_sd", jnp.zeros(mixing.shape)))
            directions = mean[None, :, estimate.n_terms :] * mixing.T[:, None, :]
            columns = dist.LowRankMultivariateNormal(mean.T, directions, spread.T**2)
        return self._split(numpyro.sample("_columns", columns.to_event(1), infer={"is_auxiliary": True}).T)

    def _point(self) -> dict[str, Any]:
        return self._split(self._means()[0])

    def _means(self) -> tuple[Any, np.ndarray]:
        views = self.start.estimate.views.values()
        mean, errors = np.vstack([v.mean for v in views]), np.sqrt(np.vstack([v.variance for v in views]))
        return mean + _REACH * errors * numpyro.param("loadings_shift", jnp.zeros(mean.shape)), errors

    def _split(self, columns: Any) -> dict[str, Any]:
        terms, loadings = self.start.problem.n_terms, {}
        edges = np.cumsum([block.size for block in self.start.problem.blocks])[:-1]
        for name, part in zip(self.study.codings, jnp.split(columns, edges), strict=True):
            if terms:
                numpyro.sample(f"{name}.b", dist.Delta(part[:, :terms], event_dim=2))
            loadings[name] = numpyro.sample(f"{name}.w", dist.Delta(part[:, terms:], event_dim=2))
        return loadings

    def _precisions(self, loadings: dict[str, Any]) -> None:
        """Gammas for the noise and for ARD. Away from mean field, alpha has its exact conditional."""
        state, hyperprior, sites = self.start.state, self.start.problem.prior.hyperprior, {}
        for m, (name, block) in enumerate(zip(loadings, self.start.problem.blocks, strict=True)):
            if block.noise is not None:
                shape = block.noise.shape + block.counts / 2
                sites[f"{name}.tau"] = _offset_gamma(f"{name}.tau", shape, state.noise[m])
                if self.family == "point":
                    numpyro.sample(f"{name}.tau", dist.Delta(sites.pop(f"{name}.tau").mean, event_dim=1))
            if self.model.prior.conjugate:
                shape = np.full(state.n_factors, hyperprior.shape + block.size / 2)
                if self.family == "mean_field":
                    sites[f"{name}.alpha"] = _offset_gamma(f"{name}.alpha", shape, state.precisions[m])
                else:
                    rate = hyperprior.rate[m] + (loadings[name] ** 2).sum(axis=0) / 2
                    sites[f"{name}.alpha"] = _Gamma(shape, shape / rate, 1.0)
        if sites:
            _sample_gammas(sites)

    def _correlation(self) -> None:
        """The point's log density cancels the prior's, so that the ELBO bounds log p(Y | C)."""
        correlation = self.start.estimate.factor_correlations
        prior = dist.LKJ(len(correlation), float(self.model.factor_prior.lkj_concentration(len(correlation))))
        numpyro.sample(CORRELATION, dist.Delta(correlation, prior.log_prob(correlation), event_dim=2))

    def _find_rows(self) -> None:
        problem, state = self.start.problem, self.start.state
        n, k = problem.n_samples, state.n_factors
        self.factor_mean, self.factor_root = np.empty((n, k)), np.empty((n, k, k))
        moments = moments_of(problem, state.loadings, state.noise, state.statistics.carried)
        for chunk, white, _ in infer_chunks(problem.chunks, white_moments(moments, self.start.estimate)):
            factors = coloured(white, self.start.estimate)
            self.factor_mean[chunk.rows] = factors.mean[:, problem.n_terms :]
            self.factor_root[chunk.rows] = np.linalg.cholesky(factors.covariance.T)

    def _factors(self, rows: Any) -> dist.Distribution:
        return _normal_rows(*_offset_normal("z", self.factor_mean, self.factor_root, rows))

    def _rows(self, rows: Any) -> None:
        if self.model.factor_prior.is_normal:
            numpyro.sample("z", self._factors(rows))


def _normal_rows(mean: Any, root: Any) -> dist.Distribution:
    if not mean.shape[1]:
        return dist.Normal(mean).to_event(1)
    return dist.MultivariateNormal(mean, scale_tril=root, validate_args=False)  # checking takes a second


def _offset_normal(name: str, mean: np.ndarray, root: np.ndarray, rows: Any) -> tuple[Any, Any]:
    """The mean and Cholesky factor of each row's normal. Their correlations are adjusted all together."""
    shift = numpyro.param(f"{name}_shift", jnp.zeros(mean.shape))[rows]
    widening = numpyro.param(f"{name}_log_sd", jnp.zeros(mean.shape))[rows]
    shear = jnp.eye(mean.shape[1]) + jnp.tril(numpyro.param(f"{name}_shear", jnp.zeros(root.shape[1:])), -1)
    centre, lower = jnp.asarray(np.array(mean))[rows], jnp.asarray(np.array(root))[rows]
    centre += _REACH * (lower @ shift[..., None])[..., 0]
    return centre, lower @ shear * jnp.exp(_REACH / 3 * widening)[:, None]


def _offset_independent(name: str, mean: np.ndarray, sd: np.ndarray, rows: Any) -> dist.Normal:
    shift = numpyro.param(f"{name}_shift", jnp.zeros(mean.shape))
    widening = numpyro.param(f"{name}_log_sd", jnp.zeros(mean.shape))
    mean, sd = np.array(mean), np.array(sd)
    return dist.Normal((mean + _REACH * sd * shift)[rows], (sd * jnp.exp(_REACH / 3 * widening))[rows])


class _Gamma(NamedTuple):
    """mean * (g / shape) ** power for g ~ Gamma(shape, 1), which is a Gamma while the power is 1."""

    shape: np.ndarray
    mean: Any
    power: Any


def _offset_gamma(name: str, shape: np.ndarray, mean: np.ndarray) -> _Gamma:
    shift, widening = (numpyro.param(f"{name}_{part}", jnp.zeros(len(mean))) for part in ("shift", "log_sd"))
    return _Gamma(
        shape, np.array(mean) * jnp.exp(_REACH / np.sqrt(shape) * shift), jnp.exp(_REACH / 3 * widening)
    )


def _sample_gammas(sites: dict[str, _Gamma]) -> None:
    """All from one draw with fixed shapes, as JAX is slow to compile each Gamma sampler and its gradient."""
    shapes = [site.shape for site in sites.values()]
    standard = numpyro.sample(
        "_gammas", dist.Gamma(np.concatenate(shapes)).to_event(1), infer={"is_auxiliary": True}
    )
    for (name, site), g in zip(
        sites.items(), jnp.split(standard, np.cumsum([len(s) for s in shapes])[:-1]), strict=True
    ):
        value = site.mean * (g / site.shape) ** site.power
        numpyro.sample(name, dist.Delta(value, jnp.log(g / (site.power * value)).sum(), event_dim=1))
