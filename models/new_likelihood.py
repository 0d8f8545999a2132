"""A likelihood of your own: proportions such as methylation, with a precision for each feature."""

from dataclasses import dataclass

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit

import probgm as pg


@dataclass(frozen=True)
class Proportions(pg.Likelihood):
    def distribution(self, signal):
        precision = numpyro.sample("precision", dist.LogNormal(3, 1).expand(signal.shape[-1:]).to_event())
        return dist.BetaProportion(jax.nn.sigmoid(signal), precision)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    means = expit(rng.normal(size=(150, 2)) @ rng.normal(0, 0.6, (2, 20)))
    methylation = rng.beta(30 * means, 30 * (1 - means))
    fit = pg.GFA(likelihoods={"cpg": Proportions()}).fit({"cpg": methylation})
    print(fit.summary())
    precisions = fit.likelihood_variables["cpg"]["precision"]
    print(f"The median precision is {precisions.median():.0f}, and the truth is 30.")
