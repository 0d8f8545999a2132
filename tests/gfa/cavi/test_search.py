"""Ctrl-C, and jobs that cannot fit in memory."""

import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import probgm as pg
from probgm.data import memory
from probgm.gfa.cavi import acceleration as climb
from probgm.gfa.cavi import problem, search
from probgm.gfa.methods import gibbs


@pytest.fixture(scope="module")
def views():
    return pg.simulate_factors(40, (100, 15), missing=0.1, seed=2).views


def press_ctrl_c(monkeypatch, module, name, at):
    """On the call of a function with this number, from 0."""
    function, calls = getattr(module, name), itertools.count()

    def interrupted(*arguments, **options):
        if next(calls) == at:
            signal.default_int_handler(signal.SIGINT, None)
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, interrupted)


@pytest.mark.parametrize("wide", [0, 10**6])
@pytest.mark.parametrize(("module", "name", "at"), [(climb, "sweep", 2), (search, "new_loadings", 1)])
def test_an_interrupted_fit_is_kept_and_goes_on(views, monkeypatch, module, name, at, wide):
    monkeypatch.setattr(problem, "_WIDE", wide)
    whole = pg.GFA().fit(views)
    press_ctrl_c(monkeypatch, module, name, at)
    with pytest.warns(pg.FitWarning, match="interrupted.*`init`"):
        stopped = pg.GFA().fit(views)
    assert not stopped.converged
    assert stopped.n_factors > 0
    assert stopped.trace[0] < stopped.elbo < whole.elbo
    assert np.isfinite(stopped.factors).all(axis=None)
    assert (stopped.loading_sd["view1"] > 0).all(axis=None)
    resumed = pg.GFA().fit(views, init=stopped)
    assert resumed.converged
    assert resumed.elbo == pytest.approx(whole.elbo, abs=0.5)


def test_an_interrupt_among_filled_holes_gives_an_exact_fit(monkeypatch):
    views = pg.simulate_factors(300, (200, 60), missing=0.2).views
    whole = pg.GFA().fit(views)
    press_ctrl_c(monkeypatch, climb, "sweep", 2)
    with pytest.warns(pg.FitWarning, match="interrupted"):
        stopped = pg.GFA().fit(views)
    assert whole.elbo - 1000 < stopped.elbo < whole.elbo


def test_an_interrupted_restart_leaves_the_finished_one(views, monkeypatch):
    first = pg.GFA().fit(views)
    press_ctrl_c(monkeypatch, search.Search, "begin_at_random", 0)
    with pytest.warns(pg.FitWarning, match="interrupted"):
        stopped = pg.GFA().fit(views, restarts=3)
    assert stopped.elbo == first.elbo


def test_an_interrupted_sampler_leaves_its_start(views, monkeypatch):
    press_ctrl_c(monkeypatch, gibbs, "_run", 0)
    with pytest.warns(pg.FitWarning, match="closed-form fit, from which"):
        stopped = pg.GFA().fit(views, method="gibbs")
    assert (stopped.run.method, stopped.converged) == (pg.ClosedForm(), False)


def test_before_any_sweep_there_is_nothing_to_keep(views, monkeypatch):
    press_ctrl_c(monkeypatch, search, "no_factors", 0)
    with pytest.raises(KeyboardInterrupt):
        pg.GFA().fit(views)


def test_ctrl_c_ends_a_cross_validation(views, monkeypatch):
    press_ctrl_c(monkeypatch, climb, "sweep", 2)
    with pytest.warns(pg.FitWarning, match="interrupted"), pytest.raises(KeyboardInterrupt):
        pg.cross_validate(pg.GFA(), views)


def test_jobs_that_cannot_fit_are_refused_with_the_estimate(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 7e7)
    with pytest.raises(
        pg.InputError, match=r"needs about 120.0 MB of memory, and 70.0 MB is available.* pass stream"
    ):
        pg.GFA().fit(np.broadcast_to(np.arange(10_000.0)[:, None], (10_000, 1000)))
    with pytest.raises(pg.InputError, match=r"Loading view 'view1' needs about 8.0 GB"):
        pg.GFA().fit(sparse.csr_array((100_000, 10_000)), stream=False)
    binary = np.random.default_rng(0).integers(2, size=(10, 20_000))
    with pytest.raises(pg.InputError, match=r"features, .* incomplete or not Gaussian, needs about"):
        pg.GFA(20, likelihoods={"view1": "bernoulli"}).fit(binary)


@pytest.mark.skipif(sys.platform != "linux", reason="limits are read from /proc")
def test_available_memory_respects_a_real_limit():
    script = """
import resource, numpy as np
from probgm.data.memory import available_memory
resource.setrlimit(resource.RLIMIT_DATA, (1 << 31, 1 << 31))
free = int(available_memory())
np.empty(free - (1 << 24), np.uint8)
try:
    np.empty(1 << 31, np.uint8)
except MemoryError:
    print(free)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert 0 < int(output.stdout) < 1 << 31


def test_many_groups_with_holes_give_nearly_the_exact_fit_under_the_looser_bound(monkeypatch):
    rng, groups = np.random.default_rng(0), np.arange(300) % 50
    signal = rng.normal(size=(300, 2)) @ rng.normal(0, 0.7, (2, 40)) + rng.normal(size=(50, 40))[groups]
    values = np.where(rng.random(signal.shape) < 0.15, np.nan, signal + rng.normal(size=signal.shape))
    quick = pg.GFA().fit(values, groups=groups)
    monkeypatch.setattr("probgm.gfa.cavi.latent_missing._MANY_TERMS", 50)
    monkeypatch.setattr("probgm.gfa.posterior.local._FEW_TERMS", 50)
    monkeypatch.setattr("probgm.gfa.data.prepare._FEW_TERMS", 50)
    exact = pg.GFA().fit(values, groups=groups)
    assert (quick.mean_field.problem.relaxed, exact.mean_field.problem.relaxed) == (True, False)
    assert quick.n_factors == exact.n_factors == 2
    np.testing.assert_allclose(*(fit.study.codings["view1"].baseline for fit in (quick, exact)), atol=1e-6)
    np.testing.assert_allclose(quick.noise_variance["view1"], exact.noise_variance["view1"], rtol=0.03)
    assert (quick.signal().mean["view1"] - exact.signal().mean["view1"]).abs().mean().mean() < 0.02
    sizes = [np.linalg.norm(fit.loading_sd["view1"]) for fit in (quick, exact)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.03)
