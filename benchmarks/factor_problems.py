"""What the factor benchmarks share: the problems and the clock."""

import argparse
import runpy
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import probgm as pg

Result = TypeVar("Result")
Views = dict[str, np.ndarray]

SIMULATED = ("thesis", "omics", "tall", "fmri")
REAL = {
    "nutrimouse": (("gene.csv", "lipid.csv"), 20),
    "breast_tcga": (("mrna.csv", "mirna.csv", "protein.csv"), 50),
    "haxby_fmri": (("slice.csv.gz", "wholebrain_25mm.csv", "motion.csv"), 50),
}
THREADS = (1, 2)


class Problem(NamedTuple):
    views: Views
    max_factors: int
    true_factors: int | None


def parser(description: str | None) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore", pg.FitWarning)
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("shared", type=Path, help="the folder that holds cases.py and data/")
    arguments.add_argument("--seed", type=int, default=100)
    return arguments


def load(shared: Path, name: str, seed: int) -> Problem:
    """A problem of `cases.py`, or a real set's complete samples, standardised."""
    if name in SIMULATED:
        case = runpy.run_path(str(shared / "cases.py"))["FACTOR"][name](seed=seed)
        return Problem(case.views, case.max_factors, case.factors.shape[1])
    files, max_factors = REAL[name]
    frames = {file.split(".")[0]: pd.read_csv(shared / "data" / name / file, index_col=0) for file in files}
    whole = pd.concat(frames, axis=1).dropna()
    whole = (whole - whole.mean()) / whole.std()
    return Problem({view: np.ascontiguousarray(whole[view]) for view in frames}, max_factors, None)


def timed(work: Callable[[], Result], budget: float = 2.0, cpu: bool = False) -> tuple[Result, float]:
    """The least wall time of the runs that fit in the budget, at the better thread count.

    With `cpu` it is the processor time on one thread, which other work on the machine disturbs less.
    """
    seconds, clock = [], time.process_time if cpu else time.perf_counter
    for threads in THREADS[:1] if cpu else THREADS:
        with threadpool_limits(threads):
            end = time.perf_counter() + budget / len(THREADS)
            while True:
                start = clock()
                result = work()
                seconds.append(clock() - start)
                if time.perf_counter() > end:
                    break
    return result, min(seconds)


def fit_whole(model: pg.GFA, views: Views) -> pg.FactorFit:
    """A fit with the results that it computes on demand, as the peers return them."""
    fit = model.fit(views, progress=False)
    _ = fit.factors, fit.loadings
    return fit


def hide(views: Views, share: float, seed: int) -> Views:
    rng = np.random.default_rng(seed)
    return {name: np.where(rng.random(view.shape) < share, np.nan, view) for name, view in views.items()}


def hidden_error(whole: Views, holed: Views, filled: Views) -> float:
    """The mean over views of the hidden cells' squared error, in units of each column's variance."""
    errors = [
        ((np.asarray(filled[v]) - y) ** 2 / y.var(axis=0))[np.isnan(holed[v])].mean()
        for v, y in whole.items()
    ]
    return float(np.mean(errors))


def show(rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)
    return table
