"""An AnnData or a MuData gives the fit of the frames in it, and takes results back by name."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import probgm as pg

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning:mudata"
)

VIEWS = pg.simulate_factors(60, (8, 6), shared=1, private=1, waves=0, noise_variance=0.3).views
X, Y = VIEWS.values()
OBS = pd.DataFrame({"batch": pd.Categorical(list("ab") * 30), "age": np.linspace(20, 80, 60)}, X.index)
FLAGS = np.arange(8) % 4 > 0


def cells(frame=X, form=np.array, **more):
    return anndata.AnnData(form(frame.to_numpy()), OBS.loc[frame.index], frame.T[[]], **more)


def assert_same_fit(fit, expected):
    pd.testing.assert_frame_equal(
        fit.factors, expected.factors, check_names=False, check_index_type=False, atol=1e-3
    )
    for got, wanted in zip(fit.loadings.values(), expected.loadings.values(), strict=True):
        assert list(got.index) == list(wanted.index)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("backed", "stream"), [(None, None), (None, True), ("r", None), ("r", True)])
def test_any_storage_with_flags_and_columns_by_name(tmp_path, form, backed, stream):
    data = cells(form=form)
    data.var["highly_variable"] = FLAGS
    data.write_h5ad(tmp_path / "x.h5ad")
    data = anndata.read_h5ad(tmp_path / "x.h5ad", backed=backed)
    fit = pg.GFA().fit(data, groups="batch", covariates=["age"], stream=stream)
    assert (fit.study.streamed is not None) == bool(stream)
    assert_same_fit(fit, pg.GFA().fit(X.loc[:, FLAGS], groups=OBS["batch"], covariates=OBS[["age"]]))
    fit.annotate(data)
    np.testing.assert_array_equal(data.varm["LFs"], fit.loadings["view1"].reindex(X.columns, fill_value=0))
    whole = pg.GFA().fit(data.X, stream=stream)
    whole.annotate(data)
    np.testing.assert_array_equal(data.obsm["X_mofa"], whole.factors)
    np.testing.assert_array_equal(data.varm["LFs"], whole.loadings["view1"])
    data.file.close()


def test_the_fitted_layer_serves_new_samples_too(tmp_path):
    data = cells(X * 0, layers={"logs": X.to_numpy()})
    data.var["highly_variable"] = FLAGS
    fit = pg.GFA().fit({"rna": data}, layer={"rna": "logs"}, groups="batch")
    fit.save(tmp_path / "fit.nc")
    new = data[::-1].copy()
    new.var["highly_variable"] = ~FLAGS
    np.testing.assert_allclose(
        pg.load(tmp_path / "fit.nc").transform(new, groups="batch"), fit.factors[::-1], atol=1e-6
    )
    pd.testing.assert_frame_equal(
        fit.cross_validate({"rna": data}, 2, groups="batch"),
        pg.cross_validate(pg.GFA(), X.loc[:, FLAGS], 2, groups=OBS["batch"]),
    )


def test_raw_and_every_feature():
    data = cells()
    data.raw = data.copy()
    data = data[:, :3].copy()
    data.X, data.var["highly_variable"] = 0 * data.X, True
    assert_same_fit(pg.GFA().fit(data, layer="raw", highly_variable=False), pg.GFA().fit(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "bach"}, "no column 'bach'.*'batch', 'age'"),
        ({"covariates": ["age", "sex"]}, "no column 'sex'"),
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"layer": {"rna": "counts"}}, "layer for 'rna'"),
        ({"highly_variable": True}, "column 'highly_variable'"),
    ],
)
def test_what_the_data_lack_is_named(options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.GFA().fit(cells(), **options)


def test_a_frame_has_no_layers_and_a_covariates_gap_is_named():
    with pytest.raises(pg.InputError, match="Only an AnnData"):
        pg.GFA().fit(X, layer="counts")
    with pytest.raises(pg.InputError, match=r"column 'age'\) for samples"):
        pg.GFA().fit(X, covariates=OBS.assign(age=OBS["age"].mask(OBS["age"] > 79)))


def test_a_mudatas_columns_are_found_in_its_modalities(tmp_path):
    counts = {name: np.round(np.exp(view / view.std() + 1)) for name, view in VIEWS.items()}
    depths = {name: view.sum(axis=1) for name, view in counts.items()}
    parts = {name: cells(view) for name, view in counts.items()}
    for name, part in parts.items():
        part.obs["depth"] = depths[name]
    mudata.MuData(parts).write(tmp_path / "x.h5mu")
    model = pg.GFA(4, likelihoods=dict.fromkeys(VIEWS, "negative_binomial"))
    fit = model.fit(tmp_path / "x.h5mu", groups="batch", offsets=dict.fromkeys(VIEWS, "depth"))
    assert_same_fit(fit, model.fit(counts, groups=OBS["batch"], offsets=depths))
    assert set(fit.associate(["age", "view2:depth"])["variable"]) == {"age", "view2:depth"}
    with pytest.raises(pg.InputError, match=r"views differ in 'depth'.*'view1:depth'"):
        model.fit(mudata.MuData(parts), offsets="depth")


def test_data_sets_that_share_their_features_are_one_table():
    data = mudata.MuData({"early": cells(X[:25]), "late": cells(X[25:].iloc[:, ::-1])}, axis=1)
    fit = pg.GFA().fit(data, groups="modality")
    assert_same_fit(fit, pg.GFA().fit(X, groups=np.arange(60) < 25))
    fit.annotate(data)
    np.testing.assert_array_equal(data.varm["LFs"], fit.loadings["view1"].loc[data.var_names])


def test_a_mixture_takes_one_table():
    with pytest.raises(pg.InputError, match="one table"):
        pg.MixtureGGM().fit(mudata.MuData({"a": cells(X), "b": cells(Y)}))


def test_a_mixtures_results_go_back_by_name(tmp_path):
    truth = pg.simulate_mixture((70, 50), 6, shift=2.5)
    x = truth.data.rename(index=str)
    data = anndata.AnnData(x, x[[]].assign(kind=np.where(truth.labels, "b", "a")))
    data.var["highly_variable"] = np.arange(6) > 0
    fit = pg.MixtureGGM().fit(data[10:], labels="kind")
    data = data[::-1, ::-1].copy()
    data.varp["partial_correlations_5"] = np.eye(6)
    fit.annotate(data)
    data.write_h5ad(tmp_path / "x.h5ad")
    assert data.obs["subgroup"].tolist()[:110] == data.obs["kind"].tolist()[:110]
    assert data.obs["subgroup"][110:].isna().all()
    np.testing.assert_array_equal(
        data.obsm["subgroup_probabilities"], fit.responsibilities.reindex(data.obs_names)
    )
    np.testing.assert_array_equal(data.varm["subgroup_means"], fit.means.T.reindex(data.var_names))
    assert sorted(data.varp) == ["partial_correlations_0", "partial_correlations_1"]
    edges = fit.edges.query("group == 1")
    network = pd.DataFrame(data.varp["partial_correlations_1"].toarray(), data.var_names, data.var_names)
    assert np.count_nonzero(network) == 2 * len(edges) > 0
    for edge in edges.itertuples():
        assert network.loc[edge.source, edge.target] == pytest.approx(edge.partial_correlation)
