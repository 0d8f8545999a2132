"""GFA with and without its allowance for wild rows and cells: factors found, time and held-out error."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import probgm as pg

MODELS = {"default": pg.GFA(), "off": pg.GFA(noise=pg.GammaNoise(outliers=False))}
FIRST_SEED = 2000


def simulate(kind, seed):
    """Two views, and how many factors they have."""
    rng = np.random.default_rng(seed)
    n, widths = (80, (1500, 500)) if "wide" in kind else (100, (50, 30))
    factors, views = rng.normal(size=(n, 0 if "no factors" in kind else 3)), []
    if "log-normal" in kind:
        factors[:, 0] = np.exp(2 * factors[:, 0])
    for d in widths:
        noise = rng.normal(size=(n, d))
        if "t(5)" in kind:
            noise *= np.sqrt(5 / rng.chisquare(5, (n, 1)))
        if "5 times" in kind:
            noise[:3] *= 5
        x = factors @ rng.normal(size=(factors.shape[1], d)) + noise
        if "-999" in kind:
            x[:8] = -999
        if "9999" in kind and views:
            x[0] = 9999
        if "cells" in kind:
            x += (rng.random(x.shape) < 0.003) * rng.choice([-1, 1], x.shape) * rng.uniform(15, 30, x.shape)
        if "subgroup" in kind:
            x[:3] += 3 * rng.normal(size=d)
        if "missing" in kind:
            x[rng.random(x.shape) < 0.15] = np.nan
        views.append(x)
    return views, factors.shape[1] + ("subgroup" in kind)


def simulated(seeds):
    for kind in (
        "clean",
        "8 rows of -999",
        "a row of 9999 in one view",
        "0.3% of cells off by 15 to 30",
        "3 rows with 5 times the noise, no factors",
        "row-wise t(5), no factors",
        "row-wise t(5), 15% missing",
        "row-wise t(5), wide",
        "a subgroup of 3",
        "a log-normal factor",
    ):
        right, named = dict.fromkeys(MODELS, 0), 0
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            views, truth = simulate(kind, seed)
            for name, model in MODELS.items():
                fit = model.fit(views, progress=False)
                right[name] += fit.n_factors == truth
                named += not fit.outliers.empty
        print(f"{kind}: right in {right} of {seeds}; something named in {named}", flush=True)


def real_sets(folder):
    def read(path):
        return pd.read_csv(folder / path, index_col=0)

    yield "breast_tcga", {v: read(f"breast_tcga/{v}.csv") for v in ("mrna", "mirna", "protein")}
    yield "cll drugs", {"x": read("cll/drugs.csv").T.dropna(how="all")}
    yield "srbct, logs", {"x": np.log(read("srbct/x.csv.gz"))}
    yield "leukemia, 3000 genes", {"x": read("leukemia_genesets/expression.csv.gz").iloc[:, :3000]}
    yield "bfi", {"x": read("bfi/items.csv")}
    yield "thyroid", {"x": read("thyroid/x.csv")}


def held_out(model, views, folds=4):
    """The squared error of 30% of new samples' cells, given the rest, in variances; and `score`."""
    rng, errors, scores = np.random.default_rng(0), [], []
    names = pd.concat(views, axis=1).index
    fold = pd.Series(rng.permutation(len(names)) % folds, names)
    for k in range(folds):
        fit = model.fit({v: x[fold[x.index] != k] for v, x in views.items()}, progress=False)
        new = {v: x[fold[x.index] == k] for v, x in views.items()}
        hidden = {v: rng.random(x.shape) < 0.3 for v, x in new.items()}
        filled = fit.impute({v: x.mask(hidden[v]) for v, x in new.items()}).mean
        errors += [
            ((filled[v].loc[x.index] - x) / views[v].std()).to_numpy()[hidden[v]] for v, x in new.items()
        ]
        scores.append(fit.score(new))
    return np.nanmean(np.concatenate(errors) ** 2), np.mean(scores)


def real(folder):
    for title, views in real_sets(folder):
        for name, model in MODELS.items():
            start = time.process_time()
            fit = model.fit(views, progress=False)
            seconds, (error, score) = time.process_time() - start, held_out(model, views)
            found = f"{fit.n_factors} factors, {len(fit.outliers)} named, {seconds:.2f} s"
            print(f"{title}, {name}: {found}, error {error:.3f}, score {score:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pg.FitWarning)
    simulated(arguments.seeds)
    if arguments.data:
        real(arguments.data)
