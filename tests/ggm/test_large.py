"""Rows read in pieces, passes on a device, Ctrl-C and refusals, against the plain fit in memory."""

import itertools
import signal
import tracemalloc
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import probgm as pg
from probgm.data import memory, sources
from probgm.ggm.data import prepare
from probgm.ggm.em import solver
from probgm.ggm.em.rows import Rows
from probgm.ggm.selection import candidates, search
from probgm.ggm.selection import solve as fitting
from probgm.inference.passes import Placement

N = 400


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    monkeypatch.setattr(sources, "SMALL_CELLS", 1)


def simulate(n=N, p=8, missing=0.0):
    drawn = pg.simulate_mixture((n * 5 // 8, n * 3 // 8), p, shift=2.0, seed=1)
    values = 1e4 + 7 * drawn.data.to_numpy()
    values[np.random.default_rng(0).random(values.shape) < missing] = np.nan
    return values, drawn.labels.to_numpy()


def assert_same(fit, reference, atol=1e-6):
    assert fit.converged
    assert fit.n_groups == reference.n_groups > 1
    assert fit.objective == pytest.approx(reference.objective, abs=atol)
    np.testing.assert_array_equal(fit.precisions != 0, reference.precisions != 0)
    np.testing.assert_allclose(fit.precisions, reference.precisions, atol=atol)
    pd.testing.assert_frame_equal(fit.means, reference.means, rtol=0, atol=10 * atol)
    pd.testing.assert_frame_equal(fit.responsibilities, reference.responsibilities, atol=10 * atol)


@pytest.mark.parametrize(("kind", "missing"), [("npy", 0.0), ("npy", 0.1), ("hdf5", 0.0), ("zarr", 0.0)])
def test_files_give_the_answer_in_memory(tmp_path, kind, missing):
    values = simulate(missing=missing)[0]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        if kind == "npy":
            np.save(tmp_path / "x", values)
            stored = np.load(tmp_path / "x.npy", mmap_mode="r")
        elif kind == "hdf5":
            stored = file.create_dataset("x", data=values, chunks=(50, 3))
        else:
            stored = zarr.create_array(tmp_path / "x", data=values, chunks=(N // 2, 20))
        fit, reference = pg.MixtureGGM().fit(stored), pg.MixtureGGM().fit(values)
        assert fit.data.values.size == 0
        assert_same(fit, reference)
        assert fit.summary() == reference.summary()


@pytest.mark.parametrize(
    "model",
    [
        pg.MixtureGGM(3, scale=False),
        pg.MixtureGGM(3, lambdas=(0.1, 0.1, 1.0)),
        pg.MixtureGGM(2, fusion=False),
    ],
    ids=["unscaled", "lambdas", "two"],
)
def test_a_sparse_matrix_under_other_settings(model):
    values = simulate()[0] - 1e4
    values[np.abs(values) < 0.5] = 0
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        assert_same(model.fit(sparse.csc_array(values)), model.fit(values))


@pytest.mark.parametrize("known", [0.1, 1.0])
def test_known_labels_and_names(known):
    values, groups = simulate()
    frame = pd.DataFrame(values, [f"s{n}" for n in range(N)], list("abcdefgh"))
    labels = pd.Series(groups, frame.index).map({0: "sick", 1: "ill"}).sample(frac=known, random_state=0)
    fit, reference = (pg.MixtureGGM().fit(frame, labels=labels, stream=stream) for stream in (True, False))
    assert_same(fit, reference)
    assert list(fit.classes) == ["sick", "ill"]


def test_useless_rows_and_columns_are_set_aside_as_in_memory():
    values = simulate()[0]
    values = np.column_stack([np.full(N, np.nan), values, np.full(N, 0.1), values[:, 1] - 2 * values[:, 4]])
    values[5], values[300, 3] = np.nan, 1e90
    with pytest.warns(pg.FitWarning):
        fit, reference = pg.MixtureGGM().fit(values, stream=True), pg.MixtureGGM().fit(values)
    assert len(fit.notes) == 5
    assert fit.notes == reference.notes
    assert_same(fit, reference)


def test_duplicates_are_reported():
    values = simulate()[0]
    with pytest.warns(pg.FitWarning, match="every copy counts"):
        pg.MixtureGGM().fit(np.vstack([values, values[:3]]), stream=True)


def test_a_search_from_a_pilot_ends_at_the_answer_in_memory_and_copies_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CELLS", 20_000)
    monkeypatch.setattr(prepare, "PILOT_ROWS", 1500)
    monkeypatch.setattr(search, "_SEARCH_ROWS", 500)
    values, peaks = simulate(64_000, 10)[0], []
    reference = pg.MixtureGGM(3).fit(values)
    np.save(tmp_path / "x", values)
    for rows in (4000, None):
        tracemalloc.start()
        fit = pg.MixtureGGM(3).fit(np.load(tmp_path / "x.npy", mmap_mode="r")[:rows])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < values[4000:].nbytes / 4
    assert_same(fit, reference, atol=1e-3)


def test_a_rare_label_and_a_rare_value_are_not_lost_with_the_pilot(monkeypatch):
    monkeypatch.setattr(prepare, "PILOT_ROWS", 200)
    values, labels = simulate(4000)
    labels = labels.copy()
    labels[1001:1005] = 2
    rare = np.zeros(4000)
    rare[77] = 1
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.MixtureGGM().fit(np.column_stack([values, rare]), labels=labels, stream=True)
    assert not fit.data.pieces.pilot.values[:, -1].any()
    assert len(fit.variables) == 9
    np.testing.assert_allclose(fit.weights, np.bincount(labels) / 4000)


def test_a_streamed_fit_has_intervals_and_is_saved(tmp_path):
    values = simulate(missing=0.05)[0]
    fit, reference = pg.MixtureGGM(3).fit(values, stream=True), pg.MixtureGGM(3).fit(values)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, pg.load(tmp_path / "fit.nc")):
        assert_same(each, reference)
        pd.testing.assert_frame_equal(each.intervals(), reference.intervals(), atol=1e-6)
        assert each.diagnose().findings[0].status == "ok"


def test_what_needs_the_data_in_memory_is_refused(tmp_path):
    values = sparse.csr_array(simulate()[0])
    for settings, method in [
        ({}, "svi"),
        ({"criterion": "holdout"}, "closed_form"),
    ]:
        with pytest.raises(pg.InputError, match="stream=False"):
            pg.MixtureGGM(**settings).fit(values, method=method)
    fit = pg.MixtureGGM().fit(values)
    for call in (fit.numpyro_model, fit.stability, lambda: fit.save(tmp_path / "x.nc", include_data=True)):
        with pytest.raises(pg.InputError, match="stream=False"):
            call()
    assert pg.MixtureGGM(1, transform="rank").fit(values, stream=False).has_data


def test_bad_values_are_named_by_their_place_in_the_whole_table():
    values = simulate()[0]
    values[271, 4] = -np.inf
    with pytest.raises(pg.InputError, match=r"infinite value in the data, at sample '271', column 'x5'"):
        pg.MixtureGGM().fit(sparse.csr_array(values))


def test_the_pass_in_jax_agrees_with_numpy_on_missing_values_and_labels():
    values, labels = simulate(120, missing=0.2)
    values[3, 1:] = np.nan
    rows = Rows((values - 1e4) / 7, np.where(np.arange(120) % 5, -1, labels))
    mixture = pg.MixtureGGM().fit(simulate()[0]).mixture
    on_device = Rows(rows.values, rows.labels, placement=Placement.of("cpu", "float64", False))
    (moments, value), (expected, expected_value) = on_device.expect(mixture), rows.expect(mixture)
    assert value == pytest.approx(expected_value, rel=1e-12)
    for name in ("counts", "means", "covariances"):
        np.testing.assert_allclose(getattr(moments, name), getattr(expected, name), atol=1e-10)


def test_a_fit_in_jax_agrees_with_numpy_and_is_single_only_on_request():
    import jax

    values, model = simulate(512)[0], pg.MixtureGGM(2, fusion=False)
    exact, double = model.fit(values), model.fit(values, device="cpu")
    single = model.fit(values, device="cpu", precision="float32", stream=True)
    assert_same(double, exact)
    assert_same(single, exact, atol=1e-3)
    assert abs(double.objective - exact.objective) < 1e-10 < abs(single.objective - exact.objective)
    assert not jax.config.jax_enable_x64
    with pytest.raises(pg.InputError, match="finds no TPU here"):
        model.fit(values, device="tpu")


def press_ctrl_c(monkeypatch, owner, name, at):
    """On the call of a function with this number, from 0."""
    function, calls = getattr(owner, name), itertools.count()

    def interrupted(*arguments, **options):
        if next(calls) == at:
            signal.default_int_handler(signal.SIGINT, None)
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", ["starts", "tuning", "last ascent"])
def test_an_interrupted_fit_is_kept_and_goes_on(monkeypatch, stage, stream):
    monkeypatch.setattr(search, "_SEARCH_ROWS", 190)
    values, converge = simulate()[0], fitting._converge
    whole = pg.MixtureGGM().fit(values)

    def converge_with_ctrl_c(*arguments):
        monkeypatch.setattr(fitting, "_converge", converge)
        press_ctrl_c(monkeypatch, solver, "sweep", 1)
        return converge(*arguments)

    if stage == "last ascent":
        monkeypatch.setattr(fitting, "_converge", converge_with_ctrl_c)
    else:
        press_ctrl_c(monkeypatch, candidates.CandidateScorer, "fit" if stage == "starts" else "retune", 2)
    with pytest.warns(pg.FitWarning, match="interrupted.*`init`"):
        stopped = pg.MixtureGGM().fit(values, stream=stream)
    assert stopped.interrupted
    assert not stopped.converged
    path = stopped.path.query("samples == samples.max()")
    assert stopped.n_groups == path["groups"][path["partition_criterion"].idxmin()] > 1
    assert pd.crosstab(stopped.labels, whole.labels).max(axis=1).sum() > 0.95 * N
    resumed = pg.MixtureGGM().fit(values, init=stopped, stream=stream)
    assert resumed.converged
    assert "init" in set(resumed.path["origin"])
    assert resumed.criterion == pytest.approx(whole.criterion, abs=5)


def test_before_any_candidate_there_is_nothing_to_keep(monkeypatch):
    press_ctrl_c(monkeypatch, solver, "sweep", 1)
    with pytest.raises(KeyboardInterrupt):
        pg.MixtureGGM().fit(simulate()[0])


def test_jobs_that_cannot_fit_are_refused_with_the_estimate(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    for wide in (np.broadcast_to(1.0, (1_000_000, 100_000)), sparse.csr_array((1000, 100_000))):
        with pytest.raises(pg.InputError, match=r"100,000 variables needs about [\d.]+ TB of memory"):
            pg.MixtureGGM().fit(wide)
    with pytest.raises(pg.InputError, match=r"about 8.0 GB of memory, and 1.0 GB is available.* pass stream"):
        pg.MixtureGGM().fit(np.broadcast_to(1.0, (5_000_000, 50)))
