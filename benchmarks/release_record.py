"""Fit cases with the probgm that is on the path, and write their results as plain arrays.

`against_release.py results` runs this once for each copy. A record has:

    exact    name -> array, for what should agree to rounding
    sampled  a list of such dicts, for what has Monte Carlo error: seed 0, and then any further seeds
    seconds  the CPU time taken
"""

import json
import pickle
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from release_cases import Case, all_cases

import probgm as pg

Arrays = dict[str, np.ndarray]

NEW_ROWS = 40
DRAWS = 20
KEPT_VALUES = 20_000  # of each array, evenly spaced
SMALL_CELLS = 200_000  # beyond which results with a value for each cell, or cell and draw, are left out


def thinned(values: Any) -> Any:
    return values[:: len(values) // KEPT_VALUES + 1]


def flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A result as vectors of numbers or text, with its labels and shapes as vectors of their own."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from flatten(f"{name}.{key}", each)
    elif isinstance(value, pd.Index):
        yield name, np.array([f"{list(value.names)} {len(value)}", *map(str, thinned(value))])
    elif isinstance(value, pd.Series):
        yield from flatten(name, {"index": value.index, "values": value.to_numpy()})
    elif isinstance(value, pd.DataFrame):
        if "source" in value.columns:  # edges are listed by strength, and near ties may swap
            ends = [column for column in ("group", "source", "target") if column in value.columns]
            value = value.sort_values(ends, ignore_index=True)
        columns = (
            dict(value.items()) if value.shape[1] <= 12 and value.columns.name is None else {"all": value}
        )
        cells = {column: each.to_numpy() for column, each in columns.items()}
        yield from flatten(name, {"index": value.index, "columns": value.columns, **cells})
    else:
        array = np.asarray(value)
        if array.ndim:
            yield f"{name}.shape", np.array([f"{getattr(value, 'dims', '')}{array.shape}"])
        array = thinned(array.ravel())
        yield name, array.astype(float if array.dtype.kind == "f" else str)


def collect(calls: dict[str, Callable[[], Any]]) -> Arrays:
    """A refusal is a result too, which both copies should give."""
    arrays = {}
    for name, call in calls.items():
        try:
            arrays.update(flatten(name, call()))
        except pg.InputError:
            arrays[name] = np.array(["refused"])
    return arrays


def first_rows(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: first_rows(each) for name, each in value.items()}
    return getattr(value, "iloc", value)[:NEW_ROWS]


def is_small(case: Case) -> bool:
    tables = case.data.values() if isinstance(case.data, dict) else [case.data]
    return sum(table.size for table in tables) <= SMALL_CELLS


def reloaded(fit: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit.nc"))
        return pg.load(Path(folder, "fit.nc"))


def results(fit: Any, case: Case) -> Arrays:
    new, side = first_rows(case.data), first_rows(case.side)
    calls = {
        "tables": fit.tables,
        "converged": lambda: fit.converged,
        "notes": lambda: len(fit.notes),
        "diagnose": lambda: fit.diagnose().table()["status"].to_dict(),
        "score": lambda: fit.score(new, **side),
        "score_samples": lambda: fit.score_samples(new, **side),
    }
    if isinstance(case.model, pg.GFA):
        given = dict(list(new.items())[:-1])
        kinds = ("loadings", "factors", "noise", "signal")[: 3 + is_small(case)]
        calls |= {
            "elbo": lambda: fit.elbo,
            "transform": lambda: fit.transform(new, **side),
            "impute": lambda: fit.impute(new, **side).mean,
            "predict": lambda: fit.predict(given, **side).intervals() if given else {},
        }
    else:
        kinds = ("edges", "means", "weights")
        calls |= {
            "criterion": lambda: fit.criterion,
            "objective": lambda: fit.objective,
            "precisions": lambda: fit.precisions,
            "predict": lambda: fit.predict_proba(new),
            "differential": lambda: fit.differential(0, 1),
        }
    calls |= {f"intervals.{what}": lambda what=what: fit.intervals(what) for what in kinds}
    if is_small(case):
        calls["loaded"] = lambda: reloaded(fit).intervals(kinds[0])
    return collect(calls)


def arviz_moments(fit: Any, seed: int) -> dict[str, Any]:
    """The mean and sd of each variable over its draws, and the observed data."""
    exported, moments = fit.to_arviz(DRAWS, seed=seed), {}
    for group in ("posterior", "log_likelihood", "posterior_predictive"):
        for name, draws in exported[group].data_vars.items() if group in exported else ():
            over = ("chain", "draw")
            moments[f"{group}.{name}"] = {"mean": draws.mean(over), "sd": draws.std(over)}
    if "observed_data" in exported:
        moments["observed_data"] = dict(exported["observed_data"].data_vars)
    return moments


def record(case: Case, seeds: int) -> dict[str, Any]:
    def fitted(seed: int) -> Any:
        return case.model.fit(case.data, seed=seed, progress=False, **case.side, **case.options)

    def exported(fit: Any, seed: int) -> Arrays:
        return collect({"to_arviz": lambda: arviz_moments(fit, seed)}) if is_small(case) else {}

    fit = fitted(0)
    if not case.sampled:
        return {"exact": results(fit, case), "sampled": [exported(fit, seed) for seed in range(seeds)]}
    fits = [fit, *map(fitted, range(1, seeds))]
    return {"exact": {}, "sampled": [results(f, case) | exported(f, seed) for seed, f in enumerate(fits)]}


def main(files: dict[str, str], seeds: int, data: str | None, extra: list[str] | None) -> None:
    warnings.simplefilter("ignore")
    cases = all_cases(data and Path(data), extra)
    for name, file in files.items():
        start = time.process_time()
        try:
            found = record(cases[name](), seeds)
        except Exception:
            found = {"error": traceback.format_exc()}
        unfinished = Path(f"{file}.part")
        unfinished.write_bytes(pickle.dumps(found | {"seconds": time.process_time() - start}))
        unfinished.replace(file)
        print(name, flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
