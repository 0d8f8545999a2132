"""Priors on the samples' factors."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from probgm.parts import Part


class SampleInfo(NamedTuple):
    """What a factor prior is told about the samples.

    Attributes
    ----------
    n_samples, n_factors : int
        The shape of the factors.
    names : Index
        The samples' names, in the order of the factors' rows.
    """

    n_samples: int
    n_factors: int
    names: Any = None


class FactorPrior(Part):
    """A prior on the factors. Subclass it as a frozen dataclass, and write `factors`.

    Its sites get `factors.` in front. It must treat all factors and both signs alike, and should give each
    factor a variance of 1. It is fitted by "svi", "map" or "nuts". New samples are taken as independent, with
    the fitted factors' covariance.

    Attributes
    ----------
    standard_normal : bool
        Whether every factor of every sample is an independent N(0, 1). That adds "closed_form" and Gibbs,
        streaming, minibatches and summing the factors out.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> class HeavyTailed(pg.FactorPrior):
    ...     def factors(self, samples):
    ...         return dist.StudentT(4, 0, 0.5**0.5)
    >>> pg.GFA(factor_prior=HeavyTailed()).methods
    ('svi', 'map', 'nuts')
    """

    rests_on: ClassVar = {"standard_normal": ("factors",)}
    standard_normal: ClassVar[bool] = False

    @abstractmethod
    def factors(self, samples: SampleInfo) -> Any:
        """Declare any variables of the prior's own, and return the distribution of the factors.

        Parameters
        ----------
        samples : SampleInfo
            The number of samples and of factors, and the samples' names.

        Returns
        -------
        numpyro.distributions.Distribution
            One that broadcasts to (samples, factors); or one over the samples, such as a process in time,
            with a batch shape that broadcasts to (factors,).
        """


@dataclass(frozen=True)
class IndependentFactors(FactorPrior):
    """z_n ~ N(0, I), independently for each sample."""

    standard_normal = True

    def factors(self, samples: SampleInfo) -> Any:
        from numpyro import distributions as dist

        return dist.Normal()
