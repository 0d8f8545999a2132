"""What the mixture's benchmarks share: the problems, the scores and the clock."""

import argparse
import importlib.util
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import probgm as pg

Result = TypeVar("Result")

PROBLEMS = ("heteroggm_example", "one", "weak", "networks_only", "unequal", "p100", "tall", "p500")


class Problem(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    means: np.ndarray
    precisions: np.ndarray


class Answer(NamedTuple):
    labels: np.ndarray
    precisions: np.ndarray


class Seconds(NamedTuple):
    wall: float
    cpu: float


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("shared", type=Path, help="the folder that holds cases.py and data/")
    return arguments


def load(shared: Path, name: str, seed: int) -> Problem:
    """A problem of `cases.py` at this seed, or HeteroGGM's example, which is the same at every seed."""
    if name == "heteroggm_example":
        x, labels, means = (
            pd.read_csv(shared / "data" / name / f"{table}.csv", index_col=0).to_numpy()
            for table in ("x", "labels", "true_means")
        )
        p = x.shape[1]
        precisions = pd.read_csv(shared / "data" / name / "true_precisions.csv").iloc[:, -p:].to_numpy()
        return Problem(x, labels[:, 0], means, precisions.reshape(-1, p, p))
    spec = importlib.util.spec_from_file_location("cases", shared / "cases.py")
    assert spec is not None
    assert spec.loader is not None
    cases = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(cases)
    return Problem(*cases.MIXTURE[name](seed=seed))


def fit_quietly(model: pg.MixtureGGM, x: Any, **options: Any) -> Answer:
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = model.fit(x, progress=False, **options)
    return Answer(fit.labels.to_numpy(), fit.precisions.to_numpy())


def timed(work: Callable[[], Result]) -> tuple[Result, Seconds]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, Seconds(time.perf_counter() - wall, time.process_time() - cpu)


def f1(found: np.ndarray, true: np.ndarray) -> float:
    """Of the edges of one precision matrix."""
    found, true = np.triu(found != 0, 1), np.triu(true != 0, 1)
    return float(2 * (found & true).sum() / (found.sum() + true.sum()))


def scores(problem: Problem, answer: Answer) -> dict[str, float]:
    """Each true subgroup's network is compared with that of the subgroup that holds most of its samples."""
    each = [
        f1(answer.precisions[np.bincount(answer.labels[problem.labels == group]).argmax()], true)
        for group, true in enumerate(problem.precisions)
    ]
    ari = adjusted_rand_score(problem.labels, answer.labels)
    return {"groups": len(answer.precisions), "ARI": ari, "edge F1": float(np.mean(each))}


def true_ari(problem: Problem) -> float:
    """What classifying with the true parameters reaches."""
    log_joint = [
        np.log(count) + multivariate_normal(mean, np.linalg.inv(precision)).logpdf(problem.x)
        for count, mean, precision in zip(
            np.bincount(problem.labels), problem.means, problem.precisions, strict=True
        )
    ]
    return float(adjusted_rand_score(problem.labels, np.argmax(log_joint, axis=0)))


def show(rows: list[dict[str, Any]] | pd.DataFrame) -> None:
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format), flush=True)
