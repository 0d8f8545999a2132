"""GFA inside a larger model: an outcome regressed on the factors, which are inferred with it."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import probgm as pg

truth = pg.simulate_factors(80, (8, 6), shared=1, private=1, noise_variance=0.5)
outcome = 2 * truth.factors["true1"].to_numpy() + np.random.default_rng(0).normal(0, 0.5, 80)
fit = pg.GFA().fit(truth.views)


def model():
    factors = pg.GFA(fit.n_factors).declare(truth.views)["factors"]
    slopes = numpyro.sample("slopes", dist.Normal(0, 2).expand([fit.n_factors]).to_event())
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    numpyro.sample("outcome", dist.Normal(factors @ slopes, spread), obs=outcome)


posterior = pg.infer(model, "svi", init=fit.parameters)
print(fit.active, posterior.intervals("slopes").round(2), sep="\n\n")
