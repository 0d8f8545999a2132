"""A factor prior of your own: each factor is an autoregressive process over the rows, with its own memory."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class Autoregressive(pg.FactorPrior):
    def factors(self, samples):
        memory = numpyro.sample("memory", dist.Uniform().expand([samples.n_factors]).to_event())
        steps = np.arange(samples.n_samples)
        lags = np.abs(steps - steps[:, None])
        return dist.MultivariateNormal(0.0, jnp.power(memory[:, None, None], lags))


if __name__ == "__main__":
    truth = pg.simulate_factors(60, [10], shared=1, private=0, waves=1)
    signal = truth.factors @ truth.loadings["view1"].T
    for prior in (pg.IndependentFactors(), Autoregressive()):
        fit = pg.GFA(factor_prior=prior).fit(truth.views)
        error = ((fit.signal().mean["view1"] - signal) ** 2).mean(axis=None)
        print(f"{prior}: the signal's squared error is {error:.3f}")
