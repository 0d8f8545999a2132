"""CPU seconds of every public call on a mixture, for a small, a tall and a wide table.

Each call gets a fit with nothing cached, so it pays for all that it needs. Imports are not counted.
"""

import argparse
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import probgm as pg

SHAPES = {"small": (600, 20), "tall": (100_000, 30), "wide": (900, 300)}
PLOTS = ("networks", "differential", "overlap", "precisions", "means", "memberships", "fusion_path")


def rendered(axes) -> None:
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def calls(x: pd.DataFrame, folder: Path) -> dict[str, Callable]:
    return {
        "predict": lambda fit: fit.predict(x),
        "predict_proba": lambda fit: fit.predict_proba(x),
        "score": lambda fit: fit.score(x),
        "edges": lambda fit: fit.edges,
        "overlap": lambda fit: fit.overlap,
        "graph": lambda fit: fit.graph(0),
        "neighbors": lambda fit: fit.neighbors("x6"),
        "to_graphml": lambda fit: fit.to_graphml(folder / "networks.graphml"),
        "intervals": lambda fit: [fit.intervals(what) for what in ("edges", "means", "weights")],
        "differential": lambda fit: fit.differential(0, 1),
        "summary": lambda fit: fit.summary(),
        "tables": lambda fit: fit.tables(),
        "diagnose": lambda fit: fit.diagnose(),
        "simulate": lambda fit: fit.simulate(),
        "to_arviz(100)": lambda fit: fit.to_arviz(100),
        "stability(10)": lambda fit: fit.stability(10, progress=False),
        **{
            f"plot.{name}": lambda fit, name=name: rendered(getattr(fit.plot, name)())
            for name in (*PLOTS, "selection_path")
        },
        "plot.neighborhood": lambda fit: rendered(fit.plot.neighborhood("x6")),
        "cross_validate(2)": lambda fit: pg.cross_validate(fit.model, x, 2, progress=False),
    }


def measure(n: int, p: int, only: list[str] | None) -> dict[str, float]:
    x = pg.simulate_mixture((n // 3,) * 3, p).data
    start = time.process_time()
    fit = pg.MixtureGGM().fit(x, progress=False)
    seconds = {"fit": time.process_time() - start}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls(x, Path(folder)).items():
            if not only or name.partition("(")[0] in only:
                fresh, start = replace(fit), time.process_time()
                call(fresh)
                seconds[name] = time.process_time() - start
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--only", nargs="+", help="names of calls")
    given = parser.parse_args()
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", pg.FitWarning)
    measure(150, 10, given.only)  # for the imports
    table = pd.DataFrame({shape: measure(*SHAPES[shape], given.only) for shape in given.shapes})
    print(table.to_string(float_format="{:.3f}".format))
