"""Each model, prior and method that the manual claims gives the same kind of result. Others are refused."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import probgm as pg

ROOT = Path(__file__).parents[1]
BRIEF = {
    "closed_form": pg.ClosedForm(),
    "gibbs": pg.Gibbs(draws=50, warmup=20, chains=2),
    "svi": pg.SVI(steps=200),
    "map": pg.MAP(steps=200),
    "nuts": pg.NUTS(draws=25, warmup=50, chains=1, max_tree_depth=5),
}
COUNTS = {"view1": "negative_binomial", "view2": "bernoulli"}


@dataclass(frozen=True)
class StudentNoise(pg.GammaNoise):
    def distribution(self, mean, sd):
        return dist.StudentT(8.0, mean, sd)


@dataclass(frozen=True)
class Normal(pg.Likelihood):
    def distribution(self, signal):
        return dist.Normal(signal, 0.5**0.5)


@dataclass(frozen=True)
class StudentFactors(pg.FactorPrior):
    def factors(self, samples):
        return dist.StudentT(20, 0, 0.9**0.5)


class Logistic(pg.Prior):
    def loadings(self, view):
        return dist.Logistic(0, 0.3)


@dataclass(frozen=True)
class Logarithmic(pg.Penalty):
    def __call__(self, t, strength):
        return strength**2 * t.__array_namespace__().log1p(t / strength)


FACTOR_ROWS = {
    "`ARD`, or a subclass with another `hyperprior`": {"ARD": pg.GFA()},
    "`Horseshoe`, `LowRankARD`, any `ScaleMixture`": {
        "Horseshoe": pg.GFA(prior=pg.Horseshoe()),
        "LowRankARD": pg.GFA(prior=pg.LowRankARD(rank=1)),
    },
    "Any `Likelihood`, built in or your own": {
        "counts": pg.GFA(likelihoods=COUNTS),
        "likelihood": pg.GFA(likelihoods={"view2": Normal()}),
    },
    "`SpikeAndSlab`, `FeatureSets`": {"SpikeAndSlab": pg.GFA(prior=pg.SpikeAndSlab())},
    "Any `Prior`": {"prior": pg.GFA(prior=Logistic())},
    "Noise that is not Gaussian": {"tails": pg.GFA(noise=StudentNoise())},
    "Any `FactorPrior`": {"factors": pg.GFA(factor_prior=StudentFactors())},
}
PENALTIES = [pg.MCP(), pg.SCAD(), pg.Lasso(), Logarithmic()]


# For a quick run, one gradient method for each part.
QUICK = {
    "svi": ("ARD", "prior", "tails"),
    "map": ("ARD", "LowRankARD", "SpikeAndSlab", "likelihood", "factors"),
    "nuts": ("ARD", "Horseshoe", "counts"),
}


def is_slow(name, method):
    return any(name in row for row in FACTOR_ROWS.values()) and name not in QUICK.get(method, [name])


def combinations(claimed):
    """GFA's are read from the manual's table."""
    table = re.search(r"\| Prior or data .*?\n\n", (ROOT / "docs/methods.md").read_text("utf-8"), re.DOTALL)
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table[0].strip().split("\n")
    )
    cells = [
        (name, model, method.strip("`"), answer == "yes")
        for row, *answers in rows
        for name, model in FACTOR_ROWS[row].items()
        for method, answer in zip(header[1:], answers, strict=True)
    ]
    cells += [(type(p).__name__, pg.MixtureGGM(3, p), m, m != "gibbs") for p in PENALTIES for m in BRIEF]
    return [
        pytest.param(model, method, id=f"{name}-{method}", marks=[pytest.mark.slow] * is_slow(name, method))
        for name, model, method, yes in cells
        if yes == claimed
    ]


def fit_factors(model, method):
    """The data, their fit, and what has intervals."""
    design = {"active": [[1, 1], [1, 0]], "noise_variance": 0.5, "seed": 5}
    if model.likelihoods == COUNTS:
        design = {"shared": 1, "private": 0, "missing": 0.1}
    truth = pg.simulate_factors(60, (8, 6), waves=0, likelihoods=model.likelihoods, **design)
    fit = model.fit(truth.views, method=method, progress=False)
    assert np.isfinite(fit.elbo)
    if model.likelihoods == COUNTS:
        assert abs(fit.factors["factor1"].corr(truth.factors["true1"])) > 0.95
        return truth.views, fit, ("loadings", "factors", "signal")
    assert sorted(fit.active.sum()) == [1, 2]
    signal = truth.factors @ truth.loadings["view1"].T
    assert ((fit.signal().mean["view1"] - signal) ** 2).mean(axis=None) < 0.2
    draws = fit.to_arviz(draws=20).posterior["loadings_view1"]
    np.testing.assert_allclose(draws.mean(("chain", "draw")), fit.loadings["view1"], atol=0.25)
    return truth.views, fit, ("loadings", "factors", "signal", "noise")


def fit_subgroups(model, method):
    truth = pg.simulate_mixture((150, 100), 3, shift=5, shared=0, seed=0)
    fit = model.fit(truth.data, method=method, progress=False)
    assert fit.labels.equals(truth.labels)
    assert fit.predict(truth.data).equals(truth.labels)
    np.testing.assert_allclose(fit.means, truth.data.groupby(truth.labels).mean(), atol=0.3)
    return truth.data, fit, ("edges", "means", "weights")


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize(("model", "method"), combinations(claimed=True))
def test_what_the_manual_claims_works(model, method, tmp_path):
    assert method in model.methods
    data, fit, quantities = (fit_factors if isinstance(model, pg.GFA) else fit_subgroups)(
        model, BRIEF[method]
    )
    fit.save(tmp_path / "fit.nc")
    # Only a likelihood's code is needed for scores.
    own = {"likelihoods": model.likelihoods} if isinstance(model, pg.GFA) else {}
    loaded = pg.load(tmp_path / "fit.nc", **own)
    for what in quantities:
        assert fit.intervals(what).eval("lower < mean < upper").all()
    pd.testing.assert_frame_equal(loaded.intervals(quantities[0]), fit.intervals(quantities[0]))
    assert loaded.summary() == fit.summary()
    assert loaded.score(data) == pytest.approx(fit.score(data))
    assert fit.score(fit.simulate()) == pytest.approx(fit.score(data), rel=0.25)
    assert "convergence" in fit.diagnose().table().index

    exported = fit.to_arviz(draws=20)
    (pointwise,) = exported.log_likelihood.data_vars.values()
    assert float(pointwise.mean()) == pytest.approx(fit.score(data), rel=0.05)
    assert hasattr(exported, "sample_stats") == (method in ("nuts", "gibbs"))


@pytest.mark.parametrize(("model", "method"), combinations(claimed=False))
def test_the_rest_is_refused_before_any_work(model, method):
    with pytest.raises(pg.InputError, match=", ".join(map(repr, model.methods))):
        model.fit("no such file.csv", method=method)
