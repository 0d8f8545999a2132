"""The settings of group factor analysis, which the declaration and every method read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from probgm.core.model import Model
from probgm.errors import InputError, Remedy, check_choice, check_count, check_positive
from probgm.priors.ard import ARD
from probgm.priors.base import Prior, ScaleMixture
from probgm.priors.noise import GammaNoise

MAX_FACTORS = 1000
INTERCEPT_SD = 5.0  # about the baseline, in the view's standard deviations (or logits, or log counts)
LIKELIHOODS = ("gaussian", "bernoulli", "poisson")


@dataclass(frozen=True)
class Settings(Model):
    """The fields of `GFA`, checked, and what follows from them alone."""

    max_factors: int | None = None
    prior: Prior = ARD()  # noqa: RUF009 (parts are immutable)
    noise: GammaNoise = GammaNoise()  # noqa: RUF009
    likelihoods: Mapping[str, str] = field(default_factory=dict, hash=False)
    scale: bool = True
    intercept: bool = True
    tolerance: float = 1e-6
    max_sweeps: int = 2000
    side_information = ("groups", "covariates", "offsets")

    def __post_init__(self) -> None:
        if self.max_factors is not None:
            check_count("max_factors", self.max_factors, most=MAX_FACTORS)
        check_count("max_sweeps", self.max_sweeps)
        check_positive("tolerance", self.tolerance)
        for name in ("scale", "intercept"):
            check_choice(name, getattr(self, name), (True, False))
        if not isinstance(self.prior, Prior):
            raise InputError(
                f"prior must be an instance of a pg.Prior, such as pg.ARD(), not {self.prior!r}."
            )
        if not isinstance(self.noise, GammaNoise):
            raise InputError(f"noise must be a pg.GammaNoise(), not {self.noise!r}.")
        if not isinstance(self.likelihoods, Mapping | None):
            raise InputError("Give likelihoods by view, such as {'mutations': 'bernoulli'}.")
        likelihoods = {str(view): kind for view, kind in (self.likelihoods or {}).items()}
        object.__setattr__(self, "likelihoods", likelihoods)
        for view, kind in likelihoods.items():
            check_choice(f"The likelihood of view {view!r}", kind, LIKELIHOODS)
        if not self.intercept and set(likelihoods.values()) - {"gaussian"}:
            raise InputError(
                "Binary and count views cannot be centred.",
                Remedy("Use {intercept} with them.", intercept=True),
            )

    @property
    def is_gaussian(self) -> bool:
        """Whether every view is, so that the factors can be summed out."""
        return self.noise.is_gaussian and set(self.likelihoods.values()) <= {"gaussian"}

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that can fit this model."""
        if type(self.noise).precision is not GammaNoise.precision:
            return ("nuts",)  # the updates and the guides assume the Gamma
        closed_form = isinstance(self.prior, ScaleMixture) and self.noise.is_gaussian
        gibbs = type(self.prior) is ARD and self.is_gaussian
        return ("closed_form",) * closed_form + ("svi", "map", "nuts") + ("gibbs",) * gibbs

    def _check_summable(self) -> None:
        if not self.is_gaussian:
            remedy = Remedy("Use {summed_out}.", summed_out=False)
            raise InputError("The factors can be summed out only where every view is Gaussian.", remedy)
