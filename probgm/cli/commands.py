"""The program: each model's command from the registry, and `predict` and `demo`, which serve them all."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from probgm import registry
from probgm.cli import options as shared
from probgm.cli.messages import Command
from probgm.cli.options import Output, Reading


class _Program(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)  # for the record of the run
        # The models' commands import this package, so they cannot be added as it is imported.
        models = [registry.output(kind, "command") for kind in registry.COMMANDS]
        side = {option.name: option for model in models for option in model.SIDE_INFORMATION}
        for command in (*(model.command for model in models), _predict(*side.values()), demo):
            self.add_command(command)
        with _one_line_usage():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_line_usage():
            return super().invoke(ctx)


@contextmanager
def _one_line_usage() -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        if isinstance(error, click.exceptions.NoArgsIsHelpError) or error.ctx is None:
            raise
        raise click.UsageError(f"{error.format_message()} (See {error.ctx.command_path} --help.)") from None


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="probgm")
def main() -> None:
    """Probabilistic models, from tables to results, plots and a report.

    Tables have samples in rows: CSV, Excel, Parquet, .h5ad, .h5mu and more. Start with: probgm demo
    """


def program() -> None:
    """`main`, in a process of its own. It seldom looks for garbage, as imports make many objects and none."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="probgm")
    finally:
        gc.freeze()  # which spares a last search at exit


def _predict(*side_information: click.Option) -> Command:
    saved = click.Argument(["saved"], metavar="FIT", type=click.Path(path_type=Path))
    options = [
        *shared.out("probgm-predict"),
        *side_information,
        *shared.IMAGES,
        shared.TRANSPOSE_VIEW,
        *shared.READING,
    ]

    @click.command(cls=Command, params=[saved, shared.FILES, *options])
    def predict(**options: Any) -> None:
        """Apply a saved fit to new samples.

        FIT is a saved fit or a results folder.

        \b
        probgm predict results/fit.nc new_mrna.csv -o predictions
        """
        from probgm.cli.predict import run_predict

        reading, output = Reading.take(options), Output.take(options)
        run_predict(reading, output, **options)

    return predict


@click.command(cls=Command, params=[*shared.out("probgm-demo"), shared.PLOTS])
def demo(**options: Any) -> None:
    """Fit each model to simulated data, and compare with the truth."""
    from probgm.cli.run import running

    output = Output.take(options)
    for position, kind in enumerate(registry.COMMANDS):
        if position and not output.quiet:
            click.echo()
        actions = registry.output(kind, "actions")
        with running("demo", replace(output, out=output.out / kind), actions.TABLES, ()) as run:
            actions.demo(run)
