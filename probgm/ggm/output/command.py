"""`probgm ggm`."""

from dataclasses import asdict
from typing import Any

from probgm.cli.inputs import Inputs
from probgm.cli.logarithms import take_logs
from probgm.cli.options import Fitting, Logarithm, Output, Reading
from probgm.cli.run import given, running
from probgm.data.table import as_table
from probgm.ggm.model import MixtureGGM
from probgm.priors.penalties import MCP, SCAD, Lasso

TABLES = ("labels", "responsibilities", "subgroups", "means", "edges", "overlap", "hubs", "path")
_PENALTIES = {"mcp": MCP, "scad": SCAD, "lasso": Lasso}


def run_ggm(
    reading: Reading,
    logarithm: Logarithm,
    fitting: Fitting,
    output: Output,
    *,
    file: str,
    labels: str | None,
    color: str | None,
    penalty: str,
    **settings: Any,
) -> None:
    model = MixtureGGM(penalty=_PENALTIES[penalty](), **given(settings))
    inputs = Inputs([file], [labels, color], reading)
    with running("ggm", output, TABLES, inputs.paths) as run:
        (data,) = take_logs(inputs.read(run.progress), logarithm).values()
        known = inputs.colors(color, as_table(data).samples)
        fit = model.fit(data, labels=inputs.column(labels), progress=run.progress, **asdict(fitting))
        run.write(fit, known, logarithm=logarithm)
