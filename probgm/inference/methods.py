"""The inference methods that `fit` takes, each with its settings."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from probgm.errors import InputError, Remedy, check_choice, check_count, check_positive


@dataclass(frozen=True)
class ClosedForm:
    """The model's own solver, with closed-form updates, such as coordinate ascent or EM.

    It is the fastest method, and the default of a model that has one. Its settings are the model's.

    Attributes
    ----------
    name : str
        "closed_form", which as `method=` stands for the defaults.
    remedies : tuple of Remedy
        What to try if a fit does not converge.
    """

    name: ClassVar[str] = "closed_form"
    remedies: ClassVar = (
        Remedy("Raise {max_sweeps}.", max_sweeps=...),
        Remedy("Or go on from it with {init}.", init=...),
    )


@dataclass(frozen=True)
class SVI:
    """Stochastic variational inference: the ELBO of the model's declaration, maximised by Adam.

    It starts from the closed-form fit, if the model has one. Intervals come from draws of the fitted guide.

    Parameters
    ----------
    guide : callable, optional
        A NumPyro autoguide's class, a function from the NumPyro model to a guide, or a guide with no
        arguments. By default it is the model's own guide, or else `AutoNormal`.
    steps : int, default 5000
        The most gradient steps. The run ends sooner once the ELBO stops rising.
    learning_rate : float, default 0.003
        Adam's first step size. It is cut twice, at plateaus of the ELBO.
    particles : int, default 2
        Draws from the guide for each gradient.
    batch_size : int, optional
        Samples (rows) in each minibatch. By default every gradient uses them all.
    summed_out : bool, default False
        Marginalise each sample's latent variables out of the likelihood, where the model offers the
        choice. GFA does for Gaussian views, and its guide then lets the columns of the loadings mix.

    Attributes
    ----------
    name : str
        "svi", which as `method=` stands for the defaults.
    remedies : tuple of Remedy
        What to try if a fit does not converge.

    Examples
    --------
    >>> from numpyro.infer.autoguide import AutoNormal
    >>> method = pg.SVI(AutoNormal, batch_size=256)  # for model.fit(data, method=method)
    >>> method.name, method.steps
    ('svi', 5000)
    """

    guide: Callable[..., Any] | None = None
    steps: int = 5000
    learning_rate: float = 0.003
    particles: int = 2
    batch_size: int | None = None
    summed_out: bool = False

    name: ClassVar[str] = "svi"
    remedies: ClassVar = (Remedy("Raise {steps} in pg.SVI.", steps=...),)

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_positive("learning_rate", self.learning_rate)
        check_count("particles", self.particles)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.guide is not None and not callable(self.guide):
            raise InputError(f"guide must be a function or an autoguide's class, not {self.guide!r}.")


@dataclass(frozen=True)
class MAP:
    """Maximum a posteriori estimation: the mode of the model's declared density, found by Adam.

    It starts from the closed-form fit, if the model has one. Intervals come from an approximation about
    the mode.

    Parameters
    ----------
    steps : int, default 5000
        The most gradient steps. The run ends sooner once the density stops rising.
    learning_rate : float, default 0.003
        Adam's first step size. It is cut twice, at plateaus of the density.

    Attributes
    ----------
    name : str
        "map", which as `method=` stands for the defaults.
    remedies : tuple of Remedy
        What to try if a fit does not converge.
    """

    steps: int = 5000
    learning_rate: float = 0.003

    name: ClassVar[str] = "map"
    remedies: ClassVar = (Remedy("Raise {steps} in pg.MAP.", steps=...),)

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_positive("learning_rate", self.learning_rate)


@dataclass(frozen=True)
class Sampler:
    """What the Markov chain methods share. Each chain keeps `draws` draws after `warmup` steps."""

    draws: int = 500
    warmup: int = 500
    chains: int = 4

    remedies: ClassVar = (
        Remedy("Run the chains longer, with more {warmup} and {draws}.", warmup=..., draws=...),
    )

    def __post_init__(self) -> None:
        check_count("draws", self.draws, least=4)
        check_count("warmup", self.warmup, least=0)
        check_count("chains", self.chains)


@dataclass(frozen=True)
class NUTS(Sampler):
    """NumPyro's No-U-Turn sampler, an adaptive Hamiltonian Monte Carlo, on the model's declaration.

    The chains start near the closed-form fit, if the model has one. A fit has converged if R-hat is below
    1.05.

    Parameters
    ----------
    draws : int, default 500
        Draws kept from each chain; at least 4.
    warmup : int, default 500
        Steps discarded from the start of each chain, in which the step size and mass matrix adapt.
    chains : int, default 4
        Chains, which run one after another.
    target_accept : float, default 0.85
        The mean acceptance probability that the step size aims at, below 1. Raise it if there are
        divergences.
    max_tree_depth : int, default 10
        A draw takes fewer than 2 ** max_tree_depth leapfrog steps.

    Attributes
    ----------
    name : str
        "nuts", which as `method=` stands for the defaults.
    remedies : tuple of Remedy
        What to try if a fit does not converge.
    """

    target_accept: float = 0.85
    max_tree_depth: int = 10

    name: ClassVar[str] = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_tree_depth", self.max_tree_depth)
        check_positive("target_accept", self.target_accept)
        if self.target_accept >= 1:
            raise InputError(f"target_accept must be below 1, not {self.target_accept!r}.")


@dataclass(frozen=True)
class Gibbs(Sampler):
    """Blocked Gibbs sampling, for a model whose full conditionals are known, such as Gaussian GFA under ARD.

    Where it applies it is far faster than NUTS. A fit has converged if R-hat is below 1.05.

    Parameters
    ----------
    draws : int, default 500
        Draws kept from each chain; at least 4.
    warmup : int, default 200
        Steps discarded from the start of each chain.
    chains : int, default 4
        Chains, which run one after another.
    thin : int, default 1
        Steps for each draw that is kept.

    Attributes
    ----------
    name : str
        "gibbs", which as `method=` stands for the defaults.
    remedies : tuple of Remedy
        What to try if a fit does not converge.

    Examples
    --------
    >>> method = pg.Gibbs(draws=1000, thin=2)  # for model.fit(data, method=method)
    >>> method
    Gibbs(draws=1000, warmup=200, chains=4, thin=2)
    """

    warmup: int = 200
    thin: int = 1

    name: ClassVar[str] = "gibbs"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("thin", self.thin)


Method = ClosedForm | SVI | MAP | NUTS | Gibbs
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (ClosedForm, SVI, MAP, NUTS, Gibbs)}


def resolve_method(method: str | Method, supported: Collection[str], what: str = "This model") -> Method:
    """The method that a name stands for, if it is one of those that can fit `what`."""
    if not isinstance(method, Method):
        check_choice("method", method, supported if method not in list(METHODS) else METHODS)
        method = METHODS[method]()
    if method.name not in supported:
        remedy = Remedy(f"Use {', '.join(map(repr, supported))} for {{method}}.", method=...)
        raise InputError(f"{what} cannot be fitted by {method.name!r}.", remedy)
    return method
