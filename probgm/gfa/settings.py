"""The settings of group factor analysis, which the declaration and every method read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from probgm.core.model import Model
from probgm.errors import InputError, Remedy, check_choice, check_count, check_positive
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Family
from probgm.likelihoods.named import resolve_likelihood
from probgm.priors.ard import ARD
from probgm.priors.base import Prior
from probgm.priors.factors import CorrelatedFactors, FactorPrior
from probgm.priors.noise import GammaNoise

MAX_FACTORS = 1000
INTERCEPT_SD = 5.0  # about the baseline, in the view's standard deviations (or logits, or log counts)


@dataclass(frozen=True)
class Settings(Model):
    """The fields of `GFA`, checked, and what follows from them alone."""

    max_factors: int | None = None
    prior: Prior = ARD()  # noqa: RUF009 (parts are immutable)
    noise: GammaNoise = GammaNoise()  # noqa: RUF009
    likelihoods: Mapping[str, str | Likelihood] = field(default_factory=dict, hash=False)
    scale: bool = True
    intercept: bool = True
    tolerance: float = 1e-6
    max_sweeps: int = 2000
    factor_prior: FactorPrior = CorrelatedFactors()  # noqa: RUF009
    side_information = ("groups", "covariates", "offsets", "times", "series")

    def __post_init__(self) -> None:
        if self.max_factors is not None:
            check_count("max_factors", self.max_factors, most=MAX_FACTORS)
        check_count("max_sweeps", self.max_sweeps)
        check_positive("tolerance", self.tolerance)
        for name in ("scale", "intercept"):
            check_choice(name, getattr(self, name), (True, False))
        for name, kind in (("prior", Prior), ("noise", GammaNoise), ("factor_prior", FactorPrior)):
            if not isinstance(given := getattr(self, name), kind):
                example = getattr(Settings, name)
                raise InputError(
                    f"{name} must be an instance of a pg.{kind.__name__}, not {given!r}.",
                    f"The default is pg.{type(example).__name__}().",
                )
        if not isinstance(self.likelihoods, Mapping | None):
            raise InputError("likelihoods is not a dict.", "Give them by view: {'mutations': 'bernoulli'}.")
        object.__setattr__(
            self, "likelihoods", {str(v): kind for v, kind in (self.likelihoods or {}).items()}
        )
        for view in self.likelihoods:
            self._likelihood(view)
        if not self.intercept and not all(family.conjugate for family in self._families.values()):
            remedy = Remedy("Use {intercept} with them.", intercept=True)
            raise InputError("Views that are not Gaussian cannot be centred.", remedy)

    @property
    def methods(self) -> tuple[str, ...]:
        """tuple of str: the methods that this model's parts allow. The first is the default."""
        if self.factor_prior.gaussian_process:
            return ("closed_form",)
        if not self.noise.conjugate:
            return ("nuts",)  # the updates and the guides assume the Gamma
        closed_form = (
            (self.prior.scale_mixture or self.prior.spike_and_slab)
            and self.noise.is_gaussian
            and self.factor_prior.is_normal
        )
        gibbs = self.prior.conjugate and self.is_gaussian
        return ("closed_form",) * closed_form + ("svi", "map", "nuts") + ("gibbs",) * gibbs

    @property
    def is_gaussian(self) -> bool:
        """bool: whether the factors and every view are, so that the factors can be summed out."""
        normal = self.noise.is_gaussian and self.factor_prior.is_normal
        return normal and all(family.conjugate for family in self._families.values())

    @property
    def _families(self) -> dict[str, Family]:
        """Of the views that `likelihoods` names."""
        return {view: self._likelihood(view).family() for view in self.likelihoods}

    def _likelihood(self, view: str) -> Likelihood:
        return resolve_likelihood(self.likelihoods.get(view, "gaussian"), view)

    def _check_summable(self) -> None:
        if not self.is_gaussian:
            problem = "The factors can be summed out only where every view is Gaussian, and they are normal."
            raise InputError(problem, Remedy("Use {summed_out}.", summed_out=False))
