"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import click

Decorator = Callable[[Any], Any]
ANNOTATION = "FILE:COLUMN"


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
    transpose: bool = False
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
    method: str = "closed_form"
    seed: int = 0
    restarts: int = 1


@dataclass(frozen=True)
class Output(_Group):
    out: Path
    plots: str = "png"
    quiet: bool = False


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def out(default: str) -> Decorator:
    return _together(
        click.option(
            "-o",
            "--out",
            type=click.Path(path_type=Path),
            default=default,
            metavar="DIR",
            help="The folder for the results.",
            show_default=True,
        ),
        click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
    )


plots = click.option(
    "--plots",
    type=click.Choice(["png", "pdf", "svg", "none"]),
    default=Output.plots,
    help="The plots' format; none leaves them out of the report too.",
    show_default=True,
)
color = click.option(
    "--color",
    metavar=ANNOTATION,
    help="Known labels or measurements to compare the results with. Not fitted.",
)
design = _together(
    click.option("--groups", metavar=ANNOTATION, help="Batches or runs, each with its own means."),
    click.option("--covariates", metavar=ANNOTATION, help="Columns to adjust for, as in info.csv:age,sex."),
    click.option("--offsets", metavar=ANNOTATION, help="Each sample's depth, for poisson views."),
)
fitting = _together(
    click.option(
        "--method",
        default=Fitting.method,
        help="closed_form; or map, svi, nuts or gibbs, which go on from it.",
        show_default=True,
    ),
    click.option("--restarts", type=click.IntRange(1), default=1, metavar="N", help="Try more starts."),
    click.option(
        "--seed", type=click.IntRange(0), default=0, metavar="N", help="The random seed.  [default: 0]"
    ),
    click.option("--max-sweeps", type=click.IntRange(2), metavar="N", help="The solver's longest run."),
)
scale = click.option("--scale/--no-scale", default=None, help="Standardise the columns.  [default: scale]")
logarithm = _together(
    click.option("--log", is_flag=True, help="Take natural logarithms first."),
    click.option("--log-offset", type=float, metavar="X", help="Add this before taking logarithms."),
)
log_view = click.option("--log-view", multiple=True, metavar="VIEW", help="--log for one view. Repeatable.")
transpose_view = click.option(
    "--transpose-view", multiple=True, metavar="VIEW", help="--transpose for one view. Repeatable."
)
reading = _together(
    click.option("--transpose", is_flag=True, help="The data has features in rows."),
    click.option("--ids", metavar="COLUMN", help="The column that names the rows."),
    click.option("--no-ids", is_flag=True, help="No column names the rows."),
    click.option("--drop", multiple=True, metavar="NAME", help="A column or row to leave out. Repeatable."),
    click.option("--header/--no-header", default=None, help="Whether the first row holds names."),
    click.option("--separator", metavar="CHARACTER", help="The character between cells, or tab."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", default=Reading.encoding, metavar="NAME", help="[default: utf-8]"),
)
