import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

import probgm as pg
from probgm.gfa.posterior.enrichment import _partial_correlations

pytestmark = pytest.mark.filterwarnings("ignore:All . factors")


def named(values):
    return pd.DataFrame(values).add_prefix("g")


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    loadings = np.zeros((3, 500))
    loadings[0, :30], loadings[1, 30:60], loadings[2] = 1.0, np.tile([0.8, -0.8], 15), rng.normal(0, 0.5, 500)
    genes = named(rng.normal(size=(100, 3)) @ loadings + rng.normal(size=(100, 500)))
    return pg.GFA().fit({"rna": genes, "other": rng.normal(size=(100, 5))}).rotate(), genes.columns


def test_sets_are_found_whether_their_genes_move_together_or_apart(planted):
    fit, genes = planted
    sets = {"together": genes[:30], "apart": genes[30:60], "neither": genes[60:90], "tiny": genes[:3]}
    table = fit.enrichment(sets)
    found = table[table["significant"]].set_index("set")
    assert found["direction"].to_dict() == {"together": "up", "apart": "mixed"}
    assert set(fit.top_features(found.loc["apart", "factor"], 30).loc["rna"].index) == set(genes[30:60])
    assert set(table["view"]) == {"rna"}
    assert "tiny" not in set(table["set"])


def test_permuted_labels_hold_the_error_rate(planted):
    (fit, genes), rng = planted, np.random.default_rng(1)
    table = fit.enrichment({i: rng.choice(genes, rng.integers(5, 80), replace=False) for i in range(400)})
    assert 0.01 < (table["p_value"] < 0.05).mean() < 0.06
    assert not table["significant"].any()


def test_correlated_genes_hold_the_error_rate_where_a_t_test_does_not():
    rng = np.random.default_rng(2)
    blocks = np.repeat(rng.normal(size=(40, 60)), 40, axis=1) * 0.7
    genes = named(
        np.outer(rng.normal(size=40), rng.normal(0, 0.4, 2400)) + blocks + rng.normal(size=blocks.shape)
    )
    fit, sets = pg.GFA(1).fit(genes), dict(enumerate(genes.columns.to_numpy().reshape(60, 40)))
    loadings = fit.loadings["view1"]["factor1"]
    naive = np.array(
        [ttest_ind(loadings[members], loadings.drop(members)).pvalue for members in sets.values()]
    )
    assert (naive < 0.05).mean() > 0.2
    assert (fit.enrichment(sets)["p_value"] < 0.05).mean() <= 0.05


def test_the_correlations_given_a_factor_are_those_of_the_residuals():
    rng = np.random.default_rng(3)
    values = rng.normal(size=(30, 9)) @ rng.normal(size=(9, 9))
    values = (values - values.mean(axis=0)) / np.linalg.norm(values - values.mean(axis=0), axis=0)
    genes, factors = values[:, :7], values[:, 7:]
    found = _partial_correlations(genes.T @ factors, genes.T)
    for k, factor in enumerate(factors.T):
        pairs = np.corrcoef((genes - np.outer(factor, factor @ genes)).T)[np.triu_indices(7, 1)]
        assert (found[0][k], found[1][k]) == pytest.approx((pairs.mean(), (pairs**2).mean()))


def test_a_fit_without_its_data_says_what_it_cannot_allow_for(planted, tmp_path):
    fit, genes = planted
    fit.save(tmp_path / "fit.nc")
    with pytest.warns(pg.FitWarning, match="include_data=True"):
        assert pg.load(tmp_path / "fit.nc").enrichment({"together": genes[:30]})["significant"].sum() == 1


@pytest.mark.parametrize(
    ("sets", "words"),
    [
        ({"a": ["G1", "G2"]}, "same case"),
        ({"a": ["g1", "g2"]}, "No set has 5"),
        ({"a": "g1"}, "not a list"),
        ([], "dict"),
    ],
)
def test_bad_sets_are_refused(planted, sets, words):
    with pytest.raises(pg.InputError, match=words):
        planted[0].enrichment(sets)
