"""Errors and warnings as single lines that speak of the command's options, not of Python's arguments."""

import re
import shlex
import warnings
from ast import literal_eval
from collections.abc import Iterator
from contextlib import contextmanager

import click

from probgm.errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WITH_VALUE = "ids|drop|separator|decimal|encoding|transform|method"
_OPTIONS = {
    "transpose=True": "--transpose",
    "header=True": "--header",
    "header=False": "--no-header",
    "ids=False": "--no-ids",
    "sheet='NAME'": "FILE#SHEET",
    "restarts=": "--restarts ",
    "max_factors": "--max-factors",
    "max_groups": "--max-groups",
    "max_sweeps": "--max-sweeps",
    "`max_sweeps`": "--max-sweeps",
    "Or go on from it with `init`.": "",
    ". This is the best so far: pass it as `init` to go on": "",
    "`likelihoods`": "--likelihood",
    "`groups=`": "--groups",
    "`covariates=`": "--covariates",
    "`offsets=`": "--offsets",
    "`by`": "--split-by",
    ", or go on from it with init=": "",
    ", and this is the best so far. Pass it as init= to go on": "",
    "read it with pg.read_annotations": "leave it out of the data and give it to --color",
    ", with samples in rows.": ". A file with features in rows needs --transpose-view VIEW.",
    ", or give an array in the data's order": "",
    "Give pg.SVI more steps.": "Try another --method.",
    "Give pg.MAP more steps.": "Try another --method.",
    "give the sampler more warmup and draws": "run them longer, from Python",
    "target_accept in pg.NUTS": "target_accept, from Python",
    "see `recurrence`": "see the saved fit's `recurrence`, from Python",
    "Use intercept=True with them": "Leave --published out",
    "Pass stream=True": "From Python, pass stream=True",
    ", or use include_data=True": "",
    "pass `blocks=` to cross-validate or resample": "cross-validate or resample by blocks, from Python",
    "Take logs": "Use --log",
}
# A quoted name is matched too, so that it is passed over whole.
_MENTION = re.compile(
    r"(?:(?=[,.])|(?<![\w/\\]))"
    rf"(?:{'|'.join(map(re.escape, _OPTIONS))}|({_WITH_VALUE})=({_QUOTED})|{_QUOTED})"
)


def in_options(message: str) -> str:
    """A message of the library's on one line, with `drop='age'` as `--drop age`."""

    def option(found: re.Match[str]) -> str:
        if found[1]:
            return f"--{found[1]} {shlex.quote(literal_eval(found[2]))}"
        return _OPTIONS.get(found[0], found[0])

    return " ".join(_MENTION.sub(option, message).splitlines())


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Faults in the input or the machine, which a traceback would not explain."""
    try:
        yield
    except click.UsageError as error:
        if isinstance(error, click.exceptions.NoArgsIsHelpError) or error.ctx is None:
            raise
        raise click.UsageError(f"{error.format_message()} (See {error.ctx.command_path} --help.)") from None
    except InputError as error:
        raise click.ClickException(in_options(str(error))) from None
    except MemoryError:
        raise click.ClickException("There is not enough memory. Select features or samples first.") from None
    except BrokenPipeError:
        raise  # click ends quietly when the reader of its output has gone
    except OSError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def one_line_warnings() -> Iterator[list[str]]:
    """Print each warning once, when it is raised. The list holds those printed so far."""
    printed: list[str] = []

    def show(message: Warning | str, *_: object) -> None:
        text = in_options(str(message))
        if text.startswith("Glyph "):
            text = (
                "The plots' font lacks some characters of the names. Set font.family in a matplotlibrc file."
            )
        if text not in printed:
            printed.append(text)
            click.echo(f"Warning: {text}", err=True)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield printed
