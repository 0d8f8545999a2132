"""What probgm raises and warns of, and the checks of settings that every model shares."""

import inspect
import math
import warnings
from collections.abc import Callable, Collection, Iterable
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Self

Spelling = Callable[[str, Any], str]  # how an interface writes a setting, from its name and value


def as_argument(name: str, value: Any) -> str:
    """A setting as Python writes it: `drop='age'`, or the name alone where the user must choose the value."""
    return f"`{name}`" if value is ... else f"{name}={value!r}"


class Remedy:
    """Something that the user can do about a problem, with the settings that it involves as data.

    Parameters
    ----------
    sentence : str
        The advice, with `{name}` where each setting goes. Without settings it is taken literally.
    **settings
        The value to give each setting, or `...` where the user must choose it.

    Attributes
    ----------
    sentence : str
        As given.
    settings : dict
        As given.

    Examples
    --------
    >>> remedy = pg.Remedy("Leave it out with {drop}.", drop="age")
    >>> print(remedy)
    Leave it out with drop='age'.
    >>> remedy.settings
    {'drop': 'age'}
    """

    def __init__(self, sentence: str, /, **settings: Any) -> None:
        self.sentence, self.settings = sentence, settings

    def worded(self, spell: Spelling = as_argument) -> str:
        """The advice in the words of one interface.

        Parameters
        ----------
        spell : callable, optional
            Writes a setting from its name and value. By default it is written as a Python argument.

        Returns
        -------
        str
            The sentence, with its settings filled in.
        """
        spelled = {name: spell(name, value) for name, value in self.settings.items()}
        return self.sentence.format_map(spelled) if spelled else self.sentence

    def __str__(self) -> str:
        return self.worded()

    def __repr__(self) -> str:
        return f"Remedy({self.worded()!r})"


class Message(str):
    """A problem and its remedies. It is the sentence that Python shows, and keeps its parts for others."""

    problem: str
    remedies: tuple[Remedy, ...]

    def __new__(cls, problem: str, *remedies: Remedy | str) -> Self:
        earlier = problem.remedies if isinstance(problem, Message) else ()
        problem = problem.problem if isinstance(problem, Message) else problem
        parts = *earlier, *(each if isinstance(each, Remedy) else Remedy(each) for each in remedies)
        message = super().__new__(cls, " ".join([problem, *map(str, parts)]))
        message.problem, message.remedies = problem, parts
        return message


class _Advising(Exception):
    def __init__(self, problem: str, *remedies: Remedy | str) -> None:
        self.message = Message(problem, *remedies)
        self.problem, self.remedies = self.message.problem, self.message.remedies
        super().__init__(self.message)


class InputError(_Advising, ValueError):
    """The data or a setting cannot be used.

    Parameters
    ----------
    problem : str
        What is wrong, and where.
    *remedies : Remedy or str
        What to do about it.

    Attributes
    ----------
    problem : str
        As given.
    remedies : tuple of Remedy
        A program can act on their `settings`, and the command line writes them as its options.
    message : str
        The problem and then the remedies, as `str(error)` has them.
    setting : str or None
        The setting whose value was refused, if the problem starts with its name.

    Examples
    --------
    >>> error = pg.InputError("The genes are in rows.", pg.Remedy("Set {transpose}.", transpose=True))
    >>> print(error)
    The genes are in rows. Set transpose=True.
    >>> error.remedies[0].settings
    {'transpose': True}
    """

    setting: str | None = None


class FitWarning(_Advising, UserWarning):
    """A fit was returned, but something about it needs attention. The fit's `notes` keep it too.

    Attributes
    ----------
    problem, remedies, message
        As those of `InputError`.
    """


class MissingExtra(InputError, ImportError):
    """An optional library is not installed."""


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library that one of the package's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{purpose} needs {error.name}, which is not installed.",
            f'Install the extra "{extra}": pip install "probgm[{extra}]".',
        ) from None


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the user's own line."""
    package = Path(__file__).parent
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(FitWarning(message), stacklevel=level)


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
        raise _refused(name, f"a whole number {span}", value)


def check_positive(name: str, value: object) -> None:
    """Require a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise _refused(name, "a positive number", value)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Require one of a few values."""
    if value not in list(choices):
        raise _refused(name, f"one of {', '.join(map(repr, choices))}", value)


def _refused(name: str, requirement: str, value: object) -> InputError:
    error = InputError(f"{name} must be {requirement}, not {value!r}.")
    error.setting = name
    return error
