"""The start under a factor prior that is not normal."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer.util import log_density

from probgm.errors import InputError
from probgm.gfa.cavi.estimate import Estimate, with_terms
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.study import Study
from probgm.gfa.data.view_info import sample_info
from probgm.gfa.declaration import factor_prior
from probgm.gfa.methods.symmetry import best_rotation
from probgm.gfa.methods.variables import VariableUpdates
from probgm.gfa.posterior.draws import reordered
from probgm.gfa.posterior.predict import factor_moments
from probgm.inference.programs import at_centre
from probgm.inference.scope import numpyro_scope
from probgm.priors.factors import FactorPrior

_STEPS = 40


def under_factor_prior(prior: FactorPrior, study: Study, found: MeanField, seed: int) -> MeanField:
    """The closed-form fit in the rotation that the prior prefers, with q of its variables there."""
    rng, n_factors = np.random.default_rng(seed), found.estimate.n_factors
    factors = rng.normal(*factor_moments([found.estimate], study.samples))
    declaration = partial(_factors, prior, study)
    order, signs = np.roll(np.arange(n_factors), 1), np.where(np.arange(n_factors), 1, -1)

    @jax.jit  # a reordered Cholesky factor leaves its support, of which NumPyro warns unless it is traced
    def density(factors: Any, variables: Mapping[str, Any]) -> Any:
        # The outer handler has the last word.
        program = handlers.substitute(
            handlers.substitute(declaration, substitute_fn=at_centre), dict(variables)
        )
        return log_density(program, (factors,), {}, {})[0]

    def same(*densities: float) -> bool:
        return bool(np.ptp(densities) < 1e-9 * max(factors.size, 1))

    with numpyro_scope():
        if not same(*(density(each, {}) for each in (factors, -factors, factors[:, order], factors * signs))):
            raise InputError(
                f"{type(prior).__name__} must treat all factors and both signs alike, as a fit knows its "
                "factors only up to order and sign.",
                "For any other prior, give pg.infer a function that calls model.declare(data).",
            )
        updates = VariableUpdates(prior, declaration, factors, rng)
        if not found.entrywise:
            active = found.estimate.active
            alike = (active[:, :, None] == active[:, None, :]).all(axis=0)
            best = best_rotation(updates, lambda turn: factors @ turn, alike, rng)
            found, factors = _rotated(study, found, best), factors @ best
        q = updates.update(updates.start, factors, _STEPS)
        sites = updates.sites(q, n_factors, (declaration, factors[:, : max(n_factors - 1, 1)]))

        # Draws are aligned only by the changes that leave the density as it is at a draw of the variables.
        drawn = {name: site.draw(1, rng)[0] for name, site in sites.items()}
        moved = {name: reordered(x, order, sites[name].factor_axes) for name, x in drawn.items()}
        here, rotation = density(factors, drawn), np.linalg.qr(rng.standard_normal((n_factors, n_factors)))[0]
        pinned = not same(here, density(factors * signs, drawn), density(factors[:, order], moved))
        entrywise = found.entrywise or not same(here, density(factors @ rotation, drawn))
    return replace(
        found,
        sites={**found.sites, **sites},
        entrywise=entrywise,
        fixed_order=found.fixed_order or pinned,
        fixed_signs=found.fixed_signs or pinned,
    )


def _rotated(study: Study, found: MeanField, rotation: np.ndarray) -> MeanField:
    problem, whole = found.problem, with_terms(rotation, found.problem.n_terms)
    pairs = zip(found.state.loadings, problem.blocks, strict=True)
    loadings = [part.transformed(block, whole, 0.0) for part, block in pairs]
    state = replace(found.state, loadings=loadings, precisions=1 / (1 / found.state.precisions @ rotation**2))
    return replace(found, state=state, estimate=Estimate.of(study.codings, problem, state))


def _factors(prior: FactorPrior, study: Study, factors: Any) -> None:
    numpyro.sample("z", factor_prior(prior, sample_info(study, factors.shape[1])), obs=factors)
