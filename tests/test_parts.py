"""A subclass keeps the offers that it inherits, unless it rewrites the declaration that they are true of."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import probgm as pg

GRADIENT = ("svi", "map", "nuts")
VIEWS = pg.simulate_factors(80, (12, 10), shared=1, private=0, noise_variance=1.0).views


@dataclass(frozen=True)
class TightARD(pg.ARD):
    def hyperprior(self, variance):
        return 3.0, 0.5 * np.asarray(variance)


class DoubledARD(pg.ARD):
    def precision(self, view):
        return 2 * super().precision(view)


class Laplacian:
    def loadings(self, view):
        return dist.Laplace(0, self.precision(view) ** -0.5)


class LaplaceARD(Laplacian, pg.ARD):
    pass


class Probit(pg.Bernoulli):
    def distribution(self, signal):
        return dist.Bernoulli(probs=dist.Normal().cdf(signal))


class Renamed(pg.Bernoulli):
    pass


class HeavyFactors(pg.IndependentFactors):
    def factors(self, samples):
        return dist.StudentT(5)


@pytest.mark.parametrize(
    ("settings", "methods"),
    [
        ({"prior": TightARD()}, ("closed_form", *GRADIENT, "gibbs")),
        ({"prior": DoubledARD()}, ("closed_form", *GRADIENT)),
        ({"prior": LaplaceARD()}, GRADIENT),
        ({"likelihoods": {"y": Renamed()}}, ("closed_form", *GRADIENT)),
        ({"likelihoods": {"y": Probit()}}, ("closed_form", *GRADIENT)),
        ({"factor_prior": HeavyFactors()}, GRADIENT),
    ],
)
def test_methods_follow_from_what_the_parts_offer(settings, methods):
    assert pg.GFA(**settings).methods == methods


def test_a_subclass_of_ard_streams_and_samples_under_its_own_hyperprior():
    own, same = pg.GFA(prior=TightARD()), pg.GFA(prior=pg.ARD(3.0, 0.5))
    assert own.fit(VIEWS).elbo != pytest.approx(pg.GFA().fit(VIEWS).elbo, abs=1)
    for options in ({"stream": True}, {"method": pg.Gibbs(chains=2)}):
        pd.testing.assert_frame_equal(*(model.fit(VIEWS, **options).intervals() for model in (own, same)))


def test_a_name_stands_for_its_likelihood():
    views = pg.simulate_factors(60, (8, 6), likelihoods={"view1": "poisson"}, loading_sd=0.4).views
    named, given = (pg.GFA(likelihoods={"view1": kind}).fit(views) for kind in ("poisson", pg.Poisson()))
    assert named.elbo == given.elbo
