"""Rows read in pieces, and passes on a device, against the fit in memory."""

import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import probgm as pg
from probgm.data import sources
from probgm.gfa.cavi import add_factors as births
from probgm.gfa.cavi import problem, stream
from probgm.gfa.cavi import solve as fitting
from probgm.gfa.cavi.factors import ViewMoments
from probgm.gfa.cavi.loadings import loadings_at
from probgm.gfa.cavi.stream import StreamedPasses
from probgm.inference.passes import Placement

N = 300


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    monkeypatch.setattr(sources, "SMALL_CELLS", 1)


def simulate(n=N, widths=(14, 9), **design):
    views = pg.simulate_factors(n, widths, shared=2, private=1, seed=3, **design).views
    return {name: view.to_numpy().copy() for name, view in views.items()}


def covariance(fit):
    """Of the signal, which rotations among the factors leave alone."""
    loadings = pd.concat(fit.loadings).to_numpy()
    return loadings @ loadings.T


def assert_same(fit, reference):
    assert fit.converged
    assert fit.n_factors == reference.n_factors > 0
    assert fit.elbo == pytest.approx(reference.elbo, abs=1e-4)
    pd.testing.assert_frame_equal(pd.concat(fit.loadings), pd.concat(reference.loadings), atol=1e-4)
    pd.testing.assert_frame_equal(fit.factors, reference.factors, atol=1e-4)
    pd.testing.assert_frame_equal(fit.factor_sd, reference.factor_sd, atol=1e-4)


def assert_same_optimum(fit, reference, nats=0.3):
    """Reached by another path, and so only to within the tolerance."""
    assert fit.converged
    assert fit.n_factors == reference.n_factors > 0
    assert fit.elbo == pytest.approx(reference.elbo, abs=nats)
    assert np.linalg.norm(covariance(fit) - covariance(reference)) < 0.02 * np.linalg.norm(
        covariance(reference)
    )


@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize("kind", ["npy", "hdf5", "zarr"])
def test_files_give_the_answer_in_memory(tmp_path, kind, missing):
    views = {name: 1e4 + 7 * view for name, view in simulate(missing=missing).items()}
    with h5py.File(tmp_path / "views.h5", "w") as file:
        stored = {}
        for name, view in views.items():
            if kind == "npy":
                np.save(tmp_path / name, view)
                stored[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
            elif kind == "hdf5":
                stored[name] = file.create_dataset(name, data=view, chunks=(50, 3))
            else:
                stored[name] = zarr.create_array(tmp_path / name, data=view, chunks=(70, 20))
        fit = pg.GFA().fit(stored)
        assert not fit.study.samples.views
        assert_same(fit, pg.GFA().fit(views))


@pytest.mark.parametrize(
    ("likelihood", "room"), [("bernoulli", 0), ("negative_binomial", 0), ("poisson", 1e9)]
)
def test_views_with_a_link_stream_whether_or_not_there_is_room_for_the_rows(likelihood, room, monkeypatch):
    monkeypatch.setattr("probgm.gfa.cavi.stream._MOST_KEPT", room)
    model = pg.GFA(likelihoods={"view2": likelihood})
    views = simulate(likelihoods=model.likelihoods, missing=0.05)
    offsets = None if likelihood == "bernoulli" else np.linspace(1, 2, N)
    assert_same_optimum(model.fit(views, offsets=offsets, stream=True), model.fit(views, offsets=offsets))


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_wide_views_grow_their_factors_from_a_sketch(monkeypatch, missing):
    views = simulate(150, (200, 40), missing=missing)
    monkeypatch.setattr(births, "_WHOLE_SIDE", 100)
    assert_same_optimum(pg.GFA().fit(views, stream=True), pg.GFA().fit(views))


def test_a_factor_too_weak_for_the_pilot_is_found_in_all_the_rows(monkeypatch):
    rng = np.random.default_rng(0)
    loadings = rng.choice([-1.0, 1.0], (3, 30)) * [[1], [0.8], [0.14]]
    values = rng.standard_normal((4000, 3)) @ loadings + rng.standard_normal((4000, 30))
    values[rng.random(values.shape) < 0.05] = np.nan
    monkeypatch.setattr(fitting, "_PILOT_CELLS", 0)
    monkeypatch.setattr(fitting, "_LEAST_PILOT_ROWS", 200)
    monkeypatch.setattr(sources, "PIECE_CELLS", 30_000)
    reference = pg.GFA().fit(values)
    assert (pg.GFA().fit(values[::20]).n_factors, reference.n_factors) == (2, 3)
    assert_same_optimum(pg.GFA().fit(values, stream=True), reference, nats=1)


@pytest.mark.parametrize("missing", [0.0, 0.05])
def test_no_copy_of_the_data_is_made(tmp_path, monkeypatch, missing):
    monkeypatch.setattr(sources, "PIECE_CELLS", 30_000)
    monkeypatch.setattr(fitting, "_PILOT_CELLS", 0)
    np.save(tmp_path / "view.npy", simulate(30_000, (100,), missing=missing)["view1"])
    values = np.load(tmp_path / "view.npy", mmap_mode="r")
    pg.GFA().fit(values[:200])  # so that imports are not counted
    tracemalloc.start()
    fit = pg.GFA().fit(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.n_factors == 3
    assert peak < values.nbytes / 4


def test_deferred_statistics_of_wide_views_change_nothing(monkeypatch):
    views = simulate(40, (120, 90))
    views["view1"][:25][np.random.default_rng(0).random((25, 120)) < 0.3] = views["view2"][3, :85] = np.nan
    reference = pg.GFA().fit(views)
    monkeypatch.setattr(problem, "_WIDE", 0)
    fit = pg.GFA().fit(views)
    assert fit.mean_field.problem.deferring == [True, True]
    assert_same(fit, reference)


def test_a_streamed_fit_predicts_and_is_saved(tmp_path):
    views = simulate()
    fit, reference = pg.GFA().fit(views, stream=True), pg.GFA().fit(views)
    new = {"view1": views["view1"][:20]}
    fit.save(tmp_path / "fit.nc")
    for each in (fit, pg.load(tmp_path / "fit.nc")):
        pd.testing.assert_frame_equal(each.predict(new).mean["view2"], reference.predict(new).mean["view2"])
        pd.testing.assert_frame_equal(each.factors, reference.factors, atol=1e-6)
    assert fit.diagnose().findings[0].status == "ok"


def test_what_needs_the_data_in_memory_is_refused(tmp_path):
    views = {name: sparse.csr_array(view) for name, view in simulate().items()}
    for model, method in [
        (pg.GFA(), "svi"),
        (pg.GFA(), "gibbs"),
        (pg.GFA(prior=pg.Horseshoe()), "closed_form"),
    ]:
        with pytest.raises(pg.InputError, match="stream=False"):
            model.fit(views, method=method)
    fit = pg.GFA().fit(views)
    for call in (
        fit.impute,
        fit.signal,
        fit.numpyro_model,
        fit.numpyro_guide,
        lambda: fit.save(tmp_path / "fit.nc", include_data=True),
    ):
        with pytest.raises(pg.InputError, match="stream=False"):
            call()
    assert pg.GFA().fit(views, stream=False).impute().mean["view1"].shape == (N, 14)


def test_a_closed_file_is_reported(tmp_path):
    with h5py.File(tmp_path / "view.h5", "w") as file:
        fit = pg.GFA().fit(file.create_dataset("view", data=simulate()["view1"]))
    assert fit.impute(np.full((1, 14), np.nan)).mean["view1"].notna().all(axis=None)
    with pytest.raises(pg.InputError, match="Keep the file open"):
        _ = fit.factors


@pytest.mark.parametrize(
    "shape", [(256, (14, 9), 0.0), (256, (14, 9), 0.1), (40, (60, 30), 0.0)], ids=["tall", "holes", "wide"]
)
def test_jax_agrees_with_numpy(shape):
    views = simulate(*shape[:2], missing=shape[2])
    fit = pg.GFA(6).fit(views, device="cpu")
    assert_same(fit, pg.GFA(6).fit(views, stream=True))
    assert_same_optimum(fit, pg.GFA(6).fit(views))
    assert fit.impute().mean["view1"].notna().all(axis=None)


def test_jax_agrees_with_numpy_on_binary_and_count_views():
    model = pg.GFA(6, likelihoods={"view1": "poisson", "view2": "bernoulli"})
    views = simulate(128, likelihoods=model.likelihoods)
    assert_same_optimum(model.fit(views, device="cpu"), model.fit(views, stream=True), nats=1e-3)


def test_single_precision_is_only_on_request():
    import jax

    views = simulate(256)
    exact, double, single = (
        pg.GFA(6).fit(views, **options)
        for options in ({}, {"device": "cpu"}, {"device": "cpu", "precision": "float32"})
    )
    assert abs(double.elbo - exact.elbo) < 1e-7 < abs(single.elbo - exact.elbo)
    assert_same_optimum(single, exact)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "finds no TPU here"),
        ({"device": "cuda:0"}, "must be one of 'cpu', 'gpu', 'tpu'"),
        ({"precision": "float32"}, "Give `device`"),
        ({"sharded": True}, "jax.distributed.initialize"),
    ],
)
def test_a_place_that_is_not_there_is_refused(options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.GFA().fit(simulate(), **options)


def test_a_devices_temporaries_do_not_grow_with_the_rows_of_a_narrow_table(monkeypatch):
    """Each incomplete row has its own matrices, which are far larger than its few values."""
    import jax

    monkeypatch.setattr(sources, "PIECE_CELLS", 1 << 24)
    model = pg.GFA(16)
    study = model.prepare(simulate(60_000, missing=0.1))
    posed = problem.pose(study, model.prior, model.noise, True, 16)
    passes = StreamedPasses(study, posed, Placement.of("cpu", "float64", False))
    moments = [
        ViewMoments(block, loadings_at(block, np.zeros((block.size, 17))), np.ones(block.size)).padded(7)
        for block in posed.blocks
    ]
    with jax.enable_x64():
        kernel = jax.jit(stream._sums, static_argnums=0).lower(
            passes.layout, next(passes._pieces()), None, moments, None
        )
        assert kernel.compile().memory_analysis().temp_size_in_bytes < 134e6
