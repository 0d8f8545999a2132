"""Calls to the peers of group factor analysis. Each returns None if its peer is not installed."""

import contextlib
import io
import os
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measures import THREADS, installed
from problems import Views
from scipy.optimize import minimize_scalar
from scipy.special import expit, gammaln

_READ = """
n <- {n}; widths <- c({widths})
Y <- lapply(seq_along(widths), function(m) matrix(readBin(paste0(m, ".bin"), "double", n * widths[m]), n))
set.seed({seed})
"""
_CCAGFA = """
opts <- getDefaultOpts(); opts$verbose <- 0
run <- function() {{ set.seed({seed}); GFA(lapply(Y, scale, scale = FALSE), {k}, opts) }}
seconds <- sum(system.time(fit <- run())[{clock}])
while (sum(seconds) < 2) seconds <- c(seconds, sum(system.time(run())[{clock}]))
writeBin(as.double(c(min(seconds), fit$K, tail(fit$cost, 1), fit$tau)), "out.bin")
"""
_GIBBS = """
opts <- getDefaultOpts(); opts$verbose <- 0
opts$iter.burnin <- {warmup}; opts$iter.saved <- {draws}; opts$iter.max <- {warmup} + {draws}
seconds <- system.time(fit <- gfa(lapply(Y, scale), opts, K = {k}))[3]
writeBin(as.double(c(seconds, dim(fit$posterior$W), fit$posterior$W, fit$posterior$tau)), "out.bin")
"""


class Published(NamedTuple):
    seconds: float
    n_factors: int
    elbo: float  # at max_factors


def ccagfa(views: Views, max_factors: int, seed: int, cpu: bool = False) -> Published | None:
    settings = {"seed": seed, "k": max_factors, "clock": "1:2" if cpu else "3"}
    runs = [_in_r("CCAGFA", _CCAGFA, views, threads, **settings) for threads in THREADS[: 1 if cpu else None]]
    if runs[0] is None:
        return None
    seconds, n_factors, elbo, *taus = min(runs, key=lambda run: run[0])
    dropped = sum(_switched_off(*view.shape, tau) for view, tau in zip(views.values(), taus, strict=True))
    return Published(seconds, int(n_factors), elbo + (max_factors - n_factors) * dropped)


def gibbs_in_r(
    views: Views, k: int, warmup: int, draws: int, seed: int
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """One chain of the R package GFA: seconds, loadings (draws, features, factors) and noise precisions."""
    out = _in_r("GFA", _GIBBS, views, 1, seed=seed, k=k, warmup=warmup, draws=draws)
    if out is None:
        return None
    shape = out[1:4].astype(int)
    loadings, noise = np.split(out[4:], [shape.prod()])
    return out[0], loadings.reshape(shape, order="F"), noise.reshape((shape[0], -1), order="F")


def mofa(
    views: Views, max_factors: int, seed: int, binary: str | None = None, float32: bool = False
) -> Views | None:
    """mofapy2's fitted values, with ARD, no spike-and-slab and its "fast" stopping rule."""
    if not installed("mofapy2"):
        return None
    from mofapy2.run.entry_point import entry_point

    kinds = ["bernoulli" if name == binary else "gaussian" for name in views]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        model = entry_point()
        model.set_data_options(use_float32=float32)
        model.set_data_matrix([[view.copy()] for view in views.values()], likelihoods=kinds)
        model.set_model_options(factors=max_factors, spikeslab_weights=False, ard_weights=True)
        model.set_train_options(convergence_mode="fast", seed=seed + 1, quiet=True)
        model.build()
        model.run()
    found = model.model.getExpectations()
    signals = [found["Z"]["E"] @ w["E"].T for w in found["W"]]
    return {
        name: expit(signal) if name == binary else signal + np.nanmean(view, axis=0)
        for (name, view), signal in zip(views.items(), signals, strict=True)
    }


def ridge(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """scikit-learn's ridge regression, with its penalty cross-validated: the prediction for `new`."""
    if not installed("sklearn"):
        return None
    from sklearn.linear_model import RidgeCV

    return RidgeCV(np.logspace(0, 5, 31)).fit(x, y).predict(new)


def imputers(views: Views, seed: int) -> dict[str, Views] | None:
    """The views as each of scikit-learn's imputers fills them."""
    if not installed("sklearn"):
        return None
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
    from sklearn.linear_model import Ridge

    joined, edges = np.hstack(list(views.values())), np.cumsum([y.shape[1] for y in views.values()])[:-1]
    methods = {
        "mean": SimpleImputer(),
        "nearest neighbours": KNNImputer(n_neighbors=10),
        "iterative ridge": IterativeImputer(Ridge(200), max_iter=3, random_state=seed),
    }
    with warnings.catch_warnings(action="ignore"):
        return {
            name: dict(zip(views, np.split(method.fit_transform(joined), edges, axis=1), strict=True))
            for name, method in methods.items()
        }


def _switched_off(n: int, d: int, tau: float, vague: float = 1e-14) -> float:
    """What a column of zero means adds to the bound, at its best variance. CCAGFA leaves it out."""

    def bound(log_variance: float) -> float:
        squares = d * np.exp(log_variance)
        prior = vague * np.log(vague) - gammaln(vague) + gammaln(vague + d / 2)
        return (
            prior
            - (vague + d / 2) * np.log(vague + squares / 2)
            + d / 2 * (1 + log_variance)
            - n * tau * squares / 2
        )

    return -minimize_scalar(lambda x: -bound(x), bounds=(-40, 0)).fun


def _in_r(package: str, script: str, views: Views, threads: int, **settings: object) -> np.ndarray | None:
    if not installed(package, in_r=True):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for m, view in enumerate(views.values(), start=1):
            view.T.tofile(Path(folder, f"{m}.bin"))
        widths = ", ".join(str(view.shape[1]) for view in views.values())
        code = f"library({package})" + (_READ + script).format(n=len(view), widths=widths, **settings)
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": str(threads)}
        subprocess.run(
            ["Rscript", "-"],
            input=code,
            text=True,
            cwd=folder,
            env=environment,
            check=True,
            capture_output=True,
        )
        return np.fromfile(Path(folder, "out.bin"))
