"""Factors of samples in time: known truth, MEFISTO and CCAGFA, and held-out scores on real series."""

import contextlib
import io
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from counts import span
from factor_peers import ccagfa
from measures import installed, parser, show, timed
from problems import Views, read
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import probgm as pg


class Problem(NamedTuple):
    views: Views
    factors: np.ndarray
    loadings: np.ndarray  # (features of all views, factors)
    times: np.ndarray
    series: np.ndarray
    timescales: np.ndarray


def _loadings(rng: np.random.Generator, widths: list[int], k: int) -> list[np.ndarray]:
    active = rng.random((len(widths), k)) < 0.6
    active[rng.integers(len(widths), size=k), np.arange(k)] = True
    return [rng.normal(0, 0.4, (width, k)) * on for width, on in zip(widths, active, strict=True)]


def visits(subjects: int, widths: list[int], seed: int) -> Problem:
    """Twenty irregular visits each. Of six factors, four are smooth, and two of those alike in everyone."""
    rng, lengths = np.random.default_rng(seed), np.array([0.4, 0.2, 0.1, 0.2, 0, 0])
    series, times = np.repeat(np.arange(subjects), 20), np.sort(rng.random((subjects, 20))).ravel()
    z = rng.standard_normal((len(times), 6))
    for k, length in enumerate(lengths[:4]):
        kernel = np.exp(-0.5 * (times[:, None] - times) ** 2 / length**2) * (
            (series[:, None] == series) | (k < 2)
        )
        z[:, k] = np.linalg.cholesky(kernel + 0.02 * np.eye(len(times))) @ z[:, k]
    z, loadings = (z - z.mean(axis=0)) / z.std(axis=0), _loadings(rng, widths, 6)
    views = {f"view{m}": z @ w.T + rng.normal(0, 2, (len(z), len(w))) for m, w in enumerate(loadings)}
    return Problem(views, z, np.vstack(loadings), times, series, 2**0.5 * lengths)


def scan(runs: int, length: int, widths: list[int], k: int, seed: int) -> Problem:
    """Factors and noise are autoregressions of order 1: with timescales from 1 to 20, and at 0.4."""
    rng, timescales = np.random.default_rng(seed), np.geomspace(1, 20, k)

    def autoregressive(keep: float, width: int) -> np.ndarray:
        shocks = rng.standard_normal((runs, length, width))
        shocks[:, 1:] *= np.sqrt(1 - keep**2)
        return lfilter([1], [1, -keep], shocks, axis=1).reshape(-1, width)

    z, loadings = (
        np.hstack([autoregressive(np.exp(-1 / each), 1) for each in timescales]),
        _loadings(rng, widths, k),
    )
    views = {f"view{m}": z @ w.T + 2 * autoregressive(0.4, len(w)) for m, w in enumerate(loadings)}
    times, series = np.tile(np.arange(length), runs), np.repeat(np.arange(runs), length)
    return Problem(views, z, np.vstack(loadings), times, series, timescales)


PROBLEMS = {
    "visits": partial(visits, 12, [100, 50, 30]),
    "cohort": partial(visits, 100, [300, 100, 30]),
    "scan": partial(scan, 8, 150, [40] * 10, 12),
    "long_scan": partial(scan, 12, 230, [188] * 25, 45),
}


def fitted(problem: Problem, rows: np.ndarray | slice = slice(None)) -> pg.FactorFit:
    views = {name: view[rows] for name, view in problem.views.items()}
    return pg.GFA().fit(views, times=problem.times[rows], series=problem.series[rows], progress=False)


def one_to_one(truth: np.ndarray, found: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The mean correlation of matched factors, with 0 for one that is missed; the pairs; their signs."""
    correlations = np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :]
    rows, columns = linear_sum_assignment(-np.abs(np.nan_to_num(correlations)))
    matched = correlations[rows, columns]
    return np.abs(matched).sum() / truth.shape[1], rows, columns, np.sign(matched)


def against_truth(name: str, seeds: list[int]) -> dict:
    rows = []
    for problem in map(PROBLEMS[name], seeds):
        fit, seconds = timed(partial(fitted, problem))
        correlation, true, found, signs = one_to_one(problem.factors, fit.factors.to_numpy())
        mean, sd = (np.vstack(list(x.values()))[:, found] for x in (fit.loadings, fit.loading_sd))
        loadings, slow = problem.loadings[:, true], problem.timescales[true] > 0
        errors = fit.timescales.to_numpy()[found][slow] / problem.timescales[true][slow] - 1
        row = {"s": seconds.cpu, "right_k": fit.n_factors == problem.factors.shape[1]}
        row |= {"span": span(problem.factors, fit.factors.to_numpy()), "one_to_one": correlation}
        covered = (np.abs(signs * mean - loadings) < 1.645 * sd)[loadings != 0].mean()
        rows.append(row | {"timescale_error": np.median(np.abs(errors)), "coverage": covered})
    return {"problem": name, **pd.DataFrame(rows).mean()}


def mefisto(problem: Problem, hidden: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Its factors and fitted values, given six factors and a group for each series."""
    from mofapy2.run.entry_point import entry_point

    groups = [problem.series == label for label in np.unique(problem.series)]
    views = [np.where(hidden[:, None], np.nan, view) for view in problem.views.values()]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        model = entry_point()
        model.set_data_options(center_groups=False)
        model.set_data_matrix([[view[rows] for rows in groups] for view in views])
        model.set_model_options(factors=6, spikeslab_weights=False, ard_weights=True)
        model.set_train_options(convergence_mode="fast", seed=seed + 1, quiet=True)
        model.set_covariates([problem.times[rows, None] for rows in groups])
        model.set_smooth_options(model_groups=False)
        model.build()
        model.run()
    found = model.model.getExpectations()
    means = np.nanmean(np.hstack(views), axis=0)
    return found["Z"]["E"], found["Z"]["E"] @ np.vstack([w["E"] for w in found["W"]]).T + means


def against_mefisto(seed: int) -> dict:
    """On `visits`, with a tenth of them hidden. The error is of their signal."""
    problem = PROBLEMS["visits"](seed)
    hidden, signal = np.arange(len(problem.times)) % 10 == 5, problem.factors @ problem.loadings.T
    fit, seconds = timed(partial(fitted, problem, ~hidden))
    guess = np.hstack(list(fit.interpolate(problem.times[hidden], problem.series[hidden]).mean.values()))
    results = {"ours": (fit.factors.to_numpy(), guess)}
    row = {"seed": seed, "s": seconds.cpu}
    if installed("mofapy2"):
        (factors, values), theirs = timed(partial(mefisto, problem, hidden, seed))
        results["their"], row["times_faster"] = (factors[~hidden], values[hidden]), theirs.cpu / seconds.cpu
    for who, (factors, values) in results.items():
        truth = problem.factors[~hidden]
        row |= {f"{who}_span": span(truth, factors), f"{who}_one_to_one": one_to_one(truth, factors)[0]}
        row[f"{who}_error"] = ((values - signal[hidden]) ** 2).mean()
    return row


def against_ccagfa(seed: int) -> list[dict]:
    problem = PROBLEMS["long_scan"](seed)
    fit, seconds = timed(partial(fitted, problem))
    peer = ccagfa(problem.views, 100, seed, cpu=True)
    row = {"s": seconds.cpu, "factors": fit.n_factors}
    return [row | ({"their_s": peer.seconds, "their_factors": peer.n_factors} if peer else {})]


def growth(seed: int) -> list[dict]:
    """`scan` at ten times its length."""
    sizes = [(1, 1200), (1, 12_000), (8, 150), (80, 150)]
    runs = [timed(partial(fitted, scan(runs, length, [40] * 10, 12, seed))) for runs, length in sizes]
    return [
        {"size": size, "s": s.cpu, "factors": fit.n_factors}
        for size, (fit, s) in zip(sizes, runs, strict=True)
    ]


def held_out(
    name: str, model: pg.GFA, views: Views, test: np.ndarray, when: dict, **side: np.ndarray
) -> dict:
    """Nats a held-out sample, and the error in predicting the last view from the others."""

    def part(values: dict, rows: np.ndarray) -> dict:
        return {key: np.asarray(each)[rows] for key, each in values.items()}

    row, last = {"data": name}, list(views)[-1]
    for label, given in (("alone", side), ("timed", side | when)):
        began = time.process_time()
        fit = model.fit(part(views, ~test), progress=False, **part(given, ~test))
        row |= {f"{label}_s": time.process_time() - began, f"{label}_k": fit.n_factors}
        row[f"{label}_score"] = fit.score(new := part(views, test), **part(given, test))
        if len(views) > 1:
            truth = new.pop(last)
            errors = fit.predict(new, **part(given, test)).mean[last].to_numpy() - truth
            row[f"{label}_r2"] = 1 - (errors**2).sum() / (truth.var(axis=0).sum() * len(truth))
    return row


def haxby(data: Path) -> tuple[Views, np.ndarray]:
    """Less each run's mean."""
    runs = read(data, "haxby_fmri/labels")["run"].to_numpy()
    tables = {name: read(data, f"haxby_fmri/{name}") for name in ("slice", "wholebrain_25mm")}
    return {name: (y - y.groupby(runs).transform("mean")).to_numpy() for name, y in tables.items()}, runs


def real(data: Path, name: str) -> dict:
    counted = pg.GFA(likelihoods={"counts": "negative_binomial"})
    if name == "haxby_fmri":
        views, runs = haxby(data)
        return held_out(name, pg.GFA(), views, runs % 4 == 0, {"series": runs})
    if name == "haxby_shifted":  # so that no two voxels have anything in common
        (views, runs), rng = haxby(data), np.random.default_rng(0)
        views = {
            n: np.column_stack([np.roll(x, rng.integers(len(x))) for x in y.T]) for n, y in views.items()
        }
        fit = pg.GFA().fit(views, series=runs, progress=False)
        return {"data": name, "timed_k": fit.n_factors, "shared": int((fit.active.sum() > 1).sum())}
    labels = read(data, f"{name}/labels")
    if name == "v1v2_spikes":
        tables = {area: read(data, f"{name}/{area}") for area in ("v1", "v2")}
        trials = labels["trial"].to_numpy()
        views = {n: (y - y.groupby(trials).transform("mean")).to_numpy() for n, y in tables.items()}
        model = pg.GFA(noise=pg.GammaNoise(outliers=False))  # a bin's variance follows its count
        return held_out(name, model, views, (labels["split"] == "test").to_numpy(), {"series": trials})
    counts = read(data, f"{name}/counts")
    views, test = {"counts": counts.to_numpy()[:, :500]}, np.random.default_rng(0).random(len(counts)) < 0.2
    when = (
        {"times": labels[["x", "y"]]}
        if name == "mob_spatial"
        else {"times": labels["day"], "series": labels["subject"]}
    )
    return held_out(name, counted, views, test, when, offsets=labels["total_counts"].to_numpy())


REAL = ("haxby_fmri", "haxby_shifted", "ecam_microbiome", "mob_spatial", "v1v2_spikes")

if __name__ == "__main__":
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("measures", nargs="+", choices=[*PROBLEMS, "mefisto", "ccagfa", "growth", *REAL])
    arguments.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 110)))
    given = arguments.parse_args()
    for measure in given.measures:
        if measure in PROBLEMS:
            show([against_truth(measure, given.seeds)])
        elif measure == "mefisto":
            print(show([*map(against_mefisto, given.seeds)]).mean().round(3).to_dict())
        elif measure not in REAL:
            show({"ccagfa": against_ccagfa, "growth": growth}[measure](given.seeds[0]))
        elif given.data:
            show([real(given.data, measure)])
