"""The options of `probgm gfa`. Its work is in `actions`, so that `--help` imports no numerical library."""

from typing import Any

import click

from probgm.cli import options as shared
from probgm.cli.messages import Command
from probgm.cli.options import annotation, choice, count, option
from probgm.errors import Remedy

SIDE_INFORMATION = (
    annotation("--groups", help="Batches or runs, each with its own means."),
    annotation("--covariates", help="Columns to adjust for, as in info.csv:age,sex."),
    annotation("--offsets", help="Each sample's depth, for count views."),
    annotation("--times", help="When each sample was taken; or where, as in spots.csv:x,y."),
    annotation("--series", help="Each sample's subject or run. Without --times, its rows are in order."),
)
_PARAMETERS = [
    shared.FILES,
    *shared.out("probgm-gfa"),
    shared.PLOTS,
    shared.INCLUDE_DATA,
    shared.COLOR,
    option(
        "--survival",
        multiple=True,
        metavar="TIME=EVENT",
        help="Columns of --color that are a censored time and its event. Repeatable.",
    ),
    option("--gene-sets", metavar="FILE", help="A GMT file of sets to test each factor for."),
    option(
        "--min-variance",
        type=click.FloatRange(0, 1, max_open=True),
        metavar="X",
        help="Keep the factors that explain this fraction of some view.",
    ),
    choice("--rotate", ["varimax"], help="Turn the factors so that each loads on few features."),
    option("--coordinates", metavar="FILE:X,Y,Z", help="Each feature's voxel, for plots on brain slices."),
    *shared.IMAGES,
    option(
        "--threshold",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        metavar="PROB",
        help="In the images' maps, zero each loading whose interval of this probability holds zero.",
    ),
    *shared.ANNDATA,
    count("--max-factors", help="The most factors there may be."),
    option(
        "--likelihood",
        "likelihoods",
        multiple=True,
        metavar="VIEW=KIND",
        help="bernoulli, poisson, negative_binomial, ordinal or student. Repeatable.",
    ),
    annotation("--classes", help="Each sample's class, as a categorical view that is fitted and predicted."),
    choice(
        "--prior",
        ["ard", "horseshoe", "spike-and-slab", "low-rank", "feature-sets"],
        help="On the loadings; feature-sets has a factor for each of --gene-sets.  [default: ard]",
    ),
    option("--published", is_flag=True, help="The published model: unscaled, one noise level a view."),
    option("--keep-outliers", is_flag=True, help="Fit every value as it is, however wild."),
    shared.SCALE,
    *SIDE_INFORMATION,
    annotation("--split-by", "by", help="Split one table into views by a label for each column."),
    *shared.fitting("closed_form; or map, svi, nuts or gibbs, which go on from it.  [default: closed_form]"),
    *shared.LOGARITHM,
    shared.LOG_VIEW,
    shared.TRANSPOSE_VIEW,
    *shared.READING,
]
_INSTEAD = {
    "intercept": Remedy("Leave {published} out.", published=...),
    "outliers": Remedy(
        "They are listed in outliers.csv; {keep_outliers} fits every value as it is.", keep_outliers=True
    ),
}


@click.command("gfa", cls=Command, params=_PARAMETERS, instead=_INSTEAD)
def command(**options: Any) -> None:
    """Find the factors that tie several tables together.

    Each file is a view of the same samples, which are matched by name. FILE#SHEET is one sheet of a workbook.
    A MuData or a long table holds several views, and so do NIfTI runs with --atlas.

    \b
    probgm gfa mrna.csv protein.csv --color info.csv:subtype -o results
    """
    from probgm.gfa.output.actions import fit_files

    groups = shared.take_shared(options)
    fit_files(*groups, **options)
