"""Errors and warnings as single lines, with their remedies written as the running command's options."""

import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from probgm.errors import FitWarning, InputError, Message, Remedy

_AS_COLOR = Remedy(
    "If the file is a table of labels, leave it out of the data and give it to {color}.", color=...
)
_AS_RUNS = Remedy("Give `probgm gfa` the runs alone, with --atlas or --mask.")
_NO_GLYPH = "The plots' font lacks some characters of the names. Set font.family in a matplotlibrc file."


class Command(click.Command):
    """A command whose options are named after the library's settings, and whose errors speak of them.

    `instead` has advice for the settings that the command reaches in another way, or None for no advice.
    """

    def __init__(self, *args: Any, instead: Mapping[str, Remedy | None] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # An unfinished fit is not kept, so there is never one to pass as `init`.
        self.instead = {
            "init": None,
            "read_annotations": _AS_COLOR,
            "read_images": _AS_RUNS,
            **(instead or {}),
        }

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            text = worded(error.message)
            if error.setting and (option := _spelled(error.setting, ...)):
                text = option + text.removeprefix(error.setting)
        except MemoryError:
            text = "There is not enough memory. Select features or samples first."
        except BrokenPipeError:
            raise  # click ends quietly when the reader of its output has gone
        except OSError as error:
            text = str(error)
        raise click.ClickException(text)


def worded(text: str) -> str:
    """A message on one line. Remedies that need Python are marked so, or left out if another applies."""
    message, command = Message(text), click.get_current_context().command
    assert isinstance(command, Command)
    here, in_python = [], []
    for given in message.remedies:
        remedy = next((command.instead[name] for name in given.settings if name in command.instead), given)
        if remedy is None:
            continue
        if all(_spelled(name, value) for name, value in remedy.settings.items()):
            here.append(remedy.worded(_spelled))
        else:
            in_python.append(f"From Python: {given}")
    return " ".join(" ".join([message.problem, *dict.fromkeys(here or in_python)]).splitlines())


def _spelled(name: str, value: Any) -> str:
    """A setting as the running command takes it, such as `--drop age`. It is empty if the command cannot."""
    context = click.get_current_context()
    options = {option.name: option for option in context.command.params if isinstance(option, click.Option)}
    if name == "sheet":
        return "FILE#" + ("SHEET" if value is ... else shlex.quote(str(value)))
    if value is True and len(context.params.get("files", ())) > 1 and f"{name}_view" in options:
        return f"{options[f'{name}_view'].opts[0]} VIEW"
    if value is False and f"no_{name}" in options:
        name, value = f"no_{name}", True
    if (option := options.get(name)) is None:
        return ""
    if value is ...:
        return option.opts[0]
    if option.is_flag or isinstance(value, bool):
        flags = {True: option.opts, False: option.secondary_opts} if option.is_flag else {}
        return "".join(flags.get(value, [])[:1])
    try:
        option.type.convert(str(value), option, context)
    except click.BadParameter:
        return ""
    return f"{option.opts[0]} {shlex.quote(str(value))}"


@contextmanager
def one_line_warnings() -> Iterator[list[str]]:
    """Print each warning once, when it is raised. The list holds those printed so far."""
    printed: list[str] = []

    def show(warning: Warning | str, *_: object) -> None:
        text = worded(warning.message if isinstance(warning, FitWarning) else str(warning))
        text = _NO_GLYPH if text.startswith("Glyph ") else text
        if text not in printed:
            printed.append(text)
            click.echo(f"Warning: {text}", err=True)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield printed
