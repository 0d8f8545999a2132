"""A likelihood of your own: negative binomial counts, with a dispersion for each feature."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probgm as pg


@dataclass(frozen=True)
class NegativeBinomial(pg.Likelihood):
    takes_offsets = True

    def distribution(self, signal):
        size = numpyro.sample("size", dist.LogNormal(1, 1).expand(signal.shape[-1:]).to_event())
        return dist.NegativeBinomial2(jnp.exp(signal), size)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    factors, depths = rng.normal(size=(150, 2)), rng.uniform(2, 20, 150)
    rates = depths[:, None] * np.exp(factors @ rng.normal(0, 0.6, (2, 20)))
    counts = rng.negative_binomial(4, 4 / (4 + rates))
    fit = pg.GFA(likelihoods={"rna": NegativeBinomial()}).fit({"rna": counts}, offsets=depths)
    print(fit.summary())
    print(f"The median size is {np.median(fit.to_arviz(100).posterior['rna.size']):.1f}, and the truth is 4.")
