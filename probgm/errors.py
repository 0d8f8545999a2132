"""What probgm raises, and the checks of settings that every model shares."""

import inspect
import math
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from types import FrameType


class InputError(ValueError):
    """The data or a setting cannot be used. The message names the place and the remedy."""


class FitWarning(UserWarning):
    """A fit was returned, but something about it needs the user's attention."""


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the user's own line."""
    package = Path(__file__).parent
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def listed(names: Iterable[object], most: int = 5) -> str:
    """Names for a message: `'a', 'b' and 7 more`."""
    quoted = [repr(str(name)) for name in names]
    shown = ", ".join(quoted[:most])
    return shown if len(quoted) <= most else f"{shown} and {len(quoted) - most} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    """Require a whole number in a range."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= (math.inf if most is None else most):  # type: ignore[operator]
        span = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    """Require a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Require one of a few values."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
