"""The commands and their own options."""

from pathlib import Path
from typing import Any

import click

from probgm.cli import options as shared
from probgm.cli.messages import one_line_errors
from probgm.cli.options import ANNOTATION, Fitting, Logarithm, Output, Reading


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)  # for the record of the run
        with one_line_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with one_line_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="probgm")
def main() -> None:
    """Group factor analysis and subgroup networks, from tables to results, plots and a report.

    Tables are CSV, TSV, Excel or Parquet files, with samples in rows. Start with: probgm demo
    """


@main.command()
@click.argument("files", nargs=-1, required=True)
@shared.out("probgm-gfa")
@shared.plots
@shared.color
@click.option("--coordinates", metavar="FILE:X,Y,Z", help="Each feature's voxel, for plots on brain slices.")
@click.option("--max-factors", type=click.IntRange(1), metavar="N", help="The most factors there may be.")
@click.option("--likelihood", multiple=True, metavar="VIEW=KIND", help="bernoulli or poisson. Repeatable.")
@click.option(
    "--prior",
    type=click.Choice(["ard", "horseshoe", "spike-and-slab", "low-rank"]),
    help="On the loadings.  [default: ard]",
)
@click.option("--published", is_flag=True, help="The published model: unscaled, one noise level a view.")
@shared.scale
@shared.design
@click.option("--split-by", metavar=ANNOTATION, help="Split one table into views by a label for each column.")
@shared.fitting
@shared.logarithm
@shared.log_view
@shared.transpose_view
@shared.reading
def gfa(**options: Any) -> None:
    """Find the factors that tie several tables together.

    Each file is a view of the same samples, which are matched by name. FILE#SHEET is one sheet of a workbook.

    \b
    probgm gfa mrna.csv protein.csv --color info.csv:subtype -o results
    """
    from probgm.gfa.output.command import run_gfa

    common = _take_common(options)
    run_gfa(*common, **options)


@main.command()
@click.argument("file")
@shared.out("probgm-ggm")
@shared.plots
@shared.color
@click.option("--labels", metavar=ANNOTATION, help="The known subgroups of some or all samples.")
@click.option("--max-groups", type=click.IntRange(1), metavar="N", help="The most subgroups.  [default: 6]")
@click.option("--fusion/--no-fusion", default=None, help="Without fusion, there are exactly --max-groups.")
@click.option("--penalty", type=click.Choice(["mcp", "scad", "lasso"]), default="mcp", show_default=True)
@click.option("--lambdas", type=float, nargs=3, metavar="L1 L2 L3", help="Fix them: means, edges, fusion.")
@click.option("--criterion", type=click.Choice(["ebic", "bic", "holdout"]), help="[default: ebic]")
@click.option(
    "--share-edges/--no-share-edges", default=None, help="Pool evidence for an edge.  [default: share]"
)
@click.option("--transform", type=click.Choice(["rank"]), help="Normal scores, for skewed data.")
@shared.scale
@shared.fitting
@shared.logarithm
@shared.reading
def ggm(**options: Any) -> None:
    """Find subgroups of samples, and the network of each.

    \b
    probgm ggm proteins.csv --log -o results
    """
    from probgm.ggm.output.command import run_ggm

    common = _take_common(options)
    run_ggm(*common, **options)


@main.command()
@click.argument("saved", metavar="FIT", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1, required=True)
@shared.out("probgm-predict")
@shared.design
@shared.transpose_view
@shared.reading
def predict(**options: Any) -> None:
    """Apply a saved fit to new samples.

    It gives their factors and missing views, or their subgroups. FIT is a saved fit or a results folder.

    \b
    probgm predict results/fit.nc new_mrna.csv -o predictions
    """
    from probgm.cli.predict import run_predict

    reading, output = Reading.take(options), Output.take(options)
    run_predict(reading, output, **options)


@main.command()
@shared.out("probgm-demo")
@shared.plots
def demo(**options: Any) -> None:
    """Fit both models to simulated data, and compare with the truth."""
    from probgm.cli.demo import run_demo

    run_demo(Output.take(options))


def _take_common(options: dict[str, Any]) -> tuple[Reading, Logarithm, Fitting, Output]:
    return Reading.take(options), Logarithm.take(options), Fitting.take(options), Output.take(options)
