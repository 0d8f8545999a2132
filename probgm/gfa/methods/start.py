"""What a method starts from, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.draws import as_sites, identified, summarise
from probgm.gfa.posterior.predict import factor_moments
from probgm.gfa.settings import Settings
from probgm.inference.diagnostics import has_mixed
from probgm.inference.draws import Draws
from probgm.inference.sites import Site
from probgm.priors.factors import CORRELATION, IndependentFactors


class Outcome(NamedTuple):
    estimate: Estimate
    trace: np.ndarray
    converged: bool
    draws: Draws | None = None
    elbo: float | None = None  # where the method has one of its own
    sites: Mapping[str, Site] | None = (
        None  # q of parts' variables, where it has moved and there are no draws
    )


@dataclass(frozen=True, eq=False)
class Start:
    """The closed-form fit, at whose number of factors a method goes on."""

    model: Settings
    study: Study
    mean_field: MeanField
    seed: int
    progress: bool

    def program(self, summed_out: bool, batch_size: int | None = None) -> Callable[[], Any]:
        """The declaration given C, which like the number of factors is held: it fixes their basis."""
        from numpyro import handlers

        from probgm.gfa.declaration import declare

        estimate, model = self.mean_field.estimate, self.model
        if estimate.correlation is None and model.factor_prior.correlated_normal:
            model = replace(model, factor_prior=IndependentFactors())  # C = I, and quicker to compile
        program = partial(declare, model, self.study, estimate.n_factors, summed_out, batch_size)
        if estimate.correlation is None:
            return program
        given = handlers.substitute(program, {CORRELATION: estimate.factor_correlations})
        return handlers.block(given, hide=[CORRELATION])

    def sites(self, summed_out: bool = True) -> dict[str, np.ndarray]:
        """Values for the program's latent sites. If `summed_out`, without those that belong to a sample."""
        estimate = self.mean_field.reported
        values = as_sites(estimate, self.model, self.study.codings)
        values.pop(CORRELATION, None)
        values |= {name: site.median for name, site in self.mean_field.sites.items()}
        if not summed_out:
            values |= {"z": factor_moments([estimate], self.study.samples)[0]}
        return {name: np.array(x) for name, x in values.items()}

    @property
    def kept(self) -> list[str]:
        """The sites whose draws a fit keeps. Normal factors can be inferred again."""
        return [*self.sites(), *["z"] * (not self.model.factor_prior.is_normal)]

    @property
    def size(self) -> int:
        """About how many numbers one draw of those has."""
        estimate = self.mean_field.estimate
        return estimate.size + ("z" in self.kept) * self.study.n_samples * estimate.n_factors

    def sampled(self, draws: Draws, trace: np.ndarray) -> Outcome:
        """The outcome of a sampler, from its aligned draws."""
        converged = has_mixed(identified(draws, self.mean_field.estimate, self.model))
        return Outcome(summarise(draws, self.study.codings), trace.ravel(), converged, draws)
