"""The mixture's peers, each called as its own documentation shows."""

import contextlib
import io
import subprocess
import warnings
from pathlib import Path

import numpy as np
from measures import Seconds
from problems import MixtureProblem
from scores import Answer

_HETEROGGM = """
suppressMessages(library(HeteroGGM))
x <- as.matrix(read.csv("x.csv", header = FALSE))
grid <- genelambda.obo(
  nlambda1 = 5, lambda1_max = 0.5, lambda1_min = 0.1,
  nlambda2 = 15, lambda2_max = 1.5, lambda2_min = 0.1,
  nlambda3 = 10, lambda3_max = 3.5, lambda3_min = 0.5
)
set.seed(0)
timing <- system.time(fit <- GGMPF(grid, x, 6))
write(fit$member.list[[fit$Opt_num]], "labels.txt", ncolumns = 1)
write(fit$Theta_hat.list[[fit$Opt_num]], "precisions.txt", ncolumns = 1)
write(c(timing[["elapsed"]], timing[["user.self"]] + timing[["sys.self"]]), "seconds.txt")
"""


def heteroggm(x: np.ndarray, folder: Path) -> tuple[Answer, Seconds]:
    """The published grid with K = 6, timed inside R. A finished run in `folder` is read, not repeated."""
    if not (folder / "seconds.txt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / "x.csv", x, delimiter=",")
        subprocess.run(
            ["Rscript", "-"], input=_HETEROGGM, text=True, cwd=folder, capture_output=True, check=True
        )
    labels, precisions, seconds = (
        np.loadtxt(folder / f"{name}.txt") for name in ("labels", "precisions", "seconds")
    )
    p = x.shape[1]
    return Answer(labels.astype(int) - 1, precisions.reshape(-1, p, p)), Seconds(*seconds)


def gglasso(covariances: np.ndarray, sparsity: float, sharing: float, tolerance: float) -> np.ndarray:
    """The group graphical lasso's precision matrices."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        from gglasso.solver.admm_solver import ADMM_MGL

        start = np.broadcast_to(np.eye(covariances.shape[1]), covariances.shape).copy()
        return ADMM_MGL(covariances, sparsity, sharing, "GGL", start, tol=tolerance / 100, rtol=tolerance)[0][
            "Theta"
        ]


def mixture_by_bic(x: np.ndarray, most: int):
    """scikit-learn's best mixture of one to `most` Gaussians."""
    from sklearn.mixture import GaussianMixture

    fits = [GaussianMixture(k, random_state=0).fit(x) for k in range(1, most + 1)]
    return min(fits, key=lambda fit: fit.bic(x))


def scikit_learn(problem: MixtureProblem) -> Answer:
    """A mixture of one to six Gaussians by BIC, then a cross-validated network for each true subgroup.

    The networks are given the true labels, so the answer carries those; the mixture only adds its time.
    """
    from sklearn.covariance import GraphicalLassoCV

    with warnings.catch_warnings(action="ignore"):
        mixture_by_bic(problem.x, 6)
        groups = (problem.x[problem.labels == group] for group in range(len(problem.means)))
        return Answer(problem.labels, np.array([GraphicalLassoCV().fit(rows).precision_ for rows in groups]))
