"""Factors one can name: rotation, spike and slab, feature sets, enrichment, association and effects."""

import contextlib
import io
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measures import installed, parser, show, timed
from scipy.optimize import linear_sum_assignment
from scores import ari, covered

import probgm as pg
from probgm.gfa.posterior.alignment import varimax
from probgm.inference.discoveries import with_discoveries

# Samples, the views' widths, factors, the share of loadings that are not zero, their sd, and missing cells.
SPARSE = {
    "300 x 400": (300, (200, 200), 5, 0.1, 1.0, 0.0),
    "weak": (300, (200, 200), 5, 0.3, 0.4, 0.0),
    "wide": (100, (2000, 500), 6, 0.05, 1.0, 0.0),
    "very sparse": (100, (1000,), 6, 0.012, 1.0, 0.0),
    "tall": (3000, (100, 50), 6, 0.2, 0.5, 0.0),
    "20% missing": (200, (300, 100), 6, 0.1, 1.0, 0.2),
}
MAX_FACTORS = 15


def sparse(n, widths, k, share, sd, missing, seed):
    """Views, and their true loadings and factors."""
    rng = np.random.default_rng(seed)
    factors, active = rng.standard_normal((n, k)), rng.random((len(widths), k)) < 0.6
    active[rng.integers(len(widths), size=k), np.arange(k)] = True
    views, loadings = {}, []
    for m, width in enumerate(widths):
        loadings.append(rng.normal(0, sd, (width, k)) * (rng.random((width, k)) < share) * active[m])
        values = factors @ loadings[-1].T + rng.standard_normal((n, width))
        views[f"view{m + 1}"] = np.where(rng.random(values.shape) < missing, np.nan, values)
    return views, np.vstack(loadings), factors


def matched(truth, found):
    """The true factors that have a partner, their partners, and their cosines."""
    cosines = truth.T @ found / np.outer(*(np.linalg.norm(x, axis=0).clip(1e-12) for x in (truth, found)))
    rows, columns = linear_sum_assignment(np.abs(cosines), maximize=True)
    return rows, columns, cosines[rows, columns]


def recovery(truth, loadings, inclusion):
    """A true factor without a partner counts as missed. Spare factors cost nothing."""
    rows, columns, cosines = matched(truth, loadings)
    chosen = inclusion[:, columns] > 0.5
    right = (chosen & (truth[:, rows] != 0)).sum()
    return {
        "cosine": np.abs(cosines).sum() / truth.shape[1],
        "F1": 2 * right / (chosen.sum() + (truth != 0).sum()),
    }


def ours(views, k):
    fit = pg.GFA(k, prior=pg.SpikeAndSlab()).fit(views, progress=False)
    return pd.concat(fit.loadings).to_numpy(), pd.concat(fit.inclusion).to_numpy()


def mofa(views, k):
    """mofapy2's spike and slab in float32, with its "fast" stopping rule."""
    from mofapy2.run.entry_point import entry_point

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        model = entry_point()
        model.set_data_options(use_float32=True)
        model.set_data_matrix([[np.array(view)] for view in views.values()], ["gaussian"] * len(views))
        model.set_model_options(factors=k, spikeslab_weights=True, ard_weights=True)
        model.set_train_options(convergence_mode="fast", seed=1, quiet=True)
        model.build()
        model.run()
    return tuple(np.vstack([w[part] for w in model.model.getExpectations()["W"]]) for part in ("E", "EB"))


def slab(seeds, data):
    methods, rows = {"probgm": ours, **({"mofapy2": mofa} if installed("mofapy2") else {})}, []
    for method in methods.values():  # imports are not timed
        method(sparse(*SPARSE["300 x 400"], 0)[0], 5)
    for name, design in SPARSE.items():
        for seed in seeds:
            views, truth, _ = sparse(*design, seed)
            for label, method in methods.items():
                found, seconds = timed(partial(method, views, MAX_FACTORS))
                rows.append(
                    {"problem": name, "method": label, "seconds": seconds.cpu, **recovery(truth, *found)}
                )
    studies = {
        "breast_tcga": ("mrna.csv", "mirna.csv", "protein.csv"),
        "leukemia_genesets": ("expression.csv.gz",),
        "nutrimouse": ("gene.csv", "lipid.csv"),
    }
    for name, files in studies.items() if data else ():
        views = {file: pg.read_table(data / name / file) for file in files}
        views = {file: (view - view.mean()) / view.std() for file, view in views.items()}
        for label, method in methods.items():
            seconds = timed(partial(method, views, MAX_FACTORS))[1]
            rows.append({"problem": name, "method": label, "seconds": seconds.cpu})
    show(pd.DataFrame(rows).groupby(["problem", "method"], sort=False).mean().reset_index())


def rotation(seeds, data):
    rows = []
    for seed in range(seeds[0], seeds[0] + 10 * len(seeds)):
        views, truth, factors = sparse(300, (60,), 4, 0.25, 1.0, 0.0, seed)
        fits = {
            "rotated": pg.GFA().fit(views).rotate(),
            "spike and slab": pg.GFA(prior=pg.SpikeAndSlab()).fit(views),
        }
        turn = varimax(truth / np.sqrt(1 + (truth**2).sum(axis=1, keepdims=True)), [np.arange(4)], 1000)
        # A rotated fit estimates the truth's own varimax solution.
        targets = {"rotated": (truth @ turn, factors @ turn), "spike and slab": (truth, factors)}
        for name, fit in fits.items():
            truth, factors = targets[name]
            if fit.n_factors == truth.shape[1]:
                own, columns, cosines = matched(truth, fit.loadings["view1"].to_numpy())
                turn = np.zeros((4, 4))
                turn[own, columns] = np.sign(cosines)
                held, large = (
                    covered(fit.intervals("loadings"), truth @ turn),
                    np.ravel(abs(truth @ turn) > 0.3),
                )
                rows.append({"fit": name, "loadings": held.mean(), "those above 0.3": held[large].mean()})
                rows[-1]["factors"] = covered(fit.intervals("factors"), factors @ turn).mean()
    show(pd.DataFrame(rows).groupby("fit").mean().reset_index())
    if data:
        items, traits = pg.read_table(data / "bfi/items.csv"), pd.read_csv(data / "bfi/features.csv")["Big6"]
        fit, rows = pg.GFA().fit(items), []
        fits = {"default": fit, "rotated": fit.rotate(), "five, rotated": pg.GFA(5).fit(items).rotate()}
        for name, each in (fits | {"spike and slab": pg.GFA(prior=pg.SpikeAndSlab()).fit(items)}).items():
            homes = each.loadings["view1"].abs().idxmax(axis=1)
            rows.append(
                {"bfi": name, "factors": each.n_factors, "ARI": ari(traits.to_numpy(), homes.to_numpy())}
            )
        show(rows)


def pathways(seed, n=100, width=1500, count=25, size=40, used=5):
    """Two dense factors, and `used` sets with a factor: on 80% of the members, and 4 genes outside."""
    rng = np.random.default_rng(seed)
    members = [rng.choice(width, size, replace=False) for _ in range(count)]
    loadings = np.hstack([np.zeros((width, used)), rng.normal(0, 0.4, (width, 2))])
    for k in range(used):
        genes = np.append(members[k][: size * 4 // 5], rng.choice(width, 4))
        loadings[genes, k] = rng.normal(0, 0.8, len(genes))
    factors = rng.standard_normal((n, used + 2))
    genes = pd.DataFrame(factors @ loadings.T + rng.standard_normal((n, width))).add_prefix("g")
    return genes, {f"set{k}": genes.columns[each] for k, each in enumerate(members)}, factors[:, :used]


def sets(seeds, data):
    rows = []
    for seed in range(seeds[0], seeds[0] + 2 * len(seeds)):
        genes, given, factors = pathways(seed)
        fit, seconds = timed(partial(pg.GFA(prior=pg.FeatureSets(given)).fit, genes, progress=False))
        active, tests = fit.active.iloc[0], pg.GFA().fit(genes).rotate().enrichment(given)
        enriched = pd.Index(given).isin(tests.loc[tests["significant"], "set"])
        each = [abs(np.corrcoef(fit.factors.iloc[:, k], factors[:, k])[0, 1]) for k in range(5)]
        rows.append(
            {"seconds": seconds.cpu, "used, active": active[:5].mean(), "others active": active[5:25].mean()}
        )
        rows[-1] |= {"correlation": np.mean(each), "free factors": fit.n_factors - 25}
        rows[-1] |= {"used, enriched": enriched[:5].mean(), "others enriched": enriched[5:].mean()}
    show([pd.DataFrame(rows).mean().to_dict()])
    if data:
        genes, given = leukemia(data)
        shuffled = genes.set_axis(np.random.default_rng(seeds[0]).permutation(genes.columns), axis=1)
        for name, table in {"as given": genes, "permuted": shuffled}.items():
            fit, seconds = timed(partial(pg.GFA(prior=pg.FeatureSets(given)).fit, table, progress=False))
            active = fit.active.iloc[0, : len(given)].sum()
            print(f"leukemia, {name}: {active} sets active in {seconds.cpu:.1f} s")


def leukemia(data: Path):
    folder = data / "leukemia_genesets"
    return pg.read_table(folder / "expression.csv.gz"), pg.read_gene_sets(folder / "hallmark.gmt")


def error_rates(tables):
    p_values = pd.concat(tables)["p_value"]
    rates = {f"p < {level}": (p_values < level).mean() for level in (0.05, 0.01, 0.001)}
    return rates | {"tables with a discovery": np.mean([table["significant"].any() for table in tables])}


def enrichment(seeds, data):
    nulls = {}
    for seed in range(seeds[0], seeds[0] + 4 * len(seeds)):
        rng = np.random.default_rng(seed)
        blocks = np.repeat(rng.standard_normal((60, 40)), 50, axis=1) * 0.5  # they correlate at 0.2
        signal = rng.standard_normal((60, 3)) @ rng.normal(0, 0.5, (3, 2000))
        genes = pd.DataFrame(signal + blocks + rng.standard_normal((60, 2000))).add_prefix("g")
        given = dict(enumerate(np.reshape(genes.columns, (40, 50))))
        nulls.setdefault("blocks of correlated noise", []).append(pg.GFA(3).fit(genes).enrichment(given))
    if data:
        genes, given = leukemia(data)
        fit, standard = pg.GFA().fit(genes, progress=False), ((genes - genes.mean()) / genes.std()).to_numpy()
        for label, each in {"": fit, ", rotated": fit.rotate()}.items():
            print(f"leukemia{label}: {each.enrichment(given)['significant'].sum()} discoveries")
            for seed in range(seeds[0], seeds[0] + 4 * len(seeds)):
                rng = np.random.default_rng(seed)
                other = dict(zip(genes.columns, rng.permutation(genes.columns), strict=True))
                permuted = {
                    name: [other[g] for g in members if g in other] for name, members in given.items()
                }
                nulls.setdefault(f"leukemia{label}: permuted labels", []).append(each.enrichment(permuted))
                # A gene's nearest neighbours once a factor is taken out. Some such sets do load on it.
                factor = each.factor_names[seed % each.n_factors]
                along = each.factors[factor].to_numpy() / np.linalg.norm(each.factors[factor])
                rest = standard - np.outer(along, along @ standard)
                rest /= np.linalg.norm(rest, axis=0)
                nearest = np.argsort(rest[:, rng.choice(rest.shape[1], 50)].T @ rest)[:, -100:]
                table = each.enrichment(dict(enumerate(genes.columns.to_numpy()[nearest])))
                table = with_discoveries(table[table["factor"] == factor], 0.05)
                nulls.setdefault(f"leukemia{label}: a gene's neighbours", []).append(table)
        for seed in range(seeds[0], seeds[0] + 2 * len(seeds)):
            # A planted factor has nothing to do with any set, whatever the real genes' correlations.
            rng = np.random.default_rng(seed)
            planted = rng.standard_normal(len(genes))
            table = pd.DataFrame(
                standard + np.outer(planted, rng.normal(0, 0.25, genes.shape[1])), columns=genes.columns
            )
            fit = pg.GFA().fit(table, progress=False).rotate()
            factor = fit.factors.corrwith(pd.Series(planted, fit.factors.index)).abs().idxmax()
            nearest = np.argsort(standard[:, rng.choice(genes.shape[1], 200)].T @ standard)[:, -100:]
            table = fit.enrichment(dict(enumerate(genes.columns.to_numpy()[nearest])))
            table = with_discoveries(table[table["factor"] == factor], 0.05)
            nulls.setdefault("leukemia, a planted factor: correlated sets", []).append(table)
    show([{"null": name, **error_rates(tables)} for name, tables in nulls.items()])


def known(seeds, data):
    rows, tables = [], []
    for seed in range(seeds[0], seeds[0] + 20 * len(seeds)):
        rng = np.random.default_rng([seed, 1])
        views, _, _ = sparse(150, (30, 20), 3, 1.0, 0.7, 0.1, seed)
        groups, age, truth = rng.integers(3, size=150), rng.normal(50, 10, 150), rng.normal(size=(4, 50))
        shift = np.column_stack([np.ones(150), groups == 1, groups == 2, age]) @ truth
        views = {"view1": views["view1"] + shift[:, :30], "view2": views["view2"] + shift[:, 30:]}
        fit = pg.GFA().fit(views, groups=groups, covariates=pd.DataFrame({"age": age}))
        held = covered(fit.intervals("effects"), truth.T).reshape(50, 4).mean(axis=0)
        rows.append(dict(zip(fit.effects["view1"].columns, held, strict=True)))
        columns = {"number": rng.lognormal(size=150), "category": rng.choice(list("abcd"), 150)}
        columns |= {"time": rng.exponential(size=150), "event": rng.random(150) < 0.4}
        tables.append(fit.associate(pd.DataFrame(columns)))
    show([pd.DataFrame(rows).mean().to_dict()])
    show([{"null": "unrelated metadata", **error_rates(tables)}])


PARTS = {part.__name__: part for part in (rotation, slab, sets, enrichment, known)}

if __name__ == "__main__":
    arguments = parser(__doc__, real_data=True)
    arguments.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--first-seed", type=int, default=1000)
    given = arguments.parse_args()
    for part in given.parts:
        print(f"\n{part}", flush=True)
        PARTS[part](range(given.first_seed, given.first_seed + given.seeds), given.data)
