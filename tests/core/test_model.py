"""A third model, written with the public API alone, gets everything that a fit has."""

import runpy
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import arviz as az
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro.infer.autoguide import AutoMultivariateNormal
from scipy import stats

import probgm as pg
from probgm.report.plotting import off_screen

GALLERY = runpy.run_path(str(Path(__file__).parents[2] / "models/reduced_rank.py"))
ReducedRank = GALLERY["ReducedRank"]
TABLES, TRUTH = GALLERY["simulate"](seed=1)
METHODS = {"nuts": pg.NUTS(draws=400, warmup=300, chains=2), "svi": "svi", "map": "map"}


@pytest.fixture(scope="module")
def fits():
    return {name: ReducedRank(2).fit(TABLES, method=m, progress=False) for name, m in METHODS.items()}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_classical_reduced_rank_solution(fits, method):
    x, y = (table - table.mean() for table in TABLES.values())
    least_squares = np.linalg.lstsq(x, y)[0]
    axes = np.linalg.svd(x @ least_squares, full_matrices=False)[2][:2]
    table = fits[method].intervals("coefficients")
    assert list(table.index.names) == ["feature_x", "feature_y"]
    np.testing.assert_allclose(
        table["mean"].unstack().loc[x.columns, y.columns], least_squares @ axes.T @ axes, atol=0.04
    )
    assert table.assign(truth=TRUTH.stack()).eval("lower < truth < upper").mean() > 0.7
    assert fits[method].diagnose().trustworthy


def test_arviz_has_the_labels(fits):
    exported = fits["nuts"].to_arviz(200)
    assert list(exported.posterior["coefficients"].coords["feature_x"]) == list(TRUTH.index)
    assert exported.log_likelihood["y"].dims == ("chain", "draw", "observation")
    assert exported.posterior_predictive["y"].dims[2:] == ("observation", "feature_y")
    assert "coefficients[dose0, gene1]" in az.summary(exported, ["coefficients"], kind="stats").index


def test_new_samples_are_matched_by_name(fits):
    new = TABLES["x"][:20].iloc[:, ::-1]
    predicted = fits["nuts"].predict({"x": new})
    np.testing.assert_allclose(predicted.mean["y"], TABLES["x"][:20] @ TRUTH, atol=0.7)
    np.testing.assert_allclose(predicted.sd["y"], 1, atol=0.3)
    assert list(predicted.mean["y"].columns) == list(TRUTH.columns)
    assert fits["nuts"].simulate()["y"].columns.equals(TABLES["y"].columns)
    with pytest.raises(pg.InputError, match="no values in 'y'"):
        fits["nuts"].score({"x": new})


def test_a_saved_fit_has_its_results_without_the_code_and_predicts_with_it(fits, tmp_path):
    fit = fits["nuts"]
    fit.save(tmp_path / "fit.nc")
    bare, whole = pg.load(tmp_path / "fit.nc"), pg.load(tmp_path / "fit.nc", model=ReducedRank(2))
    pd.testing.assert_frame_equal(bare.intervals(), fit.intervals())
    assert repr(bare.diagnose()) == repr(fit.diagnose())
    assert "y" not in bare.data
    assert whole.score(TABLES) == pytest.approx(fit.score(TABLES))


def test_the_report_has_the_models_own_table_and_plot(fits, tmp_path):
    page = fits["nuts"].report(tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("Singular values", 'alt="Scree."', "dose3", "max_rank"))
    with off_screen():
        assert fits["nuts"].plot.scree().get_ylabel() == "Singular value"


def test_cross_validation_prefers_the_true_rank():
    one, two = (pg.cross_validate(ReducedRank(k), TABLES, 2, method="map", progress=False) for k in (1, 2))
    assert (two["score"] > one["score"]).all()
    # The truth's own score, less about half a nat for each of 30 parameters in 75 rows, twice over at most.
    best = stats.norm().logpdf(TABLES["y"] - TABLES["x"] @ TRUTH).sum(axis=1).mean()
    assert best - 2 * 15 / 75 - 0.1 < two["score"].mean() < best


@dataclass(frozen=True)
class Mean(pg.Model):
    """Conjugate, so that its posterior and predictive density are known."""

    dims: ClassVar = {"mean": ("feature_data",)}

    def declare(self, data):
        mean = numpyro.sample("mean", dist.Normal().expand([data.sizes["feature_data"]]).to_event())
        with numpyro.plate("sample", data.sizes["sample"]):
            numpyro.deterministic("residual", data["data"].values - mean)
            numpyro.sample("data", dist.Normal(mean).to_event(1), obs=data["data"].values)


class SolvedMean(Mean):
    def solve(self, data, job):
        values = data["data"].values
        centre, sd = values.sum(axis=0) / (len(values) + 1), (len(values) + 1) ** -0.5
        draws = np.random.default_rng(job.seed).normal(centre, sd, (4000, len(centre)))
        return pg.CustomFit.from_draws(self, data, {"mean": draws})


class GuidedMean(Mean):
    def guide(self, data):
        return AutoMultivariateNormal


ROWS = pd.DataFrame(np.random.default_rng(0).normal(1, 1, (8, 2)), columns=["a", "b"])


def test_a_solver_of_ones_own_is_the_default_and_scores_exactly():
    fit = SolvedMean().fit(ROWS)
    assert (fit.method.name, SolvedMean().methods[1:]) == ("closed_form", Mean().methods)
    new = ROWS + 1  # as many as the training rows, whose residuals must not be reused
    exact = stats.norm(ROWS.sum() / 9, np.sqrt(1 + 1 / 9)).logpdf(new).sum(axis=1)
    np.testing.assert_allclose(fit.score_samples(new), exact, atol=0.05)
    np.testing.assert_allclose(fit.samples["residual"][0], ROWS - fit.samples["mean"][0])
    assert fit.cross_validate(ROWS, 2).equals(pg.cross_validate(SolvedMean(), ROWS, 2))


def test_a_guide_of_ones_own_is_used(monkeypatch):
    built = []
    monkeypatch.setattr(GuidedMean, "guide", lambda *_: built.append(1) or AutoMultivariateNormal)
    table = GuidedMean().fit(ROWS, method="svi", progress=False).intervals()
    assert built
    np.testing.assert_allclose(table[["mean", "sd"]].T, [ROWS.sum() / 9, [1 / 3] * 2], atol=0.07)


class Local(pg.Model):
    def declare(self, data):
        with numpyro.plate("sample", data.sizes["sample"]):
            own = numpyro.sample("own", dist.Normal())
            numpyro.sample(
                "data",
                dist.Normal(own[:, None]).expand(data["data"].shape).to_event(1),
                obs=data["data"].values,
            )


class Mislabelled(Mean):
    dims: ClassVar = {"mean": ("sample",)}


def test_a_score_never_reuses_the_training_samples_own_variables():
    with pytest.raises(pg.InputError, match="its own 'own'"):
        Local().fit(ROWS, method="map", progress=False).score(ROWS)


def test_labels_that_do_not_fit_their_site_are_refused():
    with pytest.raises(pg.InputError, match="'mean' has shape"):
        Mislabelled().fit(ROWS)


class ByFactor(pg.Model):
    """`Mean`, with its likelihood as a factor, beside one that is a prior."""

    def __init__(self, summed):
        self.summed = summed

    def declare(self, data):
        mean = numpyro.sample("mean", dist.Normal(0, 1e3).expand([2]).to_event())
        numpyro.factor("prior", -(mean**2) / 2)
        numpyro.deterministic("residual", data["data"].values - mean)
        each = dist.Normal(mean).log_prob(data["data"].values)
        numpyro.factor("likelihood", each.sum() if self.summed else each)


def test_a_likelihood_that_is_a_factor_is_scored_and_a_prior_is_not():
    fit = ByFactor(summed=False).fit(ROWS, method="map", progress=False)
    exact = stats.norm(ROWS.sum() / 9, np.sqrt(1 + 1 / 9)).logpdf(ROWS[:2]).sum(axis=1)
    np.testing.assert_allclose(fit.score_samples(ROWS[:2]), exact, atol=0.1)
    assert list(fit.to_arviz(10).log_likelihood.data_vars) == ["likelihood"]
    with pytest.raises(pg.InputError, match="'likelihood' sums over the samples"):
        replace(fit, model=ByFactor(summed=True)).score(ROWS)


class Unnamed(SolvedMean):
    def prepare(self, data, training=None):
        return super().prepare(data, training).rename(sample="time")

    def declare(self, data):
        super().declare(data.rename(time="sample"))


def test_data_whose_rows_are_not_called_samples_are_not_saved(tmp_path):
    Unnamed().fit(ROWS).save(tmp_path / "fit.nc")
    loaded = pg.load(tmp_path / "fit.nc")
    assert (list(loaded.data), list(loaded.samples)) == ([], ["mean"])


def test_an_argument_that_nothing_takes_is_refused():
    with pytest.raises(pg.InputError, match="restarts"):
        Mean().fit(ROWS, restarts=2)


class Shifted(SolvedMean):
    side_information = ("shift",)

    def prepare(self, data, training=None, shift=None):
        return super().prepare(data, training) - shift.to_numpy()[:, None]


def test_side_information_is_matched_by_name_in_a_fit_and_in_its_folds():
    rows = ROWS.set_axis(list("abcdefgh"))
    shift = pd.Series(np.arange(8.0), rows.index)
    moved = rows.add(shift, axis=0)
    assert Shifted().fit(moved, shift=shift[::-1]).score(moved, shift=shift[::-1]) == pytest.approx(
        SolvedMean().fit(rows).score(rows)
    )
    pd.testing.assert_frame_equal(
        pg.cross_validate(Shifted(), moved, 2, shift=shift[::-1]), pg.cross_validate(SolvedMean(), rows, 2)
    )


class Lagged(pg.Model):
    def declare(self, data):
        values = data["data"].values[:, 0]
        later = values[values > values[0]]
        mean = numpyro.sample("mean", dist.Normal())
        numpyro.deterministic("residual", later - mean)
        numpyro.sample("data", dist.Normal(mean).expand(later.shape), obs=later)


def test_a_site_on_some_of_the_samples_is_private_and_is_exported(tmp_path):
    fit = pg.CustomFit.from_draws(Lagged(), Lagged().prepare(ROWS), {"mean": np.linspace(0, 1, 10)})
    fit.save(tmp_path / "fit.nc")
    assert list(pg.load(tmp_path / "fit.nc").samples) == ["mean"]
    assert fit.to_arviz().observed_data["data"].size == (ROWS["a"] > ROWS["a"][0]).sum()


def test_missing_values_that_are_not_masked_are_named():
    with (
        pytest.raises(pg.InputError, match="missing values in 'data'"),
        warnings.catch_warnings(action="ignore"),
    ):
        Mean().fit(ROWS.mask(ROWS > 2), progress=False)
