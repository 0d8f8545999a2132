"""Inference methods as values."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from probgm.errors import InputError, Remedy, check_choice, check_count, check_positive


@dataclass(frozen=True)
class ClosedForm:
    """The model's own solver, with exact updates."""

    name: ClassVar[str] = "closed_form"
    remedies: ClassVar = (
        Remedy("Raise {max_sweeps}.", max_sweeps=...),
        Remedy("Or go on from it with {init}.", init=...),
    )


@dataclass(frozen=True)
class SVI:
    """Stochastic variational inference on the declaration, started from the closed-form fit.

    Args:
        guide: An autoguide's class, a function from the NumPyro model to a guide, or a guide with no
            arguments. Without it, the guide written for the model is used.
        steps: An upper bound: the run ends once the ELBO stops rising.
        learning_rate: Adam's first step size. It is cut twice, at plateaus.
        particles: Draws for each gradient.
        batch_size: Samples for each gradient, or None for all.
        summed_out: For GFA, sum the factors out of the likelihood, and use the richer guide.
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
    """The mode of the declared density, by gradient. `steps` is an upper bound."""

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
    """NumPyro's No-U-Turn sampler. Raise `target_accept` if there are divergences."""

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
    """The blocked Gibbs sampler of Gaussian GFA under ARD. It keeps every `thin`-th step."""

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
