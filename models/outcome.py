"""GFA inside a larger model: an outcome regressed on the factors, which are inferred with it."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import probgm as pg

truth = pg.simulate_factors(60, (8, 6), shared=1, private=0, noise_variance=1.0)
outcome = 2 * truth.factors["true1"].to_numpy() + np.random.default_rng(0).normal(0, 0.5, 60)
fit = pg.GFA().fit(truth.views)


def model():
    factors = pg.GFA(fit.n_factors).declare(truth.views)["factors"]
    intercept = numpyro.sample("intercept", dist.Normal(0, 2))
    slopes = numpyro.sample("slopes", dist.Normal(0, 2).expand([fit.n_factors]).to_event())
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    numpyro.sample("outcome", dist.Normal(intercept + factors @ slopes, spread), obs=outcome)


# The start fixes each factor's sign and order, so that the slopes belong to `fit`'s factors.
posterior = pg.infer(model, pg.NUTS(draws=300, warmup=200, chains=1), init=fit.parameters)
print(posterior.intervals("slopes").round(2))
