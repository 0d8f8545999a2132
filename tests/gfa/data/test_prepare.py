"""What `prepare` learns from held and from streamed rows, against direct calculations."""

import numpy as np
import pandas as pd
import pytest

import probgm as pg
from probgm.data import sources
from probgm.data.shards import Shards
from probgm.gfa.data import prepare as preparation

N = 300


@pytest.fixture(params=[None, Shards()], ids=["held", "streamed"])
def prepare(request, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)

    def call(views, likelihoods=None, groups=None, covariates=None, offsets=None, standardise=True):
        given = views, pg.GFA(likelihoods=likelihoods)._families, groups, covariates, offsets, standardise
        return preparation.prepare(*given, True, request.param)

    return call


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def modelled(study, name):
    """The values that the solver reads, with NaN for missing."""
    return np.vstack([np.where(v[name].mask(), v[name].values, np.nan) for _, v in study.pieces()])


@pytest.mark.parametrize("standardise", [True, False])
@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_values_are_the_least_squares_residuals(prepare, rng, monkeypatch, missing, standardise):
    monkeypatch.setattr(preparation, "TILE_CELLS", 2 * N)
    groups, age = np.arange(N) // 110, rng.normal(50, 10, (N, 1))
    values = rng.normal(1000, 3, (N, 7)) + 5 * groups[:, None] + age
    values[:, 2:][rng.random((N, 5)) < missing] = values[rng.random(N) < missing] = np.nan
    given = values.copy()
    study = prepare({"a": given}, groups=groups, covariates=age, standardise=standardise)
    np.testing.assert_array_equal(given, values)

    terms, residuals = np.column_stack([np.eye(3)[groups], age]), values.copy()
    for column in residuals.T:
        seen = ~np.isnan(column)
        column -= terms @ np.linalg.lstsq(terms[seen], column[seen])[0]
    coding, sd = study.codings["a"], np.nanstd(residuals, axis=0)
    np.testing.assert_allclose(coding.mean, np.nanmean(values, axis=0))
    np.testing.assert_allclose(coding.scale, sd if standardise else 1)
    np.testing.assert_allclose(study.variances["a"], 1 if standardise else sd**2)
    np.testing.assert_allclose(modelled(study, "a") * coding.scale, residuals, atol=1e-7)
    np.testing.assert_array_equal(study.tallies["a"].counts, np.isfinite(values).sum(axis=0))


def test_baselines_of_binary_and_count_views_are_pooled_logits_and_log_rates(prepare, rng):
    depth, binary = rng.uniform(1, 9, N), 1.0 * (rng.random((N, 4)) < 0.3)
    counts = 1.0 * rng.poisson(depth[:, None], (N, 4))
    binary[::7, 1] = counts[::5, 2] = np.nan
    binary[:, 3], counts[:, 3] = 1, 0
    study = prepare({"b": binary, "c": counts}, {"b": "bernoulli", "c": "poisson"}, offsets=depth)
    share, relative = np.nanmean(binary[:, :3], axis=0), depth / np.exp(np.log(depth).mean())
    rates = np.log(np.nansum(counts[:, :3], axis=0) / (relative @ np.isfinite(counts[:, :3])))
    np.testing.assert_allclose(study.codings["b"].baseline[0, :3], np.log(share / (1 - share)))
    offset = np.vstack([views["c"].offset(slice(None)) for _, views in study.pieces()])
    np.testing.assert_allclose(offset, rates + np.log(relative)[:, None])
    np.testing.assert_array_equal(modelled(study, "b"), binary[:, :3])
    np.testing.assert_array_equal(modelled(study, "c"), counts[:, :3])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constants_are_told_from_small_variation_however_their_sums_round(prepare, rng, dtype):
    values = np.tile(rng.uniform(0.1, 1e6, 40), (50_000, 1)).astype(dtype)
    values[:, :2] *= 1 + 1e4 * np.finfo(dtype).eps * rng.normal(size=(len(values), 2))
    values[::3, -5:] = np.nan
    assert prepare({"a": values}).codings["a"].fitted.tolist() == [0, 1]


def test_a_column_that_the_groups_determine_is_set_aside(prepare, rng):
    groups = np.arange(N) % 3
    study = prepare({"a": np.column_stack([rng.normal(size=N), 0.1 + 0.7 * groups])}, groups=groups)
    assert study.codings["a"].fitted.tolist() == [0]
    assert "'x2' of view 'a' are constant, or set by the groups" in study.notes[0]


def test_a_duplicate_is_found_in_another_view_and_a_near_one_is_kept(prepare, rng):
    wide = rng.normal(size=(N, 9))
    narrow = np.column_stack([wide[:, 0] + rng.normal(0, 0.05, N), 1 - 3 * wide[:, 4]])
    [twin] = prepare({"wide": wide, "narrow": narrow}, standardise=False).codings["narrow"].twins
    assert twin == (1, "wide", 4, pytest.approx(-3))


def test_samples_are_named_in_notes_and_errors(prepare, rng):
    frame = pd.DataFrame(rng.normal(size=(N, 3)), [f"s{n}" for n in range(N)])
    frame.loc["s200"] = np.nan
    assert prepare({"a": frame}).notes == ("Samples 's200' have no data, so their factors are zero.",)
    with pytest.raises(pg.InputError, match=r"No sample of view 'a' \('s0', 's1', 's2' and 147") as caught:
        prepare({"a": frame[:150], "b": frame[150:]})
    assert caught.value.remedies[-1].settings == {"transpose": True}


@pytest.mark.parametrize("absent", ["groups", "covariates", "offsets"])
def test_side_information_that_new_samples_lack_is_a_setting_of_the_remedy(prepare, rng, absent):
    views = {"c": rng.poisson(3, (N, 4))}
    side = {"groups": np.arange(N) % 2, "covariates": rng.normal(size=N), "offsets": rng.uniform(1, 2, N)}
    study = prepare(views, {"c": "poisson"}, **side)
    with pytest.raises(pg.InputError, match=f"The fit used {absent}") as caught:
        study.new_samples(views, **side | {absent: None})
    assert caught.value.remedies[0].settings == {absent: ...}
