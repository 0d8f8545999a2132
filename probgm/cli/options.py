"""The options that several commands share, and the records that hold their values.

An option has the name of the library's setting, by which a remedy finds it.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import click


@dataclass(frozen=True)
class _Group:
    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Remove this group's options from a command's."""
        return cls(**{field.name: options.pop(field.name) for field in fields(cls) if field.name in options})


@dataclass(frozen=True)
class Reading(_Group):
    ids: str | None = None
    no_ids: bool = False
    drop: tuple[str, ...] = ()
    transpose: bool | None = None
    long: str | None = None
    layer: tuple[str, ...] = ()
    highly_variable: bool | None = None
    atlas: str | None = None
    mask: str | None = None
    transpose_view: tuple[str, ...] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"


@dataclass(frozen=True)
class Logarithm(_Group):
    log: bool = False
    log_view: tuple[str, ...] = ()
    log_offset: float | None = None


@dataclass(frozen=True)
class Fitting(_Group):
    method: str | None = None  # the model's first
    seed: int = 0
    restarts: int = 1


@dataclass(frozen=True)
class Output(_Group):
    out: Path
    plots: str = "png"
    annotate: bool = False
    include_data: bool = False
    quiet: bool = False


def take_shared(options: dict[str, Any]) -> tuple[Reading, Logarithm, Fitting, Output]:
    """Remove the shared options from those of a model's command, which leaves the model's own."""
    return Reading.take(options), Logarithm.take(options), Fitting.take(options), Output.take(options)


def option(*names: str, **attributes: Any) -> click.Option:
    return click.Option(names, **attributes)


def choice(name: str, choices: list[str], **attributes: Any) -> click.Option:
    return option(name, type=click.Choice(choices), **attributes)


def count(name: str, least: int = 1, **attributes: Any) -> click.Option:
    return option(name, type=click.IntRange(least), metavar="N", **attributes)


def annotation(*names: str, help: str) -> click.Option:
    return option(*names, metavar="FILE:COLUMN", help=help)


def out(default: str) -> list[click.Option]:
    folder = {"type": click.Path(path_type=Path), "metavar": "DIR", "default": default, "show_default": True}
    return [
        option("-o", "--out", help="The folder for the results.", **folder),
        option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
    ]


def fitting(methods: str) -> list[click.Option]:
    """`methods` is the help on `--method`."""
    return [
        option("--method", help=methods),
        count("--restarts", default=1, help="Try more starts."),
        count("--seed", 0, default=0, help="The random seed.  [default: 0]"),
        count("--max-sweeps", 2, help="The solver's longest run."),
    ]


FILES = click.Argument(["files"], nargs=-1, required=True)
PLOTS = choice(
    "--plots",
    ["png", "pdf", "svg", "none"],
    default=Output.plots,
    show_default=True,
    help="The plots' format; none leaves them out of the report too.",
)
INCLUDE_DATA = option(
    "--include-data", is_flag=True, help="Keep the data in fit.nc, as some calls in Python need."
)
COLOR = annotation("--color", help="Known labels or measurements to compare the results with. Not fitted.")
SCALE = option("--scale/--no-scale", default=None, help="Standardise the columns.  [default: scale]")
LOGARITHM = (
    option("--log", is_flag=True, help="Take natural logarithms first."),
    option("--log-offset", type=float, metavar="X", help="Add this before taking logarithms."),
)
LOG_VIEW = option("--log-view", multiple=True, metavar="VIEW", help="--log for one view. Repeatable.")
TRANSPOSE_VIEW = option(
    "--transpose-view", multiple=True, metavar="VIEW", help="--transpose for one view. Repeatable."
)
ANNDATA = (
    option("--layer", multiple=True, metavar="[VIEW=]NAME", help="An AnnData's layer to fit, in place of X."),
    option(
        "--highly-variable/--no-highly-variable",
        default=None,
        help="Fit only the features that an AnnData flags.  [default: if it flags any]",
    ),
    option(
        "--annotate", is_flag=True, help="Write a copy of the .h5ad or .h5mu file with the results in it."
    ),
)
IMAGES = (
    option("--atlas", metavar="FILE", help="For NIfTI runs: an image of labels. Each region is a view."),
    option("--mask", metavar="FILE", help="For NIfTI runs: the voxels to fit."),
)
READING = (
    option("--transpose/--no-transpose", default=None, help="Whether the data has features in rows."),
    option(
        "--long",
        metavar="SAMPLE,FEATURE,VALUE[,VIEW]",
        help="The columns of a table with a row for each value.",
    ),
    option("--ids", metavar="COLUMN", help="The column that names the rows."),
    option("--no-ids", is_flag=True, help="No column names the rows."),
    option("--drop", multiple=True, metavar="NAME", help="A column or row to leave out. Repeatable."),
    option("--header/--no-header", default=None, help="Whether the first row holds names."),
    option("--separator", metavar="CHARACTER", help="The character between cells, or tab."),
    choice("--decimal", [".", ","], help="The decimal mark."),
    option("--encoding", default=Reading.encoding, metavar="NAME", help="[default: utf-8]"),
)
