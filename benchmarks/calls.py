"""CPU seconds of every public call on a fit, for small and large data.

Each call gets a fit with nothing cached, so it pays for all that it needs. Imports are not counted.
"""

import copy
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from measures import parser, timed
from problems import twenty_factors

import probgm as pg

SHAPES = {
    "gfa": {"small": (100, 100), "large": (2000, 5000), "missing": (2000, 5000, 0.1)},
    "ggm": {"small": (600, 20), "tall": (100_000, 30), "wide": (900, 300)},
}


def rendered(axes) -> None:
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def plots(names: str, *arguments: object) -> dict[str, Callable]:
    return {
        f"plot.{name}": lambda fit, name=name: rendered(getattr(fit.plot, name)(*arguments))
        for name in names.split()
    }


def common_calls(data: object) -> dict[str, Callable]:
    return {
        "score": lambda fit: fit.score(data),
        "summary": lambda fit: fit.summary(),
        "tables": lambda fit: fit.tables(),
        "diagnose": lambda fit: fit.diagnose(),
        "simulate": lambda fit: fit.simulate(),
        "to_arviz(100)": lambda fit: fit.to_arviz(100),
        "cross_validate(2)": lambda fit: pg.cross_validate(fit.model, data, 2, progress=False),
    }


def factor_calls(views: dict[str, np.ndarray], folder: Path) -> dict[str, Callable]:
    voxels = np.argwhere(np.ones((20, 20, 20)))[: sum(view.shape[1] for view in views.values())]
    return {
        "transform": lambda fit: fit.transform(views),
        "predict": lambda fit: fit.predict({"view1": views["view1"]}),
        "impute": lambda fit: fit.impute(),
        "signal": lambda fit: fit.signal(),
        "intervals": lambda fit: [fit.intervals(what) for what in ("loadings", "factors", "noise")],
        "intervals(signal)": lambda fit: fit.intervals("signal"),
        "canonical": lambda fit: fit.canonical("view1", "view2").variates,
        "to_mofa": lambda fit: fit.to_mofa(folder / "model.hdf5"),
        **plots("activity variance_explained hinton loadings traces scatter elbo model"),
        **plots("canonical", "view1", "view2"),
        **plots("brain", 0, voxels),
    }


def mixture_calls(x: pd.DataFrame, folder: Path) -> dict[str, Callable]:
    return {
        "predict": lambda fit: fit.predict(x),
        "predict_proba": lambda fit: fit.predict_proba(x),
        "edges": lambda fit: fit.edges,
        "overlap": lambda fit: fit.overlap,
        "graph": lambda fit: fit.graph(0),
        "neighbors": lambda fit: fit.neighbors("x6"),
        "to_graphml": lambda fit: fit.to_graphml(folder / "networks.graphml"),
        "intervals": lambda fit: [fit.intervals(what) for what in ("edges", "means", "weights")],
        "differential": lambda fit: fit.differential(0, 1),
        "stability(10)": lambda fit: fit.stability(10, progress=False),
        **plots("networks differential overlap precisions means memberships fusion_path selection_path"),
        **plots("neighborhood", "x6"),
    }


def measure(kind: str, shape: tuple, only: list[str] | None) -> dict[str, float]:
    if kind == "gfa":
        model, data, own_calls = pg.GFA(), twenty_factors(*shape), factor_calls
    else:
        data = pg.simulate_mixture((shape[0] // 3,) * 3, shape[1]).data
        model, own_calls = pg.MixtureGGM(), mixture_calls
    fit, fitting = timed(partial(model.fit, data, progress=False))
    seconds = {"fit": fitting.cpu}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in (own_calls(data, Path(folder)) | common_calls(data)).items():
            if not only or name.partition("(")[0] in only:
                seconds[name] = timed(partial(call, copy.copy(fit)))[1].cpu
    return seconds


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("model", choices=SHAPES)
    arguments.add_argument("--shapes", nargs="+", help="names of shapes")
    arguments.add_argument("--only", nargs="+", help="names of calls")
    given = arguments.parse_args()
    plt.switch_backend("agg")
    shapes = SHAPES[given.model]
    measure(given.model, shapes["small"], given.only)  # for the imports
    table = {name: measure(given.model, shapes[name], given.only) for name in given.shapes or shapes}
    print(pd.DataFrame(table).to_string(float_format="{:.3f}".format))
