"""How often 90% intervals hold the truth, for each method, over simulated data sets.

Each has 150 samples, views of 20 and 15 features, two shared factors and one private to each view. With
`--wide` it has 60 samples and views of 340 and 260.
"""

import numpy as np
import pandas as pd
from measures import parser
from scipy.linalg import orthogonal_procrustes
from scores import covered

import probgm as pg

METHODS = {
    "closed_form": pg.ClosedForm(),
    "gibbs": pg.Gibbs(draws=300, warmup=50, chains=1),
    "nuts": pg.NUTS(draws=300, warmup=150, chains=1),
    "svi": pg.SVI(),
    "svi_summed_out": pg.SVI(summed_out=True),
    "map": pg.MAP(),
}


def coverage(method: str, seed: int, wide: bool = False) -> dict[str, float]:
    model, (n, widths) = pg.GFA(), (60, (340, 260)) if wide else (150, (20, 15))
    truth = model.simulate(n + 50, widths, shared=2, private=1, waves=0, noise_variance=1.0, seed=seed)
    fit = model.fit(
        {name: view[:n] for name, view in truth.views.items()},
        method=METHODS[method],
        seed=seed,
        progress=False,
    )
    loadings, factors = pd.concat(truth.loadings).to_numpy(), truth.factors.to_numpy()[:n]
    signal = factors @ loadings[: widths[0]].T
    noise = fit.intervals("noise")
    result = {
        "prediction": covered(
            fit.predict({"view1": truth.views["view1"][n:]}).intervals(), truth.views["view2"][n:]
        ),
        "signal": covered(fit.intervals("signal").loc["view1"], signal),
        "noise": covered(noise, np.ones(len(noise))),
    }
    views = fit.active.to_numpy()
    if sorted(map(tuple, views.T)) == sorted(map(tuple, truth.active.to_numpy().T)):
        # The truth is turned to the fit within each pattern of views, as nothing identifies that rotation.
        found, turn = pd.concat(fit.loadings).to_numpy(), np.zeros((4, 4))
        for columns in ([0, 1], [2], [3]):
            own = np.flatnonzero((truth.active.iloc[:, columns[0]].to_numpy() == views.T).all(axis=1))
            turn[np.ix_(columns, own)] = orthogonal_procrustes(loadings[:, columns], found[:, own])[0]
        active = views.repeat(widths, axis=0).ravel()
        result["active_loadings"] = covered(
            fit.intervals("loadings")[active], (loadings @ turn).ravel()[active]
        )
        result["factors"] = covered(fit.intervals("factors"), factors @ turn)
    return {what: holds.mean() for what, holds in result.items()}


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", type=int, default=200)
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    arguments.add_argument("--wide", action="store_true")
    given = arguments.parse_args()
    for name in given.methods:
        seeds = range(given.first_seed, given.first_seed + given.sets)
        runs = 100 * pd.DataFrame([coverage(name, seed, given.wide) for seed in seeds])
        cells = [f"{what} {runs[what].mean():.1f} ± {runs[what].sem():.1f}" for what in runs]
        print(f"{name}, {given.sets} sets: {', '.join(cells)}", flush=True)
