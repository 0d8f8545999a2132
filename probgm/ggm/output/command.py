"""The options of `probgm ggm`. Its work is in `actions`, so that `--help` imports no numerical library."""

from typing import Any

import click

from probgm.cli import options as shared
from probgm.cli.messages import Command
from probgm.cli.options import annotation, choice, count, option
from probgm.errors import Remedy

SIDE_INFORMATION = (annotation("--covariates", help="Columns to adjust for, as in info.csv:age,sex."),)
_PARAMETERS = [
    click.Argument(["file"]),
    *shared.out("probgm-ggm"),
    shared.PLOTS,
    shared.INCLUDE_DATA,
    shared.COLOR,
    option(
        "--fdr",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        metavar="X",
        help="Test every edge, at this false discovery rate.",
    ),
    annotation("--labels", help="The known subgroups of some or all samples."),
    *SIDE_INFORMATION,
    count("--max-groups", help="The most subgroups.  [default: 6]"),
    option("--fusion/--no-fusion", default=None, help="Without fusion, there are exactly --max-groups."),
    choice("--penalty", ["mcp", "scad", "lasso"], default="mcp", show_default=True),
    option("--lambdas", type=float, nargs=3, metavar="L1 L2 L3", help="Fix them: means, edges, fusion."),
    choice("--criterion", ["mdl", "ebic", "bic", "holdout"], help="[default: mdl]"),
    option(
        "--share-edges/--no-share-edges", default=None, help="Pool evidence for an edge.  [default: share]"
    ),
    choice("--components", ["student", "gaussian"], help="A subgroup's tails.  [default: from the data]"),
    choice("--transform", ["power", "rank", "none"], help="Of each column.  [default: power where it pays]"),
    count("--hidden-factors", 0, help="Common causes to allow for.  [default: from the data]"),
    option(
        "--discrete/--no-discrete", default=None, help="Latent variables for levels and zeros.  [default: on]"
    ),
    option("--edge-weights", metavar="FILE", help="A symmetric table of factors on the edges' penalties."),
    shared.SCALE,
    *shared.fitting("closed_form; or map, svi or nuts, which go on from it.  [default: closed_form]"),
    *shared.LOGARITHM,
    *shared.ANNDATA,
    *shared.READING,
]


@click.command("ggm", cls=Command, params=_PARAMETERS, instead={"log": Remedy("Use {log}.", log=True)})
def command(**options: Any) -> None:
    """Find subgroups of samples, and the network of each.

    \b
    probgm ggm proteins.csv --log -o results
    """
    from probgm.ggm.output.actions import fit_file

    groups = shared.take_shared(options)
    fit_file(*groups, **options)
