"""CPU seconds of each command, and of reading, saving, loading and reporting, on small and large inputs."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import pandas as pd
from measures import parser

import probgm as pg

REPEATS = 3


def cpu_seconds(work: Callable[[], object]) -> float:
    """The least of a few runs: user and system time, of this process and its children."""
    times = []
    for _ in range(REPEATS):
        before = sum(os.times()[:4])
        work()
        times.append(sum(os.times()[:4]) - before)
    return min(times)


def command(arguments: str) -> Callable[[], object]:
    line = [sys.executable, "-m", "probgm", *arguments.split()]
    return partial(subprocess.run, line, check=True, capture_output=True)


def measure(kind: str, tables: dict[str, pd.DataFrame]) -> dict[str, float]:
    files = [f"{name}.csv" for name in tables]
    for file, table in zip(files, tables.values(), strict=True):
        table.to_csv(file, float_format="%.6g")
    model, data = (pg.GFA(), tables) if kind == "gfa" else (pg.MixtureGGM(), tables["x"])
    fit = model.fit(data, progress=False)
    work = {
        "command": command(f"{kind} {' '.join(files)} -o {kind}"),
        "--plots none": command(f"{kind} {' '.join(files)} -o {kind} --plots none"),
        "predict": command(f"predict {kind}/fit.nc {files[0]}"),
        "read_table": lambda: [pg.read_table(file) for file in files],
        "fit": lambda: model.fit(data, progress=False),
        "save": lambda: fit.save("fit.nc"),
        "load": lambda: pg.load("fit.nc"),
        "report": lambda: fit.report("report.html"),
    }
    return {name: cpu_seconds(call) for name, call in work.items()}


def main(small: bool) -> None:
    for arguments in ("--help", "demo"):
        print(f"probgm {arguments}: {cpu_seconds(command(arguments)):.2f}", flush=True)
    problems = {
        "gfa, 100 x 35": ("gfa", pg.simulate_factors().views),
        "ggm, 600 x 20": ("ggm", {"x": pg.simulate_mixture().data}),
    }
    if not small:
        views = pg.simulate_factors(2000, (4000, 1000), shared=10, private=5, loading_sd=0.4).views
        problems["gfa, 2000 x 5000"] = "gfa", views
        problems["ggm, 30,000 x 30"] = "ggm", {"x": pg.simulate_mixture((10_000,) * 3, 30).data}
    times = pd.DataFrame({name: measure(*problem) for name, problem in problems.items()})
    print(times.to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--small", action="store_true", help="only the small inputs")
    small = options.parse_args().small
    with TemporaryDirectory() as folder, chdir(folder):
        main(small)
