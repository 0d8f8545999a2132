"""The likelihoods that a name stands for."""

from probgm.errors import check_choice
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.bernoulli import Bernoulli
from probgm.likelihoods.gaussian import Gaussian
from probgm.likelihoods.poisson import Poisson

LIKELIHOODS: dict[str, Likelihood] = {"gaussian": Gaussian(), "bernoulli": Bernoulli(), "poisson": Poisson()}


def resolve_likelihood(given: str | Likelihood, view: str) -> Likelihood:
    if isinstance(given, Likelihood):
        return given
    check_choice(f"The likelihood of view {view!r}, unless it is a pg.Likelihood,", given, LIKELIHOODS)
    return LIKELIHOODS[given]
