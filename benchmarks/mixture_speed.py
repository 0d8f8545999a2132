"""The whole default search against HeteroGGM and scikit-learn, and known labels against gglasso."""

import importlib.util
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mixture_peers import gglasso, has_heteroggm, heteroggm, scikit_learn
from mixture_problems import Answer, Problem, Seconds, fit_quietly, load, parser, scores, show, timed

import probgm as pg

PEERS = ("heteroggm", "scikit-learn", "gglasso", "memory")
_GAP = 1e-6  # of the joint objective, per subgroup and variable


def ours(problem: Problem, repeats: int, model: pg.MixtureGGM | None = None) -> tuple[Answer, Seconds]:
    """The run with the median CPU time."""
    runs = [timed(partial(fit_quietly, model or pg.MixtureGGM(), problem.x)) for _ in range(repeats)]
    return sorted(runs, key=lambda run: run[1].cpu)[repeats // 2]


def times(peer: Seconds, own: Seconds) -> dict[str, float]:
    both = {"peer wall": peer.wall, "peer CPU": peer.cpu, "wall": own.wall, "CPU": own.cpu}
    return both | {"CPU ratio": peer.cpu / own.cpu}


def compare(
    name: str, problem: Problem, peer: tuple[Answer, Seconds], own: tuple[Answer, Seconds]
) -> dict[str, Any]:
    theirs = {f"peer {score}": value for score, value in scores(problem, peer[0]).items()}
    return {"problem": name, **times(peer[1], own[1]), **theirs, **scores(problem, own[0])}


def against_heteroggm(shared: Path, folder: Path) -> list[dict[str, Any]]:
    rows = []
    for name in ("heteroggm_example", "one", "weak", "networks_only", "unequal"):
        problem = load(shared, name, 0)
        peer = heteroggm(problem.x, folder / name)
        rows.append(compare(name, problem, peer, ours(problem, 5)))
        if name == "heteroggm_example":
            rows.append(
                compare("the same, published", problem, peer, ours(problem, 5, pg.MixtureGGM.published()))
            )
    return rows


def against_scikit_learn(shared: Path) -> list[dict[str, Any]]:
    problems = {name: load(shared, name, 0) for name in ("tall", "p500")}
    return [
        compare(name, each, timed(partial(scikit_learn, each)), ours(each, 1))
        for name, each in problems.items()
    ]


def against_gglasso(shared: Path, name: str) -> dict[str, Any]:
    """The group graphical lasso. Each solver runs at its loosest tolerance that comes within `_GAP`."""
    problem = load(shared, name, 0)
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
        return fit_quietly(model, x, labels=problem.labels).precisions

    def peer(tolerance: float) -> np.ndarray:
        return gglasso(within_subgroups(), sparsity, sharing, tolerance)

    least = min(loss(own(1e-12)), loss(peer(1e-6)))
    seconds, gaps = [], {}
    for who, solver in (("peer gap", peer), ("gap", own)):
        tolerance = next(t for t in 10 ** -np.arange(3, 10, 0.5) if loss(solver(t)) < least + _GAP)
        runs = sorted((timed(partial(solver, tolerance)) for _ in range(3)), key=lambda run: run[1].cpu)
        seconds.append(runs[1][1])
        gaps[who] = f"{loss(runs[1][0]) - least:.0e}"
    return {"problem": name, **times(*seconds), **gaps}


def memory(shared: Path) -> list[dict[str, Any]]:
    x, rows = load(shared, "tall", 0).x, []
    for n in (25_000, 50_000, 100_000):
        tracemalloc.start()
        fit_quietly(pg.MixtureGGM(), x[:n])
        rows.append(
            {"samples": n, "data MB": x[:n].nbytes / 1e6, "peak MB": tracemalloc.get_traced_memory()[1] / 1e6}
        )
        tracemalloc.stop()
    return rows


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=PEERS, default=PEERS)
    arguments.add_argument("--keep", type=Path, help="a folder in which HeteroGGM's runs are kept and reused")
    given = arguments.parse_args()
    missing = {"heteroggm": not has_heteroggm(), "gglasso": importlib.util.find_spec("gglasso") is None}
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks = {
            "heteroggm": lambda: against_heteroggm(given.shared, given.keep or Path(scratch)),
            "scikit-learn": lambda: against_scikit_learn(given.shared),
            "gglasso": lambda: [against_gglasso(given.shared, name) for name in ("weak", "p100", "p500")],
            "memory": lambda: memory(given.shared),
        }
        for name in given.only:
            print(f"\n{name}" + ": not installed, skipped" * missing.get(name, False))
            if not missing.get(name):
                show(benchmarks[name]())


if __name__ == "__main__":
    main()
