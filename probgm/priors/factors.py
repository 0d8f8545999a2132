"""Priors on the samples' factors."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from probgm.errors import InputError, check_positive
from probgm.parts import Part

CORRELATION = "factors.correlation"  # the site of C, under a prior that is `correlated_normal`


class SampleInfo(NamedTuple):
    """What a factor prior is told about the samples.

    Attributes
    ----------
    n_samples, n_factors : int
        The shape of the factors.
    names : Index
        The samples' names, in the order of the factors' rows.
    times : ndarray of shape (samples, axes), or None
        Their times or coordinates, if `fit` was given `times` or `series`. Dates are in days.
    series : ndarray of int, or None
        Likewise, each one's series, numbered from 0.
    """

    n_samples: int
    n_factors: int
    names: Any = None
    times: Any = None
    series: Any = None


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
    correlated_normal : bool
        Whether the samples are independent N(0, C), with C the site `correlation`, an LKJ with the
        concentration that `lkj_concentration` gives. That adds the same.
    gaussian_process : bool
        Whether it is the process of `SmoothFactors`, which has a closed form of its own.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> class HeavyTailed(pg.FactorPrior):
    ...     def factors(self, samples):
    ...         return dist.StudentT(4, 0, 0.5**0.5)
    >>> pg.GFA(factor_prior=HeavyTailed()).methods
    ('svi', 'map', 'nuts')
    """

    rests_on: ClassVar = {"standard_normal": ("factors",), "correlated_normal": ("factors",)}
    standard_normal: ClassVar[bool] = False
    correlated_normal: ClassVar[bool] = False
    gaussian_process: ClassVar[bool] = False

    @property
    def is_normal(self) -> bool:
        """bool: whether the samples' factors are independent draws from one normal."""
        return self.standard_normal or self.correlated_normal

    def lkj_concentration(self, n_factors: int) -> float:
        """The concentration of the prior on C, if `correlated_normal`.

        Parameters
        ----------
        n_factors : int
            The size of C.

        Returns
        -------
        float
            At least 1. The density of C is proportional to det(C) to the power of this less 1.
        """
        return 1 + n_factors / 2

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


@dataclass(frozen=True)
class CorrelatedFactors(FactorPrior):
    """z_n ~ N(0, C) and C ~ LKJ(concentration), so that factors of different views may correlate.

    The closed-form fit finds the mode of C in the basis that it chose under C = I, and keeps I unless
    the factors correlate beyond chance. Other methods hold C there, as they hold the number of factors.

    Parameters
    ----------
    concentration : float, optional
        At least 1, which is uniform over correlation matrices. By default it is 1 + K / 2 for K factors,
        which is worth K samples of independent factors: the fewest that span them.

    Examples
    --------
    >>> pg.GFA(factor_prior=pg.CorrelatedFactors(concentration=1)).methods[0]
    'closed_form'
    """

    concentration: float | None = None
    correlated_normal = True

    def __post_init__(self) -> None:
        if self.concentration is not None:
            check_positive("The concentration of CorrelatedFactors", self.concentration)
            if self.concentration < 1:
                raise InputError("A concentration below 1 has no mode.", "Give 1 or more.")

    def lkj_concentration(self, n_factors: int) -> float:
        return self.concentration or super().lkj_concentration(n_factors)

    def factors(self, samples: SampleInfo) -> Any:
        import numpyro
        from numpyro import distributions as dist

        if (size := samples.n_factors) < 2:
            return dist.Normal()
        correlation = numpyro.sample("correlation", dist.LKJ(size, float(self.lkj_concentration(size))))
        return dist.MultivariateNormal(covariance_matrix=correlation)
