"""What a prior on the loadings is: a piece of NumPyro program, run once for each view."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple


class ViewInfo(NamedTuple):
    """What a prior is told about the view whose loadings it declares."""

    name: str
    n_features: int
    n_factors: int
    variance: float  # the features' mean variance as the model sees them; 1 unless `scale=False`
    shared: Any = None  # what the prior's `shared` returned
    features: Any = None  # the names of the loadings' rows; constant, empty and repeated columns have none


class Prior(ABC):
    """Subclass it and write `loadings`. Its sites get the view's name in front, as in `mrna.alpha`."""

    def shared(self, n_factors: int) -> Any:
        """Declare the variables that all views have in common, and return them."""
        return None

    @abstractmethod
    def loadings(self, view: ViewInfo) -> Any:
        """Declare one view's variables, and return a distribution that broadcasts to (features, factors)."""


class ScaleMixture(Prior):
    """Centred normal loadings with random precisions. Write `precision`, and closed-form updates apply."""

    @abstractmethod
    def precision(self, view: ViewInfo) -> Any:
        """Declare one view's variables, and return precisions that broadcast to (features, factors)."""

    def loadings(self, view: ViewInfo) -> Any:
        from numpyro import distributions as dist

        return dist.Normal(0.0, self.precision(view) ** -0.5)
