"""What every command does around its own work: claim a folder, fill it, and say what happened."""

import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import pandas as pd

from probgm import registry
from probgm.cli.export import write_plots, write_tables
from probgm.cli.folder import results_folder
from probgm.cli.inputs import Inputs
from probgm.cli.messages import one_line_warnings, worded
from probgm.cli.options import Logarithm, Output
from probgm.data.files.arrays import write_annotated
from probgm.errors import InputError, Message, warn
from probgm.report import describe
from probgm.report.page import render
from probgm.storage import save

REPORT = "report.html"
FIT = "fit.nc"
ANNOTATED = "annotated"


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the user set, so that the others keep the model's own defaults."""
    return {name: value for name, value in settings.items() if value is not None}


@dataclass(frozen=True)
class Run:
    """One command's results, as they are written."""

    output: Output
    staging: Path
    settings: dict[str, str]
    warnings: list[str]
    lines: list[str] = field(default_factory=list)  # printed once the results are safely in place

    @property
    def progress(self) -> bool:
        return not self.output.quiet

    def write_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:
        write_tables(tables, self.staging, self.progress)

    def check_annotation(self, inputs: Inputs) -> None:
        if self.output.annotate and not len(inputs.annotated) == len(inputs.sources) == 1:
            raise InputError("--annotate needs the data in one .h5ad or .h5mu file.")

    def write(self, fit: Any, logarithm: Logarithm, inputs: Inputs | None = None, **options: Any) -> None:
        """A fit's tables, plots and report (with its `options`), and the fit with how its data were read."""
        if fit.interrupted:  # the library keeps the best so far, which must not replace finished results
            raise KeyboardInterrupt
        if inputs is not None:
            fit = replace(fit, reading=given(inputs.choice))
            for data in inputs.annotated.values() if self.output.annotate else ():
                fit.annotate(data)
                write_annotated(data, self.staging / ANNOTATED)
        try:
            save(fit, self.staging / FIT, self.output.include_data, extra={"logarithm": asdict(logarithm)})
        except InputError as error:  # the other results are still worth having
            warn(Message(f"{FIT} is not written. {error.problem}", *error.remedies))
        report = describe(fit, reword=worded, **options)
        report.notes = list(dict.fromkeys([*self.warnings, *report.notes]))
        report.settings |= self.settings
        self.write_tables(fit.tables())
        images = write_plots(report.plots, self.staging, self.output.plots, self.progress)
        (self.staging / REPORT).write_text(render(report, images), encoding="utf-8")
        self.lines.extend([repr(fit), "", *registry.output(fit.kind, "summary").lines(fit)])
        self.lines.extend(f"Note: {note}" for note in map(worded, fit.notes) if note not in self.warnings)


@contextmanager
def running(command: str, output: Output, tables: Collection[str], inputs: Collection[Path]) -> Iterator[Run]:
    """A run that writes `tables`. They are named first, so that a clash is found before the work."""
    settings = {"command": _command_line(), "version": version("probgm")}
    patterns = [REPORT, FIT, *(table if "." in table else f"{table}.csv" for table in tables)]
    patterns += [f"{ANNOTATED}.h5*"] * output.annotate
    with (
        one_line_warnings() as warned,
        results_folder(output.out, command, settings, patterns, inputs) as staging,
    ):
        run = Run(output, staging, settings, warned)
        yield run
        has_report = (staging / REPORT).exists()
    if not output.quiet:
        _print("\n".join(run.lines))
        _print(f"\nThe results are in {output.out}" + (f"; start with {REPORT}." if has_report else "."))


def _print(text: str) -> None:
    """Output that is redirected on Windows cannot hold every name."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def _command_line() -> str:
    return shlex.join(["probgm", *click.get_current_context().meta["arguments"]])
