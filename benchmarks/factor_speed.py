"""Group factor analysis beside CCAGFA and mofapy2, each tool at its better thread count."""

from functools import partial
from pathlib import Path

import numpy as np
from factor_peers import ccagfa, mofa
from factor_sets import PROBLEMS, REAL, factor_problem
from measures import fastest, parser, show
from problems import available, hide
from scores import fit_factors, hidden_error

import probgm as pg

KINDS = ("complete", "missing", "binary")


def against_ccagfa(data: Path | None, names: list[str], seed: int, cpu: bool) -> None:
    rows = []
    for name in names:
        views, bound, truth = factor_problem(name, seed, data)
        published, seconds = fastest(partial(fit_factors, pg.GFA.published(bound), views), cpu=cpu)
        default, default_seconds = fastest(partial(fit_factors, pg.GFA(bound), views), cpu=cpu)
        row = {"problem": name, "published_s": seconds, "default_s": default_seconds, "true_k": truth}
        row |= {"published_k": published.n_factors, "default_k": default.n_factors}
        if peer := ccagfa(views, bound, seed, cpu):
            row |= {"ccagfa_k": peer.n_factors, "ccagfa_s": peer.seconds}
            row |= {"published_x": peer.seconds / seconds, "default_x": peer.seconds / default_seconds}
            row |= {"elbo_gain": published.elbo - peer.elbo, "allowed": -1e-5 * abs(peer.elbo)}
        rows.append(row)
    ratios = show(rows).filter(like="_x")
    if ratios.size:
        print("Geometric mean:", np.exp(np.log(ratios).mean()).round(1).to_dict())


def against_mofa(
    data: Path | None, names: list[str], seed: int, kinds: list[str], bits: list[int], cpu: bool
) -> None:
    """A tenth of the cells are hidden; "binary" also turns the last view into its signs."""
    for name in names:
        rows = []
        for kind in kinds:
            whole, bound, _ = factor_problem(name, seed, data)
            binary = list(whole)[-1] if kind == "binary" else None
            if binary:
                whole[binary] = 1.0 * (whole[binary] > 0)
            views = whole if kind == "complete" else hide(whole, 0.1, seed)
            model = pg.GFA(bound, likelihoods={binary: "bernoulli"} if binary else {})
            fit, seconds = fastest(partial(fit_factors, model, views), cpu=cpu)
            row = {"problem": name, "data": kind, "ours_s": seconds}
            if kind != "complete":
                row["ours_error"] = hidden_error(whole, views, fit.impute().mean)
            runs = [fastest(partial(mofa, views, bound, seed, binary, size == 32), 0, cpu) for size in bits]
            if runs[0][0] is not None:
                row["mofa_s"] = min(seconds for _, seconds in runs)
                row["x"] = row["mofa_s"] / seconds
                if kind != "complete":
                    row["mofa_error"] = min(hidden_error(whole, views, filled) for filled, _ in runs)
            rows.append(row)
        show(rows)


if __name__ == "__main__":
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--seed", type=int, default=100)
    arguments.add_argument("--peer", choices=["ccagfa", "mofa"], default="ccagfa")
    arguments.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    arguments.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="of data, for mofapy2")
    arguments.add_argument("--bits", nargs="+", type=int, default=[32, 64], help="mofapy2's precisions")
    arguments.add_argument("--cpu", action="store_true", help="time each tool on one thread's CPU clock")
    given = arguments.parse_args()
    names = available(given.problems, REAL, given.data)
    if given.peer == "ccagfa":
        against_ccagfa(given.data, names, given.seed, given.cpu)
    else:
        against_mofa(given.data, names, given.seed, given.kinds, given.bits, given.cpu)
