"""Group factor analysis beside CCAGFA and mofapy2, each tool at its better thread count."""

from functools import partial
from pathlib import Path

import numpy as np
from factor_peers import ccagfa, mofa
from factor_problems import REAL, SIMULATED, fit_whole, hidden_error, hide, load, parser, show, timed

import probgm as pg


def against_ccagfa(shared: Path, names: list[str], seed: int) -> None:
    rows = []
    for name in names:
        views, bound, truth = load(shared, name, seed)
        published, seconds = timed(partial(fit_whole, pg.GFA.published(bound), views))
        default, default_seconds = timed(partial(fit_whole, pg.GFA(bound), views))
        row = {"problem": name, "published_s": seconds, "default_s": default_seconds, "true_k": truth}
        row |= {"published_k": published.n_factors, "default_k": default.n_factors}
        if peer := ccagfa(views, bound, seed):
            row |= {"ccagfa_k": peer.n_factors, "ccagfa_s": peer.seconds}
            row |= {"published_x": peer.seconds / seconds, "default_x": peer.seconds / default_seconds}
            row |= {"elbo_gain": published.elbo - peer.elbo, "allowed": -1e-5 * abs(peer.elbo)}
        rows.append(row)
    ratios = show(rows).filter(like="_x")
    print("Geometric mean:", np.exp(np.log(ratios).mean()).round(1).to_dict() or "CCAGFA is not installed")


def against_mofa(
    shared: Path, names: list[str], seed: int, kinds: list[str], bits: list[int], cpu: bool
) -> None:
    """A tenth of the cells are hidden; "binary" also turns the last view into its signs."""
    for name in names:
        rows = []
        for kind in kinds:
            whole, bound, _ = load(shared, name, seed)
            binary = list(whole)[-1] if kind == "binary" else None
            if binary:
                whole[binary] = 1.0 * (whole[binary] > 0)
            views = whole if kind == "complete" else hide(whole, 0.1, seed)
            model = pg.GFA(bound, likelihoods={binary: "bernoulli"} if binary else {})
            fit, seconds = timed(partial(fit_whole, model, views), cpu=cpu)
            row = {"problem": name, "data": kind, "ours_s": seconds}
            if kind != "complete":
                row["ours_error"] = hidden_error(whole, views, fit.impute().mean)
            runs = [timed(partial(mofa, views, bound, seed, binary, size == 32), 0, cpu) for size in bits]
            if runs[0][0] is not None:
                row["mofa_s"] = min(seconds for _, seconds in runs)
                row["x"] = row["mofa_s"] / seconds
                if kind != "complete":
                    row["mofa_error"] = min(hidden_error(whole, views, filled) for filled, _ in runs)
            rows.append(row)
        show(rows)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--peer", choices=["ccagfa", "mofa"], default="ccagfa")
    arguments.add_argument("--problems", nargs="+", default=[*SIMULATED, *REAL])
    arguments.add_argument("--data", nargs="+", default=["complete", "missing", "binary"])
    arguments.add_argument("--bits", nargs="+", type=int, default=[32, 64], help="mofapy2's precisions")
    arguments.add_argument("--cpu", action="store_true", help="time mofapy2 and us on one thread's CPU clock")
    given = arguments.parse_args()
    if given.peer == "ccagfa":
        against_ccagfa(given.shared, given.problems, given.seed)
    else:
        against_mofa(given.shared, given.problems, given.seed, given.data, given.bits, given.cpu)
