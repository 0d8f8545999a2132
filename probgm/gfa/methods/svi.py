"""SVI, from the closed-form fit."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpyro.infer.autoguide import AutoNormal

from probgm.errors import InputError
from probgm.gfa.methods.guide import Guide
from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.posterior.draws import aligned, summarise
from probgm.gfa.posterior.uncertainty import CORRECTED, widened
from probgm.inference.guides import fit_guide
from probgm.inference.methods import SVI
from probgm.inference.svi import run_svi


def by_svi(start: Start, method: SVI) -> Outcome:
    mean_field, codings, seed = start.mean_field, start.study.codings, start.seed
    if mean_field.bounded and method.guide is None:  # the guides here are normal on the loadings' own scale
        if method.batch_size and not start.model.is_gaussian:
            raise InputError("Bounded loadings take minibatches only if every view is Gaussian.")
        method = replace(method, guide=AutoNormal, summed_out=start.model.is_gaussian)
    summed_out, words = method.summed_out, "A variational posterior, fitted by SVI"
    batch_size = method.batch_size if (method.batch_size or np.inf) < start.study.n_samples else None
    model = start.program(summed_out, batch_size)
    if method.guide is None:
        family: Literal["coupled", "mean_field"] = "coupled" if summed_out else "mean_field"
        guide = Guide(start.model, start.study, mean_field, family, batch_size, given_correlation=True)
        found = run_svi(model, guide, method, seed, start.progress)
    else:
        found = fit_guide(method.guide, model, start.sites(summed_out), method, seed, start.progress)
    draws, elbo = found.posterior(start.kept, f"{words}.", seed, start.size)
    if not summed_out:
        loadings = {f"{view}.w": draws.values[f"{view}.w"] * mean_field.stretch for view in codings}
        factors = {site: x / mean_field.stretch for site, x in draws.values.items() if site == "z"}
        draws = replace(draws, values={**draws.values, **loadings, **factors})
    draws = aligned(draws, mean_field)
    if method.guide is None and not summed_out:
        values = widened(draws.values, summarise(draws, codings), start.study, np.random.default_rng(seed))
        # The correction knows nothing of a prior that ties features together.
        corrected = start.model.prior.scale_mixture or start.model.prior.spike_and_slab
        draws = replace(draws, values=values, approximation=f"{words}, and {CORRECTED}", corrected=corrected)
    unused = mean_field.unused
    return Outcome(summarise(draws, codings), found.trace + unused, found.converged, draws, elbo + unused)
