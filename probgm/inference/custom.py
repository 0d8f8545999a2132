"""The same methods for a NumPyro model of the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import Predictive, log_likelihood
from numpyro.infer.autoguide import AutoLaplaceApproximation, AutoNormal

from probgm.errors import InputError, check_choice, check_count, warn
from probgm.inference.diagnostics import MOST_R_HAT, Diagnosis, convergence, draw_findings, mixing
from probgm.inference.draws import Draws, check_memory
from probgm.inference.intervals import draw_intervals
from probgm.inference.methods import MAP, NUTS, SVI, Method, resolve_method
from probgm.inference.nuts import run_nuts
from probgm.inference.svi import DRAWS, Program, run_svi, started_at

_LEARNING_RATE = 0.03  # the methods' default suits a start that is already close, which is not given here
_MOST_LAPLACE = 5000  # parameters, as the Hessian is dense


@dataclass(frozen=True, eq=False, repr=False)
class CustomFit:
    """The posterior of a user's own model. Draws are as the method gave them, with no alignment."""

    model: Program
    method: Method
    draws: Draws
    trace: np.ndarray
    converged: bool

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """Each latent and deterministic site, with the draw first."""
        return {name: self.draws.pooled(name) for name in self.draws.values}

    def intervals(self, site: str, prob: float = 0.9) -> pd.DataFrame:
        check_choice("site", site, self.draws.values)
        draws = self.draws.pooled(site)
        entries = [f"{site}{list(index) or ''}" for index in np.ndindex(draws.shape[1:])]
        return draw_intervals(pd.Index(entries), draws, prob)

    def summary(self) -> str:
        table = pd.concat([self.intervals(site) for site in self.draws.values])
        return f"{self!r}\n\n{table.to_string(max_rows=60, float_format='{:.3g}'.format)}"

    def diagnose(self) -> Diagnosis:
        return Diagnosis(
            (convergence(self.converged, self.method), *draw_findings(self.draws, self.draws.values))
        )

    def to_arviz(self, draws: int = 500, seed: int = 0) -> Any:
        """At most `draws` draws of each chain, with the observed sites' log likelihood and predictive."""
        from probgm.inference.export import draws_to_arviz

        check_count("draws", draws)
        kept = self.draws.thinned(draws)
        with jax.enable_x64(True):
            observed = {
                name: np.asarray(site["value"])
                for name, site in _sites(
                    self.model, {name: x[0, 0] for name, x in kept.values.items()}
                ).items()
                if site["is_observed"] and not isinstance(site["fn"], dist.Unit)
            }
            check_memory(kept.shape[0] * kept.shape[1], 2 * sum(x.size for x in observed.values()) + 1)
            values = dict(kept.values)
            pointwise = log_likelihood(self.model, values, batch_ndims=2)
            free = handlers.uncondition(self.model)
            predictive = Predictive(free, values, return_sites=list(observed), batch_ndims=2)(
                jax.random.key(seed)
            )
        groups = ({name: np.asarray(group[name]) for name in observed} for group in (pointwise, predictive))
        return draws_to_arviz(kept, next(groups), next(groups), observed, {}, {})

    def __repr__(self) -> str:
        return f"Posterior of {', '.join(self.draws.values)}, from {self.draws.approximation}"


def infer(
    model: Program,
    method: str | Method = "nuts",
    *,
    init: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> CustomFit:
    """Fit any NumPyro model, in float64.

    Args:
        model: A function of no arguments; bind the data with a closure or `functools.partial`.
        method: "nuts", "svi" (`AutoNormal`, unless `pg.SVI` names a guide) or "map", or their objects.
        init: Values to start some sites at, such as a fit's `parameters`.
        seed: The same seed gives the same result.
        progress: Show a bar if the work takes a while.
    """
    by_name = isinstance(method, str)
    method = resolve_method(method, ("map", "svi", "nuts"), "A model of your own")
    check_count("seed", seed, least=0)
    if isinstance(method, NUTS):
        draws = run_nuts(model, method, seed, None if init is None else [init] * method.chains, progress)
        fit = CustomFit(model, method, draws, draws.stats["lp"].ravel(), mixing(draws.values)[0] < MOST_R_HAT)
    else:
        assert isinstance(method, SVI | MAP)
        method = replace(method, learning_rate=_LEARNING_RATE, steps=20_000) if by_name else method
        fit = _by_gradient(model, method, init or {}, seed, progress)
    if not fit.converged:
        warn(convergence(False, method).message)
    return fit


def _by_gradient(
    model: Program, method: SVI | MAP, init: Mapping[str, Any], seed: int, progress: bool
) -> CustomFit:
    if isinstance(method, SVI) and (method.batch_size or method.summed_out):
        raise InputError(
            "In a model of your own, set minibatches by its plate's subsample_size, not in pg.SVI."
        )
    kind = AutoLaplaceApproximation if isinstance(method, MAP) else method.guide or AutoNormal
    guide: Any = started_at(kind, model, init)
    found, key = run_svi(model, guide, method, seed, progress), jax.random.key(seed)
    with jax.enable_x64(True):
        if isinstance(method, MAP):
            if guide.latent_dim > _MOST_LAPLACE:
                raise InputError(
                    f"A Laplace approximation takes {_MOST_LAPLACE} parameters at most. Use 'svi'."
                )
            values = guide.sample_posterior(key, found.params, sample_shape=(1, DRAWS))
            draws = Draws(values, "a Laplace approximation at the mode.")
        else:
            draws = found.posterior(model, "a variational posterior.", seed)[0]
            deterministic = Predictive(model, dict(draws.values), batch_ndims=2)(key)
            values = {**deterministic, **draws.values}
        sites = _sites(model, {name: x[0, 0] for name, x in values.items()})
    latent = {name: np.asarray(values[name]) for name, site in sites.items() if not site["is_observed"]}
    return CustomFit(model, method, replace(draws, values=latent), found.trace, found.converged)


def _sites(model: Callable[[], Any], values: Mapping[str, Any]) -> dict[str, Any]:
    trace = handlers.trace(handlers.seed(handlers.substitute(model, data=dict(values)), 0)).get_trace()
    return {
        n: {"is_observed": False, **s} for n, s in trace.items() if s["type"] in ("sample", "deterministic")
    }
