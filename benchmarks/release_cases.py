"""The fits whose results `against_release.py` compares, written in the public API of probgm 0.2.0.

A case is built only in the process that runs it, with that process's copy of probgm.
"""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from problems import FACTOR, MIXTURE, REAL_FACTOR, hide, many_views, read, subgroups

import probgm as pg


@dataclass(frozen=True)
class Case:
    model: Any
    data: Any  # a dict of views, or a mixture's table
    side: dict[str, Any] = field(default_factory=dict)  # a value for each sample, which new samples need too
    options: dict[str, Any] = field(default_factory=dict)  # the other arguments of `fit`
    sampled: bool = False  # whether the fit has Monte Carlo error


Cases = dict[str, Callable[[], Case]]

METHODS = {
    "gibbs": lambda: pg.Gibbs(draws=100, warmup=30, chains=2),
    "svi": lambda: pg.SVI(steps=500),
    "map": lambda: pg.MAP(steps=500),
    "nuts": lambda: pg.NUTS(draws=75, warmup=75, chains=2, max_tree_depth=6),
    "svi_summed_out": lambda: pg.SVI(steps=500, summed_out=True),
    "svi_batches": lambda: pg.SVI(steps=500, batch_size=50),
    "svi_autonormal": lambda: pg.SVI(autonormal(), steps=500),
}
# The methods that a problem gets beside the closed form.
FURTHER = {
    "gfa/thesis": "gibbs svi map nuts",
    "gfa/omics": "map",
    "gfa/nutrimouse": "gibbs svi map nuts",
    "gfa/small": "svi_summed_out svi_autonormal",
    "gfa/missing": "gibbs svi nuts",
    "gfa/groups_covariates": "gibbs map",
    "gfa/binary_counts": "map nuts",
    "gfa/published": "gibbs",
    "gfa/horseshoe": "nuts",
    "gfa/spike_and_slab": "svi map",
    "gfa/heavy_tails": "svi map",
    "ggm/weak": "svi map",
    "ggm/one": "map nuts",
    "ggm/networks_only": "svi",
    "ggm/heteroggm_example": "svi map nuts",
    "ggm/small": "svi_batches svi_autonormal",
    "ggm/missing": "svi nuts",
    "ggm/some_labels": "nuts",
    "ggm/scad": "map",
}
NO_CLOSED_FORM = ("gfa/spike_and_slab", "gfa/heavy_tails")


def autonormal() -> type:
    from numpyro.infer.autoguide import AutoNormal

    return AutoNormal


def student_noise() -> Any:
    from numpyro.distributions import StudentT

    @dataclass(frozen=True)
    class StudentNoise(pg.GammaNoise):
        def distribution(self, mean, sd):
            return StudentT(4.0, mean, sd)

    return StudentNoise()


def plain(make: Callable[..., Any]) -> Case:
    """The default fit of a generator's views, table or counts."""
    problem = make(seed=0)
    if hasattr(problem, "views"):
        return Case(pg.GFA(), problem.views)
    if hasattr(problem, "counts"):
        return count_case({"counts": problem.counts}, problem.depths)
    return Case(pg.MixtureGGM(), problem.x)


def count_case(views: dict[str, Any], depths: Any = None) -> Case:
    """Few factors, few sweeps and evenly spaced rows with at most a million values, as counts fit slowly."""
    model = pg.GFA(6, likelihoods=dict.fromkeys(views, "poisson"), max_sweeps=30)
    step = sum(view.size for view in views.values()) // 1_000_000 + 1
    side = {} if depths is None else {"offsets": depths[::step]}
    return Case(model, {name: view[::step] for name, view in views.items()}, side)


def factor_variants() -> Cases:
    rng = np.random.default_rng(0)
    views = many_views(120, [12, 10, 8], 3, 10, seed=1, noise=0.5).views
    first, second, third = views.values()
    side = {"groups": rng.choice(["a", "b", "c"], 120), "covariates": rng.standard_normal((120, 2))}
    shifted = views | {"view00": first + (side["groups"] == "a")[:, None] + side["covariates"][:, :1]}
    depths = rng.lognormal(0, 0.5, 120)
    kinds = {"binary": "bernoulli", "counts": "poisson"}
    counts = rng.poisson(5 * depths[:, None] * np.exp(third))
    discrete = {"real": first, "binary": 1.0 * (second > 0), "counts": 1.0 * counts}
    untidy = np.column_stack([first, np.ones(120), 2 * first[:, 0], np.full(120, np.nan)])
    overlapping = {name: pd.DataFrame(y).rename(index="s{}".format) for name, y in views.items()}
    overlapping["view02"] = overlapping["view02"].iloc[:20:-1]
    larger = many_views(600, [80, 40], 5, 10, seed=2).views
    wide = many_views(60, [200, 100], 4, 10, seed=3).views
    data = {
        "small": lambda: Case(pg.GFA(), views),
        "missing": lambda: Case(pg.GFA(), hide(views, 0.1, 0)),
        "missing_larger": lambda: Case(pg.GFA(), hide(larger, 0.1, 0)),
        "wide": lambda: Case(pg.GFA(), wide),
        "groups_covariates": lambda: Case(pg.GFA(), shifted, side),
        "binary_counts": lambda: Case(
            pg.GFA(likelihoods=kinds), hide(discrete, 0.05, 0), {"offsets": depths}
        ),
        "published": lambda: Case(pg.GFA.published(10), views),
        "untidy_columns": lambda: Case(pg.GFA(), views | {"view00": untidy}),
    }
    return with_routes(data) | {
        "overlapping_samples": lambda: Case(pg.GFA(), overlapping),
        "one_view": lambda: Case(pg.GFA(), {"only": first}),
        "published_wide": lambda: Case(pg.GFA.published(10), wide),
        "no_intercept": lambda: Case(pg.GFA(intercept=False, scale=False), shifted, side),
        "horseshoe": lambda: Case(pg.GFA(prior=pg.Horseshoe()), views, sampled=True),
        "low_rank": lambda: Case(pg.GFA(prior=pg.LowRankARD(2)), views, sampled=True),
        "spike_and_slab": lambda: Case(pg.GFA(prior=pg.SpikeAndSlab()), views),
        "heavy_tails": lambda: Case(pg.GFA(noise=student_noise()), views),
    }


def mixture_variants() -> Cases:
    x, labels, *_ = subgroups([120, 90], 10, seed=1)
    some = np.where(np.arange(len(x)) % 4 == 0, np.array(["a", "b"], object)[labels], None)
    untidy = np.column_stack([x, np.ones(len(x)), x[:, 0] - x[:, 1]])
    data = {
        "small": lambda: Case(pg.MixtureGGM(), x),
        "missing": lambda: Case(pg.MixtureGGM(3), hide({"x": x}, 0.05, 0)["x"]),
        "some_labels": lambda: Case(pg.MixtureGGM(), x, options={"labels": some}),
        "untidy": lambda: Case(pg.MixtureGGM(), np.vstack([untidy, untidy[:3], 50 * untidy[4:5]])),
    }
    models = {
        "published": lambda: pg.MixtureGGM.published(),
        "scad": lambda: pg.MixtureGGM(penalty=pg.SCAD()),
        "lasso": lambda: pg.MixtureGGM(penalty=pg.Lasso()),
        "bic": lambda: pg.MixtureGGM(criterion="bic"),
        "holdout": lambda: pg.MixtureGGM(criterion="holdout"),
        "known_number": lambda: pg.MixtureGGM(2, fusion=False, share_edges=False),
        "fuse_means": lambda: pg.MixtureGGM(fusion="means", scale=False),
        "fixed_lambdas": lambda: pg.MixtureGGM(3, lambdas=(0.05, 0.05, 0.5, 0.01), refit=False),
        "grid": lambda: pg.MixtureGGM(3, lambdas=pg.Grid((0.05, 0.1), (0.03, 0.1), (0.3, 1.0))),
    }
    return {
        **with_routes(data),
        **{name: lambda model=model: Case(model(), x) for name, model in models.items()},
        "all_labels": lambda: Case(pg.MixtureGGM(), x, options={"labels": labels}),
        "rank": lambda: Case(pg.MixtureGGM(transform="rank"), np.exp(x / 2)),
        "tall_stream": lambda: changed(partial(plain, MIXTURE["tall"]), stream=True),
    }


def with_routes(cases: Cases) -> Cases:
    """Each case in memory and streamed, and some through JAX."""
    streamed = {f"{name}_stream": partial(changed, case, stream=True) for name, case in cases.items()}
    on_device = [name for name in ("small", "missing", "binary_counts") if name in cases]
    return {
        **cases,
        **streamed,
        **{f"{name}_device": partial(changed, cases[name], device="cpu") for name in on_device},
        "restarts": partial(changed, cases["small"], restarts=3),
    }


def real_sets(data: Path) -> Cases:
    """Each set as its user would fit it: with its names, units and missing values."""
    table = partial(read, data)

    def views(name: str) -> dict[str, pd.DataFrame]:
        return {view: table(f"{name}/{view}") for view in REAL_FACTOR[name][0]}

    def counts(name: str) -> Case:
        return count_case({"counts": table(f"{name}/counts")}, table(f"{name}/labels")["total_counts"])

    def mixture(name: str, transform: Callable = pd.DataFrame, groups: int = 6) -> Case:
        return Case(pg.MixtureGGM(groups), transform(table(name)))

    return {
        "gfa/nutrimouse": lambda: Case(pg.GFA(), views("nutrimouse")),
        "gfa/breast_tcga": lambda: Case(pg.GFA(), views("breast_tcga")),
        "gfa/haxby_fmri": lambda: Case(
            pg.GFA(50), views("haxby_fmri"), {"groups": table("haxby_fmri/labels")["run"]}
        ),
        "gfa/cll": lambda: Case(
            pg.GFA(20, likelihoods={"mutations": "bernoulli"}),
            {view: table(f"cll/{view}").T for view in ("drugs", "mutations")},
        ),
        "gfa/bfi": lambda: Case(pg.GFA(), {"items": table("bfi/items")}),
        "gfa/leukemia_genesets": lambda: Case(pg.GFA(), {"genes": table("leukemia_genesets/expression")}),
        "gfa/srbct": lambda: Case(pg.GFA(), {"genes": np.log(table("srbct/x"))}),
        **{f"gfa/{name}": partial(counts, name) for name in ("ecam_microbiome", "mob_spatial", "pbmc_facs")},
        "gfa/v1v2_spikes": lambda: count_case({area: table(f"v1v2_spikes/{area}") for area in ("v1", "v2")}),
        **{
            f"ggm/{name}": partial(mixture, f"{name}/x")
            for name in ("heteroggm_example", "ais", "crabs", "thyroid", "flow_hipc")
        },
        "ggm/sachs": partial(mixture, "sachs/proteins", np.log),
        "ggm/bfi": partial(mixture, "bfi/items", groups=3),
    }


def from_file(file: str, *names: str) -> Cases:
    """Generators from a Python file. A name is that of a dict of them, or DICT.KEY for one."""
    tables, cases = runpy.run_path(file), {}
    for table, _, key in (name.partition(".") for name in names):
        cases |= {f"{table}/{k}": partial(plain, tables[table][k]) for k in ([key] if key else tables[table])}
    return cases


def changed(make: Callable[[], Case], **options: Any) -> Case:
    case = make()
    return replace(case, options=case.options | options)


def by_method(make: Callable[[], Case], method: str) -> Case:
    return replace(changed(make, method=METHODS[method]()), sampled=method != "map")


def all_cases(data: Path | None, extra: list[str] | None) -> Cases:
    """By names such as "gfa/thesis/nuts"."""
    problems = {}
    for model, variants, simulated in (("gfa", factor_variants, FACTOR), ("ggm", mixture_variants, MIXTURE)):
        problems |= {f"{model}/{name}": case for name, case in variants().items()}
        problems |= {f"{model}/{name}": partial(plain, make) for name, make in simulated.items()}
    problems |= (real_sets(data) if data else {}) | (from_file(*extra) if extra else {})
    cases = {f"{name}/closed_form": make for name, make in problems.items() if name not in NO_CLOSED_FORM}
    for name, make in problems.items():
        cases |= {f"{name}/{how}": partial(by_method, make, how) for how in FURTHER.get(name, "").split()}
    return cases
