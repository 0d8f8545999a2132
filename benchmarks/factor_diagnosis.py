"""`diagnose()` as a classifier: how often it trusts a wrong factor fit, and doubts a right one.

Every problem has three factors in two views, at a random size and noise level. A fit is wrong if it has
another number of factors, or if its 90% intervals hold under 75% of the true loadings.
"""

import warnings

import numpy as np
import pandas as pd
from measures import parser
from scipy.linalg import orthogonal_procrustes
from scipy.signal import lfilter
from scores import covered

import probgm as pg

SOUND = ["plain", "holes", "absent rows", "unequal noise"]
MISSPECIFIED = [
    *("heavy cells", "heavy rows", "skewed noise", "noise follows signal", "wild cells", "wild rows"),
    *("log-normal", "saturating", "interaction", "floor", "detection limit", "dropout", "rounded", "counts"),
    *("neighbouring features", "paired features", "autoregressive rows", "repeated rows", "two populations"),
    "rare group",
]


def observe(kind: str, factors: np.ndarray, loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    signal = factors @ loadings.T
    (n, d), noise = signal.shape, rng.normal(size=signal.shape)
    plain, chance = signal + noise, rng.random(signal.shape)
    kinds = {
        "plain": lambda: plain,
        "holes": lambda: np.where(chance < 0.2, np.nan, plain),
        "absent rows": lambda: np.where((chance[:, :1] < 0.3) & (np.arange(d) < d // 2), np.nan, plain),
        "unequal noise": lambda: signal + noise * np.exp(rng.normal(0, 0.5, d)),
        "heavy cells": lambda: signal + rng.standard_t(3, (n, d)),
        "heavy rows": lambda: signal + noise / np.sqrt(rng.gamma(2, 0.5, (n, 1))),
        "skewed noise": lambda: signal + rng.exponential(size=(n, d)),
        "noise follows signal": lambda: signal + noise * np.exp(0.4 * signal),
        "wild cells": lambda: plain + 20 * noise * (chance < 0.01),
        "wild rows": lambda: plain + 8 * noise * (np.arange(n) < 3)[:, None],
        "log-normal": lambda: np.exp(0.6 * plain),
        "saturating": lambda: 2 * np.tanh(signal) + 0.3 * noise,
        "interaction": lambda: plain + np.outer(factors[:, 0] * factors[:, 1], rng.normal(0, 0.7, d)),
        "floor": lambda: np.maximum(plain, -0.3),
        "detection limit": lambda: np.where(plain < np.quantile(plain, 0.3, axis=0), np.nan, plain),
        "dropout": lambda: (plain + 4) * (chance > 0.3),
        "rounded": lambda: 1.0 * (plain > 0),
        "counts": lambda: 1.0 * rng.poisson(np.exp(0.7 * signal)),
        "neighbouring features": lambda: signal + lfilter([0.7], [1, -0.7], noise, axis=1),
        "paired features": lambda: signal + 0.6 * noise + 0.8 * rng.normal(size=(n, d))[:, np.arange(d) // 2],
        "autoregressive rows": lambda: signal + lfilter([0.7], [1, -0.7], noise, axis=0),
        "repeated rows": lambda: plain[np.arange(n) // 2] + 0.2 * rng.normal(size=(n, d)),
        "two populations": lambda: noise + np.where(chance[:, :1] < 0.5, signal, signal[:, ::-1]),
        "rare group": lambda: plain + np.outer(np.arange(n) < 3, rng.normal(0, 3, d)),
    }
    return kinds[kind]()


def judge(kind: str, seed: int) -> dict[str, object]:
    rng = np.random.default_rng(seed)
    n, d = rng.choice([80, 150, 400]), rng.choice([30, 60, 120])
    factors, loadings = rng.normal(size=(n, 3)), rng.normal(0, rng.uniform(0.6, 1.1), (d, 3))
    first, second = np.split(observe(kind, factors, loadings, rng), 2, axis=1)
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.GFA().fit({"a": first, "b": second}, progress=False)
    wrong = fit.n_factors != 3
    if not wrong:
        # Where the values are a function of the signal, the loadings are judged up to each feature's unit.
        found = pd.concat(fit.loadings).to_numpy()
        truth = loadings @ orthogonal_procrustes(loadings, found)[0]
        if kind in ("log-normal", "saturating", "floor", "dropout", "rounded", "counts"):
            truth *= (np.vecdot(truth, found) / np.vecdot(truth, truth))[:, None]
        wrong = covered(fit.intervals("loadings"), truth).mean() < 0.75
    diagnosis = fit.diagnose()
    flags = [each.check for each in diagnosis.findings if each.status != "ok"]
    return {
        "kind": kind,
        "wrong": wrong,
        "trusted": diagnosis.trustworthy,
        "silent": not flags,
        "flags": flags,
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", type=int, default=10, help="of each kind")
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--kinds", nargs="+", default=SOUND + MISSPECIFIED, choices=SOUND + MISSPECIFIED)
    given, runs = arguments.parse_args(), []
    for kind in given.kinds:
        seeds = range(given.first_seed, given.first_seed + given.sets * (3 if kind in SOUND else 1))
        runs.append(each := pd.DataFrame([judge(kind, seed) for seed in seeds]))
        missed, flags = each.eval("wrong and trusted").sum(), each["flags"].explode().value_counts().to_dict()
        print(
            f"{kind}: {each['wrong'].sum()} of {len(each)} wrong, {missed} of them trusted; {flags}",
            flush=True,
        )
    table = pd.concat(runs)
    right, wrong = table.query("kind in @SOUND and not wrong"), table.query("kind not in @SOUND and wrong")
    print(
        f"Of {len(wrong)} wrong fits, {wrong['trusted'].sum()} are trusted,",
        f"{wrong['silent'].sum()} with no caution.",
    )
    print(f"Of {len(right)} right fits of sound data, {(~right['trusted']).sum()} are not trusted,", end=" ")
    print(f"and {(~right['silent']).sum()} have a problem or caution.")
