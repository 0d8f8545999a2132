"""The same methods for a NumPyro model of the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import Predictive, log_likelihood
from numpyro.infer.autoguide import AutoLaplaceApproximation, AutoMultivariateNormal, AutoNormal

from probgm.errors import InputError, check_choice, check_count, listed, warn
from probgm.inference.compiling import compiled
from probgm.inference.diagnostics import MOST_R_HAT, Diagnosis, convergence, draw_findings, mixing
from probgm.inference.draws import Draws, check_memory
from probgm.inference.guides import fit_guide
from probgm.inference.intervals import draw_intervals
from probgm.inference.methods import MAP, NUTS, SVI, Method, resolve_method
from probgm.inference.nuts import run_nuts
from probgm.inference.programs import Program, Values, WholeData, is_latent, sites_of
from probgm.inference.svi import Approximation

_LEARNING_RATE = 0.03  # the methods' default suits a closer start than is known here
_MOST_LAPLACE = 5000  # parameters, as the Hessian is dense


@dataclass(frozen=True, eq=False, repr=False)
class CustomFit:
    """The posterior of a user's own model. Draws are as the method gave them, with no alignment."""

    model: Program
    method: Method
    draws: Draws
    trace: np.ndarray
    converged: bool
    params: Values = field(default_factory=dict)  # the fitted values of the model's `numpyro.param` sites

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
            first = handlers.substitute(self.model, {name: x[0, 0] for name, x in kept.values.items()})
            observed = {
                name: np.asarray(site["value"])
                for name, site in handlers.trace(handlers.seed(first, 0)).get_trace().items()
                if site.get("is_observed") and not isinstance(site["fn"], dist.Unit)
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


class _Sites(NamedTuple):
    drawn: dict[str, int]  # the latent and the deterministic, with their sizes
    params: list[str]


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
    if isinstance(method, SVI) and (method.batch_size or method.summed_out):
        raise InputError(
            "In a model of your own, set minibatches by its plate's subsample_size, not in pg.SVI."
        )
    whole, start = WholeData(model), {name: np.array(value) for name, value in (init or {}).items()}
    sites = _sites(whole, start)
    if start and not start.keys() & {*sites.drawn, *sites.params}:
        raise InputError(f"init names none of the model's variables, which are {listed(sites.drawn)}.")
    if isinstance(method, NUTS):
        draws = run_nuts(whole, method, seed, [start] * method.chains, progress)
        fit = CustomFit(whole, method, draws, draws.stats["lp"].ravel(), mixing(draws.values)[0] < MOST_R_HAT)
    else:
        assert isinstance(method, SVI | MAP)
        method = replace(method, learning_rate=_LEARNING_RATE, steps=20_000) if by_name else method
        fit = _by_gradient(model, sites, method, start, seed, progress)
    if not fit.converged:
        warn(convergence(False, method).message)
    return fit


def _sites(model: Program, start: Values) -> _Sites:
    def size(site: Mapping[str, Any]) -> int | None:
        return np.size(site["value"]) if is_latent(site) or site["type"] == "deterministic" else None

    params = sites_of(model, start, lambda site: site["type"] == "param" or None)
    return _Sites(sites_of(model, start, size), list(params))


def _by_gradient(
    model: Program, sites: _Sites, method: SVI | MAP, start: Values, seed: int, progress: bool
) -> CustomFit:
    if isinstance(method, MAP):
        mode = fit_guide(AutoLaplaceApproximation, WholeData(model), start, method, seed, progress)
        found, words = _laplace(mode, seed), "a Laplace approximation at the mode."
    else:
        found = fit_guide(method.guide or AutoNormal, model, start, method, seed, progress)
        words = "a variational posterior."
    draws = found.posterior(sites.drawn, words, seed, max(sum(sites.drawn.values()), 1))[0]
    params = {name: found.params[name] for name in sites.params}
    fitted = handlers.substitute(WholeData(model), params)
    return CustomFit(fitted, method, draws, found.trace, found.converged, params)


def _laplace(mode: Approximation, seed: int) -> Approximation:
    """The normal at the mode, as a guide, so that it is judged as any other is."""
    point: Any = mode.guide
    if point.latent_dim > _MOST_LAPLACE:
        raise InputError(f"A Laplace approximation takes {_MOST_LAPLACE} parameters at most. Use 'svi'.")
    with jax.enable_x64(True):
        root = np.asarray(compiled(lambda params: point.get_transform(params).scale_tril)(dict(mode.params)))
        if not (root.diagonal() > 0).all():
            raise InputError(
                "The density has no peak where the climb ended, as happens with hierarchical scales, so "
                "there is no Laplace approximation. Use 'nuts' or 'svi'."
            )
        normal = AutoMultivariateNormal(mode.model, init_loc_fn=point.init_loc_fn)
        handlers.seed(normal, seed)()  # an autoguide's first run cannot be traced
    return replace(mode, guide=normal, params={**mode.params, "auto_scale_tril": root})
