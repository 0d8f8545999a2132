"""The closed form beside NumPyro's AutoNormal, and the Gibbs sampler beside that of the R package GFA."""

import runpy
from functools import partial
from pathlib import Path

import jax
import numpy as np
from factor_peers import gibbs_in_r
from measures import fastest, in_new_process, parser, show
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_feasible
from numpyro.optim import Adam
from problems import Views
from scores import fit_factors

import probgm as pg

NEW_PRIOR = runpy.run_path(str(Path(__file__).parents[1] / "models" / "new_prior.py"))
PRIORS = {"ARD": pg.ARD, "StudentLoadings": NEW_PRIOR["StudentLoadings"]}


def autonormal(model: pg.GFA, views: Views, block: int = 500) -> tuple[int, float]:
    """Steps and the ELBO, from NumPyro's own start until a block gains under 1e-5 nats a cell."""
    cells = sum(view.size for view in views.values())
    with jax.enable_x64(True):
        program = partial(model.declare, views)
        svi = SVI(
            program, autoguide.AutoNormal(program, init_loc_fn=init_to_feasible), Adam(0.01), Trace_ELBO()
        )
        state, elbos = svi.init(jax.random.key(0)), [-np.inf]
        run = jax.jit(lambda state: jax.lax.scan(lambda s, _: svi.stable_update(s), state, length=block))
        while len(elbos) < 2 or elbos[-1] - elbos[-2] > 1e-5 * cells:
            state, losses = run(state)
            elbos.append(-float(losses.mean()))
    return block * (len(elbos) - 1), elbos[-1]


def variational(name: str, views: Views, bound: int) -> list[dict]:
    """Times that involve JAX are those of a first fit, with its compilation."""
    return [{"problem": name} | in_new_process(first_fits, prior, views, bound) for prior in PRIORS]


def first_fits(prior: str, views: Views, bound: int) -> dict:
    """A fit of another shape pays for the imports, and compiles nothing that the timed one can use."""
    model = pg.GFA(bound, PRIORS[prior]())
    fit_factors(model, {name: view[:50, :10] for name, view in views.items()})
    fit, ours = fastest(partial(fit_factors, model, views), 2 if prior == "ARD" else 0, cpu=True)
    (steps, elbo), theirs = fastest(partial(autonormal, model, views), 0, cpu=True)
    row = {"prior": prior, "ours_s": ours, "autonormal_s": theirs}
    return row | {"steps": steps, "x": theirs / ours, "elbo_gain": fit.elbo - elbo}


def median_ess(loadings: np.ndarray) -> float:
    """Of the covariances W W' between neighbouring features, which no rotation changes."""
    covariances = np.einsum("sdk,sdk->sd", loadings[:, 1:], loadings[:, :-1])
    return float(np.median(effective_sample_size(covariances[None][..., covariances.std(axis=0) > 0])))


def sampling(name: str, views: Views, bound: int, draws: int = 1000, warmup: int = 500) -> list[dict]:
    method = pg.Gibbs(draws, warmup, chains=1)
    fit, seconds = fastest(partial(pg.GFA(bound).fit, views, method=method, progress=False), 0)
    posterior = fit.to_arviz(draws).posterior
    ours = median_ess(np.concatenate([posterior[f"loadings_{view}"][0] for view in views], axis=1)) / seconds
    row = {"problem": name, "ours_ess_per_s": ours}
    if peer := gibbs_in_r(views, bound, warmup, draws, seed=0):
        row["r_ess_per_s"] = median_ess(peer[1]) / peer[0]
        row["x"] = ours / row["r_ess_per_s"]
    return [row]


PROBLEMS = {
    "thesis": pg.simulate_factors,
    "500x1000": partial(
        pg.simulate_factors, 500, (600, 400), shared=4, private=3, loading_sd=0.5, noise_variance=1
    ),
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, nargs="+", default=[100])
    arguments.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    arguments.add_argument("--only", choices=("variational", "sampling"))
    given = arguments.parse_args()
    for name in given.problems:
        sets = [PROBLEMS[name](seed=seed).views for seed in given.seeds]
        arrays = [{view: values.to_numpy() for view, values in views.items()} for views in sets]
        for compare in (variational, sampling):
            if given.only in (None, compare.__name__):
                show([row for views in arrays for row in compare(name, views, 15)])
