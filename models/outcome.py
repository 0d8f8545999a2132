"""A survival time regressed on the factors, as one more view. Its loadings are the slopes of log time.

For a binary or Gaussian outcome keep the prior, and name that likelihood.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probgm as pg


class CensoredExponential(dist.Exponential):
    """A time is given as negative where it is censored."""

    support = dist.constraints.real

    def log_prob(self, value):
        return (value > 0) * jnp.log(self.rate) - self.rate * jnp.abs(value)


class Survival(pg.Likelihood):
    def distribution(self, signal):
        return CensoredExponential(jnp.exp(-signal))


class WithSlopes(pg.ScaleMixture):
    """ARD would switch off a view of one column, so the outcome's slopes are standard normal."""

    def precision(self, view):
        if view.name == "outcome":
            return 1.0
        return numpyro.sample("alpha", dist.Gamma(0.5, 1e-3).expand([view.n_factors]).to_event())


rng = np.random.default_rng(0)
truth = pg.simulate_factors(200, (8, 6), shared=2, private=0, waves=0, noise_variance=1.0)
time, follow_up = np.exp(truth.factors @ [0.8, -0.4]) * rng.exponential(size=200), rng.exponential(4, 200)
views = {**truth.views, "outcome": time.where(time < follow_up, -follow_up).to_frame("time")}

fit = pg.GFA(prior=WithSlopes(), likelihoods={"outcome": Survival()}).fit(views)
print(fit.intervals("loadings").loc["outcome"].round(2))
