"""The likelihoods that a name stands for."""

from probgm.errors import check_choice
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.bernoulli import Bernoulli
from probgm.likelihoods.categorical import Categorical
from probgm.likelihoods.counts import NegativeBinomial, Poisson
from probgm.likelihoods.gaussian import Gaussian
from probgm.likelihoods.ordinal import Ordinal
from probgm.likelihoods.student import Student

LIKELIHOODS: dict[str, Likelihood] = {
    "gaussian": Gaussian(),
    "bernoulli": Bernoulli(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "ordinal": Ordinal(),
    "categorical": Categorical(),
    "student": Student(),
}


def resolve_likelihood(given: str | Likelihood, view: str) -> Likelihood:
    if isinstance(given, Likelihood):
        return given
    check_choice(f"The likelihood of view {view!r}, unless it is a pg.Likelihood,", given, LIKELIHOODS)
    return LIKELIHOODS[given]
