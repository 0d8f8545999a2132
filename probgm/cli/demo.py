"""`probgm demo`."""

from dataclasses import replace

import click
import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import probgm as pg
from probgm.cli.options import Output
from probgm.cli.run import running
from probgm.gfa.output import command as factors
from probgm.ggm.output import command as mixture


def run_demo(output: Output) -> None:
    _factors(replace(output, out=output.out / "gfa"))
    if not output.quiet:
        click.echo()
    _mixture(replace(output, out=output.out / "ggm"))


def _factors(output: Output) -> None:
    with running("demo", output, factors.TABLES, ()) as run:
        truth = pg.simulate_factors()
        fit = pg.GFA().fit(truth.views, progress=run.progress)
        run.write_tables({f"input_{name}": view for name, view in truth.views.items()})
        run.write(fit, None)
        planted, found = (np.asarray(active).sum(axis=0) for active in (truth.active, fit.active))
        run.lines.append(
            f"\nPlanted: {len(planted)} factors, {(planted > 1).sum()} of them shared. "
            f"Found: {len(found)}, {(found > 1).sum()} of them shared."
        )


def _mixture(output: Output) -> None:
    with running("demo", output, mixture.TABLES, ()) as run:
        truth = pg.simulate_mixture()
        fit = pg.MixtureGGM().fit(truth.data, progress=run.progress)
        run.write_tables({"input": truth.data})
        run.write(fit, truth.labels.to_frame("planted subgroup"))
        counts = pd.crosstab(truth.labels, fit.labels).to_numpy()
        agreement = counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()
        run.lines.append(
            f"\nPlanted: {len(counts)} subgroups. Found: {fit.n_groups}, with {agreement:.1%} of the samples "
            "in the right one."
        )
