"""A prior of your own: Student-t loadings, as normals with Gamma precisions.

A `pg.ScaleMixture` declares only the precisions, and then every method applies, the closed form included.
"""

from dataclasses import dataclass

import numpyro
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class StudentLoadings(pg.ScaleMixture):
    df: float = 3.0

    def precision(self, view):
        scale = numpyro.sample("scale", dist.HalfCauchy(0.5).expand([view.n_factors]).to_event())
        local = dist.Gamma(self.df / 2, self.df / 2).expand([view.n_features, view.n_factors])
        return numpyro.sample("local", local.to_event()) / (scale**2 * view.variance)


if __name__ == "__main__":
    views = pg.simulate_factors().views
    print(pg.GFA(prior=StudentLoadings()).fit(views).summary())
