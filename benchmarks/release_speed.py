"""The jobs that `against_release.py speed` times, in the public API of probgm 0.2.0, and one run of a job.

This file imports little, since a cold time counts everything that its process does.
"""

import json
import re
import runpy
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from memory import peak_mb

WARM_SECONDS = 0.5  # a call is repeated until this has passed, and at least once
HEAVY = ("jax", "arviz", "matplotlib")


class Job(NamedTuple):
    call: str
    setup: str = ""
    before: str = ""  # run in another process, and not counted
    repeats: bool = True  # whether a second call means anything


def fitting(model: str, problem: str, options: str = "", mode: str | None = None) -> Job:
    setup = f"data = arrays({problem!r}, {mode!r})"
    return Job(f"fit = pg.{model}.fit(data, progress=False, {options}); fit.tables()", setup)


def command(line: str) -> Job:
    return Job(f"command({line!r})", repeats=False)


def on_a_fit(name: str, small: Job) -> dict[str, Job]:
    fitted = f"{small.setup}; {small.call}"
    return {
        f"{name}/save": Job("fit.save('saved.nc')", fitted),
        f"{name}/load": Job("pg.load('saved.nc').tables()", before=f"{fitted}; fit.save('saved.nc')"),
        f"{name}/to_arviz": Job("fit.to_arviz(200)", fitted),
        f"{name}/report": Job("fit.report('report.html')", fitted),
    }


GFA, GGM = "GFA()", "MixtureGGM()"
METHODS = {
    "svi": "method=pg.SVI(steps=500)",
    "map": "method=pg.MAP(steps=500)",
    "nuts": "method=pg.NUTS(draws=50, warmup=50, chains=1, max_tree_depth=5)",
}
JOBS = {
    "gfa/small": fitting(GFA, "gfa_thesis"),
    "gfa/wide": fitting(GFA, "gfa_omics"),
    "gfa/large": fitting(GFA, "gfa_fmri"),
    "gfa/missing": fitting(GFA, "gfa_missing"),
    "gfa/binary": fitting("GFA(likelihoods={'view01': 'bernoulli'})", "gfa_binary"),
    "gfa/stream": fitting(GFA, "gfa_tall", "stream=True", "r"),
    "gfa/stream_missing": fitting(GFA, "gfa_missing", "stream=True", "r"),
    "gfa/gibbs": fitting(GFA, "gfa_thesis", "method=pg.Gibbs(draws=200, warmup=50, chains=1)"),
    **{f"gfa/{name}": fitting(GFA, "gfa_thesis", method) for name, method in METHODS.items()},
    **on_a_fit("gfa", fitting(GFA, "gfa_thesis")),
    "gfa/command": command("gfa ../gfa_thesis/view00.csv ../gfa_thesis/view01.csv -o gfa"),
    "ggm/small": fitting(GGM, "ggm_small"),
    "ggm/wide": fitting(GGM, "ggm_unequal"),
    "ggm/large": fitting(GGM, "ggm_tall"),
    "ggm/missing": fitting("MixtureGGM(3)", "ggm_missing"),
    "ggm/stream": fitting(GGM, "ggm_tall", "stream=True", "r"),
    **{f"ggm/{name}": fitting(GGM, "ggm_small", method) for name, method in METHODS.items()},
    **on_a_fit("ggm", fitting(GGM, "ggm_small")),
    "ggm/command": command("ggm ../ggm_small/x.csv -o ggm"),
}


def write_problems(folder: Path, jobs: list[Job]) -> None:
    """A folder of arrays for each problem that the jobs name, with CSV files too if they are small."""
    import numpy as np
    import pandas as pd
    from problems import FACTOR, MIXTURE, hide, many_views, subgroups

    medium, small = many_views(2000, [300, 100], 10, 20, seed=0).views, subgroups([200, 150], 10, seed=0).x
    problems = {
        **{f"gfa_{name}": lambda make=make: make(seed=0).views for name, make in FACTOR.items()},
        **{f"ggm_{name}": lambda make=make: {"x": make(seed=0).x} for name, make in MIXTURE.items()},
        "gfa_missing": lambda: hide(medium, 0.1, 0),
        "gfa_binary": lambda: medium | {"view01": 1.0 * (medium["view01"] > 0)},
        "ggm_small": lambda: {"x": small},
        "ggm_missing": lambda: hide({"x": small}, 0.05, 0),
    }
    for problem in problems.keys() & re.findall(r"\w+", str(jobs)):
        (folder / problem).mkdir()
        for name, values in problems[problem]().items():
            np.save(folder / problem / name, values)
            if values.size < 10_000:
                frame = pd.DataFrame(values).rename(index="s{}".format, columns="x{}".format)
                frame.to_csv(folder / problem / f"{name}.csv")


def arrays(problem: str, mode: str | None) -> Any:
    import numpy as np

    found = {file.stem: np.load(file, mmap_mode=mode) for file in sorted(Path("..", problem).glob("*.npy"))}
    return found.get("x", found)


def run_command(line: str) -> None:
    sys.argv[1:] = line.split()
    try:
        runpy.run_module("probgm", run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise


def measure(job: Job, wall: bool, started: float) -> dict[str, Any]:
    """Cold is from the start of the process to the end of the first call, and warm is the best later call."""
    import probgm as pg

    warnings.simplefilter("ignore")
    clock = (lambda: time.time() - started) if wall else time.process_time
    names = {"pg": pg, "arrays": arrays, "command": run_command}
    exec(job.setup, names)
    exec(job.call, names)
    cold, heavy, warm = clock(), [name for name in HEAVY if name in sys.modules], []
    peak = peak_mb()
    while job.repeats and sum(warm) < WARM_SECONDS:
        start = clock()
        exec(job.call, names)
        warm.append(clock() - start)
    return {"cold": cold, "warm": min(warm, default=float("nan")), "peak": peak, "imports": heavy}


if __name__ == "__main__":
    fields, *settings = json.loads(sys.argv[1])
    print("\n" + json.dumps(measure(Job(*fields), *settings)))
