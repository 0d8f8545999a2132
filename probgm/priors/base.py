"""What a prior on the loadings is: a piece of NumPyro program, run once for each view."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probgm.parts import Part
from probgm.priors.gamma import Gamma


class ViewInfo(NamedTuple):
    """What a prior is told about the view whose loadings it declares.

    Attributes
    ----------
    name : str
        The view's name.
    n_features, n_factors : int
        The shape of its loadings.
    variance : float
        The features' mean variance as the model sees them: 1 unless `scale=False`.
    shared : Any
        What the prior's `shared` returned.
    features : Index
        The names of the loadings' rows. Constant, empty and repeated columns are left out.
    """

    name: str
    n_features: int
    n_factors: int
    variance: float
    shared: Any = None
    features: Any = None


class TwoNormals(NamedTuple):
    """One view's spike and slab. A slab's precision, and the share of loadings in it, are one a factor."""

    spike: float  # its precision
    slab: Gamma  # the prior on its precision
    learned: np.ndarray  # (features, factors): whether a loading's chance of the slab is the uniform share
    otherwise: float  # the chance where it is not


class Prior(Part):
    """A prior on the loadings. Subclass it as a frozen dataclass, and write `loadings`.

    Its sites get the view's name in front, as in `mrna.scale`. The fit never changes an order or sign of the
    factors that it gives a meaning. It is fitted by "svi", "map" or "nuts".

    Attributes
    ----------
    scale_mixture : bool
        Whether the loadings are centred normals given its variables, which adds "closed_form".
    conjugate : bool
        Whether it declares only `alpha`, a precision for each factor with the Gamma prior of `hyperprior`.
        That adds Gibbs and streaming, and lets it choose the number of factors itself.
    spike_and_slab : bool
        Whether it declares only `share` and `slab`, as `two_normals` describes them. That adds "closed_form"
        and a fit's `inclusion`.
    unidentified : tuple of str
        Its variables that are known only up to a symmetry of their own, on which convergence is not judged.

    Examples
    --------
    >>> import numpyro.distributions as dist
    >>> class Laplace(pg.Prior):
    ...     def loadings(self, view):
    ...         return dist.Laplace(0, view.variance**0.5)
    >>> pg.GFA(prior=Laplace()).methods
    ('svi', 'map', 'nuts')
    """

    rests_on: ClassVar = {
        "scale_mixture": ("loadings",),
        "conjugate": ("loadings", "precision", "shared"),
        "spike_and_slab": ("loadings", "shared"),
    }
    scale_mixture: ClassVar[bool] = False
    conjugate: ClassVar[bool] = False
    spike_and_slab: ClassVar[bool] = False
    unidentified: ClassVar[tuple[str, ...]] = ()

    @property
    def named_factors(self) -> tuple[str, ...]:
        """tuple of str: the first factors' names, where the prior gives them a meaning."""
        return ()

    def check(self, views: Sequence[ViewInfo]) -> None:
        """Refuse, before any fitting, data that the prior cannot apply to. Optional.

        Parameters
        ----------
        views : sequence of ViewInfo
            Each view's name and features. The number of factors is not yet known.
        """

    def keeping(self, factors: Collection[str]) -> Prior:
        """The prior of a model that has only some of the `named_factors`.

        Parameters
        ----------
        factors : collection of str
            The names of the factors that stay.

        Returns
        -------
        Prior
            This one, unless it names factors.
        """
        return self

    def shared(self, n_factors: int) -> Any:
        """Declare the variables that all views have in common. Optional.

        Parameters
        ----------
        n_factors : int
            How many factors there are.

        Returns
        -------
        Any
            What each view is to get as `view.shared`.
        """
        return None

    @abstractmethod
    def loadings(self, view: ViewInfo) -> Any:
        """Declare one view's variables, and return the distribution of its loadings.

        Parameters
        ----------
        view : ViewInfo
            The view's name, shape and variance.

        Returns
        -------
        numpyro.distributions.Distribution
            On the modelled scale. It broadcasts to (features, factors), or is over the features for each
            factor.
        """

    def hyperprior(self, variance: Any) -> Any:
        """The Gamma prior on `alpha`, for a `conjugate` prior.

        Parameters
        ----------
        variance : float or ndarray of shape (views, 1)
            The mean variance of each view's features.

        Returns
        -------
        tuple
            Its shape, a number, and its rate, which has the shape of `variance`.
        """
        raise NotImplementedError

    def two_normals(self, view: ViewInfo) -> TwoNormals:
        """The constants of a `spike_and_slab` prior.

        Parameters
        ----------
        view : ViewInfo
            The view's name, shape, variance and features.

        Returns
        -------
        TwoNormals
            The spike's precision, the Gamma prior on the slab's, and each loading's chance of the slab.
        """
        raise NotImplementedError


class ScaleMixture(Prior):
    """Centred normal loadings with random precisions. Write `precision`, and "closed_form" applies too.

    Examples
    --------
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> class Student(pg.ScaleMixture):
    ...     def precision(self, view):
    ...         each = dist.Gamma(2, 2).expand([view.n_features, view.n_factors])
    ...         return numpyro.sample("local", each.to_event()) / view.variance
    >>> pg.GFA(prior=Student()).methods
    ('closed_form', 'svi', 'map', 'nuts')
    """

    scale_mixture = True

    @abstractmethod
    def precision(self, view: ViewInfo) -> Any:
        """Declare one view's variables, and return the precisions of its loadings.

        Parameters
        ----------
        view : ViewInfo
            The view's name, shape and variance.

        Returns
        -------
        array
            On the modelled scale. It broadcasts to (features, factors).
        """

    def loadings(self, view: ViewInfo) -> Any:
        from numpyro import distributions as dist

        return dist.Normal(0.0, self.precision(view) ** -0.5)
