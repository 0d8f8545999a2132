"""The whole default search against HeteroGGM and scikit-learn, and known labels against gglasso."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measures import Seconds, installed, median_run, parser, show, timed
from memory import allocated
from mixture_peers import gglasso, heteroggm, scikit_learn
from problems import REAL_MIXTURE, MixtureProblem, available, mixture_problem
from scores import Answer, fit_mixture, mixture_scores

import probgm as pg

PEERS = ("heteroggm", "scikit-learn", "gglasso", "memory")
_GAP = 1e-6  # of the joint objective, per subgroup and variable


def ours(problem: MixtureProblem, repeats: int, model: pg.MixtureGGM | None = None) -> tuple[Answer, Seconds]:
    return median_run(partial(fit_mixture, model or pg.MixtureGGM(), problem.x), repeats)


def times(peer: Seconds, own: Seconds) -> dict[str, float]:
    both = {"peer wall": peer.wall, "peer CPU": peer.cpu, "wall": own.wall, "CPU": own.cpu}
    return both | {"CPU ratio": peer.cpu / own.cpu}


def compare(
    name: str, problem: MixtureProblem, peer: tuple[Answer, Seconds], own: tuple[Answer, Seconds]
) -> dict[str, Any]:
    theirs = {f"peer {score}": value for score, value in mixture_scores(problem, peer[0]).items()}
    return {"problem": name, **times(peer[1], own[1]), **theirs, **mixture_scores(problem, own[0])}


def against_heteroggm(data: Path | None, folder: Path) -> list[dict[str, Any]]:
    rows = []
    for name in available((*REAL_MIXTURE, "one", "weak", "networks_only", "unequal"), REAL_MIXTURE, data):
        problem = mixture_problem(name, 0, data)
        peer = heteroggm(problem.x, folder / name)
        rows.append(compare(name, problem, peer, ours(problem, 5)))
        if name == "heteroggm_example":
            rows.append(
                compare("the same, published", problem, peer, ours(problem, 5, pg.MixtureGGM.published()))
            )
    return rows


def against_scikit_learn() -> list[dict[str, Any]]:
    problems = {name: mixture_problem(name, 0) for name in ("tall", "p500")}
    return [
        compare(name, each, timed(partial(scikit_learn, each)), ours(each, 1))
        for name, each in problems.items()
    ]


def against_gglasso(name: str) -> dict[str, Any]:
    """The group graphical lasso. Each solver runs at its loosest tolerance that comes within `_GAP`."""
    problem = mixture_problem(name, 0)
    (k, p), x = problem.means.shape, problem.x / problem.x.std(axis=0)
    sparsity = sharing = np.sqrt(k * np.log(p) / len(x))  # the usual rate, which leaves about the true edges

    def within_subgroups() -> np.ndarray:
        return np.array([np.cov(x[problem.labels == group].T, bias=True) for group in range(k)])

    covariances = within_subgroups()

    def loss(precisions: np.ndarray) -> float:
        edges = precisions * (1 - np.eye(p))
        penalty = sparsity * np.abs(edges).sum() + sharing * np.linalg.norm(edges, axis=0).sum()
        return (np.vdot(covariances, precisions) - np.linalg.slogdet(precisions)[1].sum() + penalty) / (k * p)

    def own(tolerance: float) -> np.ndarray:
        # With subgroups of one size, gglasso's objective is -2 K times ours.
        lambdas = (0, sparsity / (2 * k), 0, sharing / (2 * k))
        model = pg.MixtureGGM(k, pg.Lasso(), lambdas, scale=False, base_priors=False, tolerance=tolerance)
        return fit_mixture(model, x, labels=problem.labels).precisions

    def peer(tolerance: float) -> np.ndarray:
        return gglasso(within_subgroups(), sparsity, sharing, tolerance)

    least = min(loss(own(1e-12)), loss(peer(1e-6)))
    seconds, gaps = [], {}
    for who, solver in (("peer gap", peer), ("gap", own)):
        tolerance = next(t for t in 10 ** -np.arange(3, 10, 0.5) if loss(solver(t)) < least + _GAP)
        precisions, taken = median_run(partial(solver, tolerance), 3)
        seconds.append(taken)
        gaps[who] = f"{loss(precisions) - least:.0e}"
    return {"problem": name, **times(*seconds), **gaps}


def memory() -> list[dict[str, Any]]:
    x, rows = mixture_problem("tall", 0).x, []
    for n in (25_000, 50_000, 100_000):
        peak = allocated(partial(fit_mixture, pg.MixtureGGM(), x[:n]))
        rows.append({"samples": n, "data MB": x[:n].nbytes / 1e6, "peak MB": peak / 1e6})
    return rows


def main() -> None:
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--only", nargs="+", choices=PEERS, default=PEERS)
    arguments.add_argument("--keep", type=Path, help="a folder in which HeteroGGM's runs are kept and reused")
    given = arguments.parse_args()
    if "heteroggm" in given.only and installed("HeteroGGM", in_r=True):
        with tempfile.TemporaryDirectory() as scratch:
            show(against_heteroggm(given.data, given.keep or Path(scratch)))
    if "scikit-learn" in given.only and installed("sklearn"):
        show(against_scikit_learn())
    if "gglasso" in given.only and installed("gglasso"):
        show([against_gglasso(name) for name in ("weak", "p100", "p500")])
    if "memory" in given.only:
        show(memory())


if __name__ == "__main__":
    main()
