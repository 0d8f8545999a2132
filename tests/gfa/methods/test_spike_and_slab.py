"""The closed form under `SpikeAndSlab` and `FeatureSets`."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp

import probgm as pg
from probgm.gfa.cavi.slab import Slabs, column_bound, update_column, update_slab
from probgm.gfa.methods.other_priors import _declare

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


def sparse(missing=0.0, n=150):
    rng = np.random.default_rng(0)
    loadings = rng.choice([-1, 1], (90, 3)) * rng.uniform(0.6, 1.4, (90, 3)) * (rng.random((90, 3)) < 0.2)
    signal = rng.normal(size=(n, 3)) @ loadings.T
    return np.where(
        rng.random(signal.shape) < missing, np.nan, signal + rng.normal(size=signal.shape)
    ), loadings


def in_true_order(table, fit, loadings):
    return table.to_numpy()[:, np.abs(loadings.T @ pd.concat(fit.loadings).to_numpy()).argmax(axis=1)]


@pytest.mark.parametrize(
    "prior", [pg.SpikeAndSlab(), pg.FeatureSets({"s": range(6)}, 0.05)], ids=["plain", "sets"]
)
def test_a_columns_bound_is_that_of_the_declaration(prior):
    rng, count, view = (
        np.random.default_rng(0),
        20_000,
        pg.ViewInfo("v", 12, 1, 1.5, features=pd.RangeIndex(12)),
    )
    normals = prior.two_normals(view)
    normals, slab = normals._replace(learned=normals.learned[:, 0]), Slabs(1.0, 1.0, *normals.slab)
    pull = 80 * np.append([0.9, -0.6, 0.3, 0.25], rng.normal(0, 0.11, 8))
    for _ in range(50):
        column = update_column(normals, slab, np.full(12, 80.0), pull)
        slab = update_slab(normals, column)
    chances, sds = np.array([1 - column.inclusion, column.inclusion]), np.sqrt(column.variances)
    chosen = 1 * (rng.random((count, 12)) < column.inclusion), np.arange(12)
    w = rng.normal(column.means[chosen], sds[chosen])
    qs = {
        "v.share": stats.beta(slab.inside, slab.outside),
        "v.slab": stats.gamma(slab.shape, scale=1 / slab.rate),
    }
    sites = {name: q.rvs((count, 1), random_state=rng) for name, q in qs.items()}
    log_q = logsumexp(stats.norm(column.means, sds).logpdf(w[:, None]), axis=1, b=chances).sum(axis=1)
    log_q += sum(q.logpdf(sites[name][:, 0]) for name, q in qs.items())
    with jax.enable_x64(True):
        log_p = jax.vmap(
            lambda w, s: log_density(partial(_declare, prior, [view], [w[:, None]]), (), {}, s)[0]
        )(w, sites)
    # Summing the indicators out can only raise the bound, and by little where the two normals differ so.
    assert -0.04 < np.mean(np.asarray(log_p) - log_q) - column_bound(normals, column, slab) < 0.15


@pytest.mark.parametrize(
    ("missing", "noise"),
    [(0, pg.GammaNoise()), (0.2, pg.GammaNoise()), (0, pg.GammaNoise(per="view"))],
    ids=["whole", "missing", "pooled"],
)
def test_inclusion_finds_the_true_loadings(missing, noise):
    data, loadings = sparse(missing)
    fit = pg.GFA(prior=pg.SpikeAndSlab(), noise=noise, scale=noise.per != "view").fit(
        [data[:, :60], data[:, 60:]]
    )
    assert fit.n_factors == 3
    assert np.diff(fit.trace).min() >= 0
    assert ((in_true_order(pd.concat(fit.inclusion), fit, loadings) > 0.5) != (loadings != 0)).mean() < 0.02
    assert (
        np.abs(np.abs(in_true_order(pd.concat(fit.loadings), fit, loadings)) - np.abs(loadings)).mean() < 0.04
    )
    assert pd.concat(fit.noise_variance).mean() == pytest.approx(1, abs=0.06)


def test_the_elbo_and_inclusion_agree_with_numpyro(tmp_path):
    rng = np.random.default_rng(1)
    data = np.outer(rng.normal(size=80), [1.5, -1.2, 1, 1, 0.4, 0, 0, 0, 0, 0]) + rng.normal(size=(80, 10))
    model = pg.GFA(prior=pg.SpikeAndSlab(spike_scale=0.08))
    fit = model.fit(data)
    sampled = model.fit(data, method=pg.NUTS(draws=1500, warmup=300, chains=1), progress=False)
    np.testing.assert_allclose(fit.inclusion["view1"], sampled.inclusion["view1"], atol=0.15)
    np.testing.assert_allclose(fit.loadings["view1"], sampled.loadings["view1"], atol=0.12)
    assert fit.elbo == pytest.approx(model.fit(data, method=pg.SVI(steps=300), progress=False).elbo, abs=3)
    for each in (fit, sampled):
        each.save(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(
            pg.load(tmp_path / "fit.nc").inclusion["view1"], each.inclusion["view1"]
        )


def test_it_finds_factors_too_sparse_for_ard_and_none_in_noise():
    rng = np.random.default_rng(0)
    loadings, noise = np.pad(np.kron(np.eye(12), np.ones(7)), ((0, 0), (0, 900))), rng.normal(size=(100, 984))
    data, model = 1.2 * rng.normal(size=(100, 12)) @ loadings + noise, pg.GFA(prior=pg.SpikeAndSlab())
    assert pg.GFA().fit(data).n_factors < 6
    fit = model.fit(data)
    assert fit.n_factors == 12
    assert (in_true_order(fit.inclusion["view1"], fit, loadings.T) > 0.5)[loadings.T > 0].all()
    assert model.fit(noise).n_factors == 0


def test_it_works_on_a_binary_view():
    data, loadings = sparse(n=400)
    fit = pg.GFA(prior=pg.SpikeAndSlab(), likelihoods={"view1": "bernoulli"}).fit(1 * (data > 0))
    assert ((in_true_order(fit.inclusion["view1"], fit, loadings) > 0.5) != (loadings != 0)).mean() < 0.03


def test_it_needs_no_jax():
    code = (
        "import sys, probgm as pg; pg.GFA(prior=pg.SpikeAndSlab()).fit(pg.simulate_factors().views).tables();"
        "print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.fixture(scope="module")
def pathways():
    """Sets 1 and 3 have factors, the later one stronger; and one dense factor belongs to no set."""
    rng = np.random.default_rng(0)
    z, loadings = rng.normal(size=(120, 3)), np.zeros((3, 300))
    loadings[0, 20:36], loadings[1, 60:80] = rng.choice([-0.7, 0.7], 16), 1.2
    loadings[1, 200], loadings[2] = 1.2, rng.normal(0, 0.5, 300)
    genes = pd.DataFrame(z @ loadings + rng.normal(size=(120, 300))).add_prefix("g")
    sets = {f"set{k}": list(genes.columns[20 * k : 20 * k + 20]) for k in range(6)} | {"absent": ["x"]}
    drugs = np.outer(z[:, 1], rng.normal(size=8)) + rng.normal(size=(120, 8))
    return {"rna": genes, "drugs": drugs}, sets, z


def test_factors_keep_their_sets_names_and_order(pathways, tmp_path):
    views, sets, z = pathways
    fit = pg.GFA(prior=pg.FeatureSets(sets)).fit(views)
    assert list(fit.factor_names) == [*sets, "factor1"]
    assert list(fit.factor_names[fit.active.loc["rna"]]) == ["set1", "set3", "factor1"]
    assert list(fit.factor_names[fit.active.loc["drugs"]]) == ["set3"]
    assert np.abs(np.corrcoef(z.T, fit.factors[["set1", "set3", "factor1"]].T).diagonal(3)).min() > 0.9
    included = fit.inclusion["rna"] > 0.5
    assert set(included.index[included["set1"]]) <= set(sets["set1"])
    assert set(fit.top_features("set1", 16).loc["rna"].index) == set(sets["set1"][:16])
    assert set(included.index[included["set3"]]) == {*sets["set3"], "g200"}
    pd.testing.assert_frame_equal(fit.rotate().loadings["rna"], fit.loadings["rna"])

    for each in (fit, fit.select(factors=["set3", "factor1"])):
        with jax.enable_x64(True):
            sites = log_density(each.numpyro_model(), (), {}, each.parameters)[1]["rna.w"]
            assert (
                sites["fn"].log_prob(sites["value"])
                > sites["fn"].log_prob(np.roll(sites["value"], 1, 1)) + 100
            )
        each.save(tmp_path / "fit.nc")
        loaded = pg.load(tmp_path / "fit.nc")
        assert loaded.model == each.model
        pd.testing.assert_frame_equal(loaded.inclusion["rna"], each.inclusion["rna"])
        assert list(each.to_arviz(5).posterior["factor"]) == list(each.factor_names)


def test_sets_that_mean_nothing_get_no_factor(pathways):
    views, sets, _ = pathways
    rng = np.random.default_rng(1)
    shuffled = views["rna"].set_axis(rng.permutation(views["rna"].columns), axis=1)
    for data, free in ((shuffled, 3), (shuffled * 0 + rng.normal(size=shuffled.shape), 0)):
        active = pg.GFA(prior=pg.FeatureSets(sets)).fit(data).active.iloc[0]
        assert active.tolist() == [False] * len(sets) + [True] * free


def test_sets_that_name_no_feature_are_refused(pathways):
    with pytest.raises(pg.InputError, match="name none of the data's features"):
        pg.GFA(prior=pg.FeatureSets({"a": ["TP53"]})).fit(pathways[0])
