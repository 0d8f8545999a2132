"""NUTS, SVI and MAP on the declaration of a user's own model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpyro.infer.autoguide import AutoLaplaceApproximation, AutoMultivariateNormal, AutoNormal

from probgm.core.custom import CustomFit, Sites
from probgm.core.fit import Fit, Run
from probgm.core.job import Job
from probgm.errors import InputError, listed
from probgm.inference.compiling import compiled
from probgm.inference.diagnostics import has_mixed
from probgm.inference.guides import fit_guide
from probgm.inference.methods import MAP, NUTS, SVI
from probgm.inference.nuts import run_nuts
from probgm.inference.programs import WholeData, forget_single_precision, outline, set_up
from probgm.inference.scope import numpyro_scope
from probgm.inference.svi import Approximation

_MOST_LAPLACE = 5000  # parameters, as the Hessian is dense


def by_gradient(model: Any, data: xr.Dataset, init: Any, job: Job) -> CustomFit:
    """`init` is a fit, values for some sites, or None."""
    try:
        return _run(model, data, init, job)
    except InputError as error:
        at_start = any("init" in remedy.settings for remedy in error.remedies)
        if at_start and (incomplete := [name for name, x in data.items() if x.isnull().any()]):
            problem = f"{error.problem} There are missing values in {listed(incomplete)}."
            raise InputError(problem, "Replace them by zeros in the declaration, and `mask` them.") from None
        raise


def _run(model: Any, data: xr.Dataset, init: Any, job: Job) -> CustomFit:
    method, program = job.method, partial(model.declare, data)
    if not isinstance(data, xr.Dataset):
        raise InputError(
            f"{type(model).__name__}.prepare returned a {type(data).__name__}.",
            "Return an xarray.Dataset, as `super().prepare` does.",
        )
    if isinstance(method, SVI) and (method.batch_size or method.summed_out):
        raise InputError(
            "A model of your own takes neither batch_size nor summed_out in pg.SVI.",
            "Set minibatches by its plate's subsample_size.",
        )
    start = {
        name: np.array(x) for name, x in (init.parameters if isinstance(init, Fit) else init or {}).items()
    }
    traced = outline(program)
    forget_single_precision(program)
    sites, drawn, params = Sites.of(model, data, traced), traced.shapes, traced.params
    if start and not start.keys() & {*drawn, *params}:
        raise InputError(f"init names none of the model's variables, which are {listed(drawn)}.")
    for name in start.keys() & traced.latent:
        if start[name].shape != drawn[name]:
            problem = f"init gives {name!r} the shape {start[name].shape}, and the model {drawn[name]}."
            raise InputError(problem, "Start from a fit of the same size, or leave that variable out.")

    if isinstance(method, NUTS):
        draws = run_nuts(WholeData(program), method, job.seed, [start] * method.chains, job.progress)
        fit = CustomFit(model, data, sites, run=Run(method, draws.stats["lp"].ravel(), True), draws=draws)
        mixed = has_mixed({name: draws.values[name] for name in fit.reported})
        return replace(fit, run=replace(fit.run, converged=mixed))
    if isinstance(method, MAP):
        mode = fit_guide(AutoLaplaceApproximation, WholeData(program), start, method, job.seed, job.progress)
        found, words = _laplace(mode, job.seed), "a Laplace approximation at the mode."
    else:
        assert isinstance(method, SVI)
        guide = method.guide or model.guide(data) or AutoNormal
        found = fit_guide(guide, program, start, method, job.seed, job.progress)
        words = "a variational posterior."
    size = sum(int(np.prod(shape)) for shape in drawn.values())
    draws, run = (
        found.posterior(drawn, words, job.seed, max(size, 1))[0],
        Run(method, found.trace, found.converged),
    )
    return CustomFit(model, data, sites, {name: found.params[name] for name in params}, run=run, draws=draws)


def _laplace(mode: Approximation, seed: int) -> Approximation:
    """The normal at the mode, as a guide, so that it is judged as any other is."""
    point: Any = mode.guide
    if point.latent_dim > _MOST_LAPLACE:
        raise InputError(f"A Laplace approximation takes {_MOST_LAPLACE} parameters at most.", "Use 'svi'.")
    with numpyro_scope():
        root = np.asarray(compiled(lambda params: point.get_transform(params).scale_tril)(dict(mode.params)))
        if not (root.diagonal() > 0).all():
            raise InputError(
                "The density has no peak where the ascent ended, as happens with hierarchical scales, so "
                "there is no Laplace approximation.",
                "Use 'nuts' or 'svi'.",
            )
        normal = AutoMultivariateNormal(mode.model, init_loc_fn=point.init_loc_fn)
        set_up(normal, seed)
    return replace(mode, guide=normal, params={**mode.params, "auto_scale_tril": root})
