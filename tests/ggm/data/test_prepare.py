"""Awkward data gets a right answer, or a message that names the cause."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import probgm as pg


def fit_with_warning(x, match):
    with pytest.warns(pg.FitWarning, match=match):
        return pg.MixtureGGM().fit(x)


@pytest.mark.parametrize("seed", [0, 1])
def test_units_and_order_change_nothing_else(clear, clear_fit, seed):
    rng, x = np.random.default_rng(seed), clear[1]
    factors = 10 ** rng.uniform(-12, 12, 10) * rng.choice([-1, 1], 10)
    moved = ((x + rng.normal(size=10) * 100) * factors).sample(frac=1, random_state=seed)
    fit = pg.MixtureGGM().fit(moved.sample(frac=1, axis=1, random_state=seed))
    precisions = fit.precisions.sel(row=list(x), column=list(x)) * np.outer(factors, factors)
    np.testing.assert_allclose(precisions, clear_fit.precisions, rtol=1e-4)
    assert fit.labels[x.index].equals(clear_fit.labels)


def test_precisions_are_symmetric_definite_and_sparse(clear_fit):
    precisions = clear_fit.precisions.to_numpy()
    np.testing.assert_array_equal(precisions, precisions.mT)
    assert np.linalg.eigvalsh(precisions).min() > 0
    assert (precisions == 0).mean() > 0.4


@pytest.mark.parametrize(
    ("column", "match"),
    [(lambda x: 0.1, "Constant.*'extra'"), (lambda x: x.x1 - 2 * x.x4, "collinear.*'extra'")],
    ids=["constant", "collinear"],
)
def test_a_useless_column_is_named_and_set_aside(clear, clear_fit, column, match):
    x = clear[1].assign(extra=column)
    fit = fit_with_warning(x, match)
    np.testing.assert_allclose(fit.precisions, clear_fit.precisions, rtol=1e-6)
    assert fit.predict(x).equals(clear_fit.labels)


@pytest.mark.filterwarnings("ignore::probgm.errors.FitWarning")
def test_nearly_collinear_columns_are_named(clear):
    x = clear[1].assign(extra=lambda x: x.x9 + np.random.default_rng(0).normal(size=len(x)) / 100)
    assert any("collinear" in note and "'x9', 'extra'" in note for note in pg.MixtureGGM().fit(x).notes)


@pytest.mark.parametrize("decimals", [1, 2, 14])
def test_shares_of_a_total_are_recognised(clear, decimals):
    amounts = np.exp(clear[0].data / 6)
    fit = fit_with_warning((100 * amounts.div(amounts.sum(axis=1), axis=0)).round(decimals), "shares")
    assert adjusted_rand_score(clear[0].labels, fit.labels) > 0.95


@pytest.mark.parametrize("model", [pg.MixtureGGM(), pg.MixtureGGM.published()], ids=["default", "published"])
def test_every_row_counts(clear, model):
    x = clear[1].to_numpy()[np.random.default_rng(0).integers(420, size=300)]
    x[0] = 1e4
    prepared = model.prepare(x)
    assert sorted(prepared.fitted) == list(range(300))
    assert ["outliers" in prepared.warnings[0], "every copy counts" in prepared.warnings[1]] == [True, True]


@pytest.mark.parametrize(("count", "spread", "offset"), [(4, 50, 0), (3, 1e8, 0), (2, 0.2, 12)])
def test_a_few_remote_samples_are_named_and_do_little_harm(clear, clear_fit, count, spread, offset):
    x = clear[1]
    remote = (offset + spread * np.random.default_rng(0).normal(size=(count, 10))) * x.std().to_numpy()
    fit = fit_with_warning(np.vstack([x, remote]), "outliers.*'42[012]'")
    assert adjusted_rand_score(fit.labels[:420], clear_fit.labels) > 0.98
    assert (
        np.abs(fit.partial_correlations.to_numpy() - clear_fit.partial_correlations.to_numpy()).mean() < 0.02
    )


def test_an_item_that_is_constant_in_a_known_group_is_named(clear):
    simulated, x = clear
    x = x.assign(item=np.where(simulated.labels == 2, 1, np.arange(420) % 4))
    with pytest.warns(pg.FitWarning, match=r"constant in subgroup 2 \(labelled 'c'\).*'item'"):
        pg.MixtureGGM().fit(x, labels=simulated.labels.map(dict(enumerate("abc"))))


def test_empty_rows_do_not_change_a_score(clear, clear_fit):
    x = clear[1]
    assert clear_fit.score(np.vstack([x, x * np.nan])) == pytest.approx(clear_fit.score(x))
    with pytest.raises(pg.InputError, match="no values"):
        clear_fit.score(x * np.nan)


def test_a_nearby_subgroup_of_two_is_named(clear):
    pair = 6 + np.random.default_rng(0).normal(size=(2, 10)) / 2
    fit = fit_with_warning(np.vstack([clear[0].data, pair]), "fit no subgroup.*'42[01]'")
    assert fit.n_groups == 3


def test_a_label_with_two_samples_is_refused(clear):
    with pytest.raises(pg.InputError, match=r"fewer than 3.*'rare'"):
        pg.MixtureGGM().fit(clear[1], labels=["rare"] * 2 + ["usual"] * 418)


@pytest.mark.filterwarnings("ignore::probgm.errors.FitWarning")
def test_skewed_data_without_a_transform_is_pointed_to_one(clear):
    fit = pg.MixtureGGM(3, transform=False, components="gaussian").fit(np.exp(clear[0].data))
    assert any("transform='power'" in note for note in fit.notes)


@pytest.mark.parametrize("shape", [(5, 4), (50, 1)])
def test_too_little_data_is_refused(shape):
    with pytest.raises(pg.InputError, match="needs at least"):
        pg.MixtureGGM().fit(np.random.default_rng(0).normal(size=shape))


@pytest.mark.filterwarnings("ignore::probgm.errors.FitWarning")
def test_advice_carries_its_settings(clear):
    notes = pg.MixtureGGM(2, transform=False, components="gaussian").fit(np.exp(clear[0].data)).notes
    advised = [remedy.settings for note in notes for remedy in getattr(note, "remedies", ())]
    assert all(each in advised for each in ({"max_groups": ...}, {"log": True}, {"transform": "power"}))
