"""Noise with heavy tails, so that wild cells do not bend the factors."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class StudentNoise(pg.GammaNoise):
    df: float = 3.0

    def distribution(self, mean, sd):
        return dist.StudentT(self.df, mean, sd)


truth = pg.simulate_factors(100, [20], shared=2, private=0, noise_variance=0.2)
rng = np.random.default_rng(0)
data = truth.views["view1"] + rng.normal(0, 5, (100, 20)) * (rng.random((100, 20)) < 0.03)
signal = truth.factors @ truth.loadings["view1"].T

errors = []
for noise, method in [(pg.GammaNoise(outliers=False), "closed_form"), (StudentNoise(), "svi")]:
    fit = pg.GFA(noise=noise).fit(data, method=method)
    errors.append(((fit.signal().mean["view1"] - signal) ** 2).mean(axis=None))
    print(f"{type(noise).__name__}: the signal's squared error is {errors[-1]:.3f}")
assert errors[1] < errors[0] / 2
