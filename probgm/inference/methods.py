"""Inference methods as values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from probgm.errors import check_choice, check_count, check_positive


@dataclass(frozen=True)
class ClosedForm:
    """The model's own solver, with exact updates."""

    remedy: ClassVar[str] = "Raise max_sweeps, or go on from it with init=."


@dataclass(frozen=True)
class SVI:
    """Stochastic variational inference on the declaration, started from the closed-form fit.

    `guide` takes the NumPyro model and returns a guide for it, as an autoguide's class does. Without
    it, the guide written for the model is used. `steps` is an upper bound: the run ends once the
    bound stops rising.
    """

    guide: Callable[..., Any] | None = None
    steps: int = 5000
    learning_rate: float = 0.003
    particles: int = 2

    remedy: ClassVar[str] = "Give pg.SVI more steps."

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_positive("learning_rate", self.learning_rate)
        check_count("particles", self.particles)


Method = ClosedForm | SVI
_BY_NAME: dict[str, type[Method]] = {"closed_form": ClosedForm, "svi": SVI}


def resolve_method(method: str | Method) -> Method:
    """The method that a name stands for."""
    if isinstance(method, Method):
        return method
    check_choice("method", method, _BY_NAME)
    return _BY_NAME[method]()
