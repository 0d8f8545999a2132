"""Samples in series: against dense Gaussian processes, the declaration, and known truth."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import block_diag, toeplitz
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import probgm as pg
from probgm.gfa.cavi import process
from probgm.gfa.cavi.process import Precisions, Process
from probgm.priors import autoregression, pieces, smooth
from probgm.report.association import associations


def autoregressive(rng, keep, runs, length):
    shocks = rng.normal(size=(runs, length + 60, len(keep)))
    columns = [lfilter([np.sqrt(1 - a**2)], [1, -a], shocks[..., d]) for d, a in enumerate(keep)]
    return np.stack(columns, axis=-1)[:, 60:].reshape(runs * length, -1)


def scan(seed=0, runs=4, length=100, widths=(30, 20), timescales=(1.5, 6, 15), noise=0.5, size=0.6):
    rng = np.random.default_rng(seed)
    z = autoregressive(rng, np.exp(-1 / np.array(timescales)), runs, length)
    views = {
        name: z @ rng.normal(0, size, (z.shape[1], width))
        + autoregressive(rng, [noise] * width, runs, length)
        for name, width in zip("ab", widths, strict=False)
    }
    return views, z, np.tile(np.arange(length), runs), np.repeat(np.arange(runs), length)


def visits(seed=0, subjects=12, each=15):
    """One factor that all subjects share, one of each subject's own, and a white one."""
    rng, series = np.random.default_rng(seed), np.repeat(np.arange(subjects), each)
    times = rng.random(len(series))
    own = np.sin(7 * times + rng.uniform(0, 2 * np.pi, subjects)[series])
    z = np.column_stack([2**0.5 * np.sin(9 * times), 2**0.5 * own, rng.normal(size=len(times))])
    loadings = {name: rng.normal(0, 0.6, (3, 25)) for name in "ab"}
    return {name: z @ w + rng.normal(size=(len(z), 25)) for name, w in loadings.items()}, z, times, series


def matched(truth, fit):
    correlations = np.abs(np.corrcoef(truth.T, fit.factors.T)[: truth.shape[1], truth.shape[1] :])
    rows, columns = linear_sum_assignment(-correlations)
    return fit.factor_names[columns], correlations[rows, columns]


@pytest.fixture(scope="module")
def scanned():
    views, z, times, series = scan()
    return views, z, times, series, pg.GFA().fit(views, times=times, series=series)


@pytest.fixture(scope="module")
def visited():
    views, z, times, series = visits()
    return views, z, times, series, pg.GFA().fit(views, times=times, series=series)


@pytest.fixture
def small_process(monkeypatch):
    """Unequal series, one of them cut, with ties, and more times than knots."""
    monkeypatch.setattr(pieces, "_LENGTHS", (12, 12))
    monkeypatch.setattr(pieces, "_MOST_KNOTS", 9)
    rng, series = np.random.default_rng(0), np.repeat([2, 0, 1, 3], [20, 3, 6, 1])
    layout = pieces.Pieces.of(rng.integers(40, size=(30, 1)) / 4, series)
    bands = np.array([rng.uniform(2, 3, 30), -rng.random(30) * np.append(np.diff(layout.piece) == 0, 0)])
    dense = np.diag(bands[0]) + np.diag(bands[1, :-1], 1) + np.diag(bands[1, :-1], -1)
    return layout, Precisions.of(layout, bands), dense, rng.normal(size=30)


KERNEL = smooth.Kernel(0.8, 0.4, 0.7, 1.5)


def test_a_process_is_the_dense_one(small_process):
    layout, precisions, dense, linear = small_process
    prior = smooth.covariance(KERNEL, layout)[np.ix_(layout.order, layout.order)]
    posterior, found = np.linalg.inv(np.linalg.inv(prior) + dense), Process(KERNEL, precisions, linear)
    np.testing.assert_allclose(found.mean, posterior @ linear)
    np.testing.assert_allclose(found.covariances(1)[0], posterior.diagonal())
    inside = np.flatnonzero(np.diff(layout.piece) == 0)
    np.testing.assert_allclose(found.covariances(1)[1, inside], posterior.diagonal(1)[inside])
    volume = np.linalg.slogdet(np.eye(30) + dense @ prior)[1]
    assert found.evidence == pytest.approx((linear @ posterior @ linear - volume) / 2)
    expected = [prior.sum() / 30, np.vdot(prior, prior) / 30]
    np.testing.assert_allclose(smooth.inflation([KERNEL], layout)[0], expected)


def test_scoring_steps_end_where_the_evidence_is_highest(small_process, monkeypatch):
    monkeypatch.setattr(process, "_SETTLED", 0)
    layout, precisions, dense, _ = small_process
    prior = smooth.covariance(KERNEL, layout)[np.ix_(layout.order, layout.order)]
    linear = dense @ np.random.default_rng(3).multivariate_normal(np.zeros(30), prior + np.linalg.inv(dense))
    kernel, (low, high) = KERNEL, smooth.kernel_bounds(layout)
    low = low._replace(likeness=1e-6)
    for _ in range(300):
        kernel = smooth.Kernel(
            *np.clip(kernel + Process(kernel, precisions, linear).scoring_step() / 2, low, high)
        )
    best = Process(kernel, precisions, linear).evidence
    assert best > Process(KERNEL, precisions, linear).evidence
    for step in np.vstack([np.eye(4), -np.eye(4)]) * 0.01:
        assert (
            Process(smooth.Kernel(*np.clip(kernel + step, low, high)), precisions, linear).evidence
            < best + 1e-6
        )


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_noises_density_is_the_stationary_autoregressions(order):
    lengths, partials = [9, 3, 4, 1, 2], np.array([[0.7], [-0.4], [0.3]])[:order]
    follows = np.concatenate([np.arange(length) > 0 for length in lengths])
    lags = autoregression.Lags.of(follows, np.ones(19, bool), np.ones(19), 3)
    a = autoregression.filters(partials)[:, 0]
    response = lfilter([1], a, np.eye(1, 400)[0])
    covariances = np.correlate(response, response, "full")[399:]
    np.testing.assert_allclose(
        autoregression.autocorrelations(partials)[:, 0], covariances[1 : order + 1] / covariances[0]
    )
    dense = block_diag(
        *(toeplitz(covariances[:n]) if n >= 3 else covariances[0] * np.eye(n) for n in lengths)
    )
    x = np.random.default_rng(0).normal(size=(19, 1))
    squares = (autoregression.coefficients(partials) * lags.products(x, order)).sum()
    density = (lags.log_det(partials)[0] - squares - 19 * np.log(2 * np.pi)) / 2
    assert density == pytest.approx(stats.multivariate_normal(cov=dense).logpdf(x[:, 0]))


def with_known_loadings(fit):
    view = fit.estimate.views["a"]
    view = replace(view, variance=0 * view.variance, noise_shape=np.full(8, 1e12))
    return replace(fit, estimate=replace(fit.estimate, views={"a": view})), view, fit.study.codings["a"]


def dense_parts(fit, n_runs, length, kernels=None):
    """The factors' covariances, and that of each feature's standardised noise, for runs of AR(1) noise."""
    timeline = fit.study.timeline
    layout = pieces.Pieces.of(timeline.points, timeline.series)
    kernels = fit.estimate.dynamics.kernels if kernels is None else kernels
    priors = [smooth.covariance(smooth.Kernel(*kernel), layout) for kernel in kernels]
    keeps = fit.noise_autocorrelation["a"][1]
    return priors, [np.kron(np.eye(n_runs), toeplitz(keep ** np.arange(length))) for keep in keeps]


@pytest.mark.parametrize("timescales", [(5,), (1, 12)])
def test_new_series_have_the_dense_models_factors_and_density(timescales):
    design = {"runs": 2, "length": 60, "widths": (8,), "timescales": timescales, "size": 1.5}
    views, _, times, series = scan(0, **design)
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.GFA(len(timescales), noise=pg.GammaNoise(outliers=False)).fit(
            views, times=times, series=series
        )
    # With the loadings known, and the training samples replaced by themselves, the answer is a dense one.
    fit, view, coding = with_known_loadings(fit)
    priors, noises = dense_parts(fit, 2, 60)
    loadings, y = view.mean[:, 1:], ((views["a"] - coding.mean) / coding.scale - view.mean[:, 0]).T.ravel()
    signals = [np.kron(np.outer(w, w), prior) for w, prior in zip(loadings.T, priors, strict=True)]
    whole = sum(signals) + block_diag(*(each / tau for each, tau in zip(noises, view.noise, strict=True)))
    weights = np.linalg.solve(whole, y).reshape(8, -1)
    expected = np.column_stack([prior @ (w @ weights) for w, prior in zip(loadings.T, priors, strict=True)])
    assert fit.n_factors == len(timescales)
    np.testing.assert_allclose(fit.transform(views, times=times, series=series), expected, atol=2e-3)
    density = stats.multivariate_normal(cov=whole).logpdf(y) / 120 - np.log(coding.scale).sum()
    assert fit.score(views, times=times, series=series) == pytest.approx(
        density, abs=[1e-8, 0.02][len(timescales) - 1]
    )


def test_the_declaration_is_the_dense_model_and_the_solver_finds_its_factors():
    import jax
    from numpyro import handlers
    from numpyro.infer.util import compute_log_probs, log_density

    views, _, times, series = scan(1, 2, 60, (8,), (5,), 0.6, 1.5)
    fit = pg.GFA(noise=pg.GammaNoise(outliers=False)).fit(views, times=times, series=series)
    known, view, coding = with_known_loadings(fit)
    values = fit.parameters | {"z": known.transform(views, times=times, series=series).to_numpy()}
    kernels = np.column_stack([values[f"factors.{name}"] for name in smooth.Kernel._fields])
    (prior,), noises = dense_parts(fit, 2, 60, kernels)
    noise = views["a"] - coding.mean - coding.scale * (view.mean[:, 0] + values["z"] @ values["a.w"].T)
    pairs = zip(noise.T, noises, coding.scale**2 / view.noise, strict=True)
    with jax.enable_x64():
        model = handlers.seed(fit.numpyro_model(), 0)
        terms = compute_log_probs(model, (), {}, values)[0]
        slope = jax.jit(jax.grad(lambda z: log_density(model, (), {}, values | {"z": z})[0]))(values["z"])
    assert float(terms["z"]) == pytest.approx(stats.multivariate_normal(cov=prior).logpdf(values["z"][:, 0]))
    assert float(terms["a.y"]) == pytest.approx(
        sum(stats.multivariate_normal(cov=c * v).logpdf(e) for e, c, v in pairs)
    )
    assert np.abs(np.asarray(slope)).max() < 1e-5


def test_a_scan_has_its_factors_timescales_and_noise(scanned):
    views, z, _, _, fit = scanned
    with pytest.warns(pg.FitWarning, match="neighbouring rows"):
        plain = pg.GFA().fit(views)
    names, correlations = matched(z, fit)
    assert fit.n_factors == 3
    # They share their views, so only their timescales tell them apart.
    assert correlations.mean() > 0.9 > 0.85 > matched(z, plain)[1].mean()
    np.testing.assert_allclose(np.log(fit.timescales[names]), np.log([1.5, 6, 15]), atol=0.55)
    assert [table.shape for table in fit.noise_autocorrelation.values()] == [(30, 1), (20, 1)]
    assert fit.noise_autocorrelation["a"][1].mean() == pytest.approx(0.5, abs=0.03)
    assert fit.noise_variance["a"].mean() == pytest.approx(1, abs=0.06)
    assert fit.diagnose().trustworthy


def test_the_order_of_the_noise_is_chosen_for_each_view():
    shocks = np.random.default_rng(0).normal(size=(3, 500, 12))
    views = {"white": shocks[0], "one": lfilter([1], [1, 0.6], shocks[1], axis=0)}
    views["two"] = lfilter([1], [1, -0.5, 0.4], shocks[2], axis=0)
    fit = pg.GFA().fit(views, times=np.arange(500))
    found = [table.mean().to_numpy() for table in fit.noise_autocorrelation.values()]
    assert fit.n_factors == 0
    for own, true in zip(found, ([0], [-0.6], [0.357, -0.221]), strict=True):
        np.testing.assert_allclose(own, true, atol=0.04, strict=False)
        assert len(own) == len(true)


def test_serial_noise_makes_no_factor_once_declared_and_is_a_problem_until_then():
    noise = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(600, 90)), axis=0)
    views = {"a": noise[:, :50], "b": noise[:, 50:]}
    assert pg.GFA().fit(views, series=np.zeros(600)).n_factors == 0
    with pytest.warns(pg.FitWarning, match="neighbouring rows.*times"):
        assert not pg.GFA().fit(views).diagnose().trustworthy


def test_a_cohort_sorted_by_class_is_no_series():
    rng, classes = np.random.default_rng(0), np.repeat(np.arange(4), 15)
    views = {name: rng.normal(size=(4, 40))[classes] + rng.normal(size=(60, 40)) for name in "ab"}
    assert pg.GFA().fit(views).diagnose().table().loc["serial_correlation", "status"] == "ok"


def test_time_changes_nothing_for_independent_samples():
    views = pg.simulate_factors(waves=0, seed=1).views
    plain, timed = pg.GFA().fit(views), pg.GFA().fit(views, series=np.arange(100) // 25)
    pd.testing.assert_frame_equal(timed.factors, plain.factors)
    assert (timed.timescales == 0).all()
    assert (timed.interpolate([3.5], 0).factors == 0).all(axis=None)


def test_visits_tell_shared_from_own_and_white_factors(visited):
    _, z, _, _, fit = visited
    names, correlations = matched(z, fit)
    shared, own, white = (fit.processes.loc[name] for name in names)
    assert correlations.min() > 0.95
    assert (shared["likeness"] > 0.9, own["likeness"] < 0.2, white["timescale"]) == (True, True, 0)


def test_rows_may_come_in_any_order_and_times_may_be_dates(visited):
    views, _, times, series, fit = visited
    rows = np.random.default_rng(1).permutation(len(times))
    dates = pd.Timestamp("2020-03-01", tz="Europe/Paris") + pd.to_timedelta(100 * times[rows], unit="D")
    other = pg.GFA().fit({name: y[rows] for name, y in views.items()}, times=dates, series=series[rows])
    np.testing.assert_allclose(other.factors, fit.factors.iloc[rows], atol=0.03)
    np.testing.assert_allclose(other.timescales, 100 * fit.timescales, rtol=0.05)
    with pytest.raises(pg.InputError, match="were dates"):
        other.interpolate([0.5])


def test_missing_visits_are_imputed_and_interpolated_with_honest_intervals(visited):
    views, _, times, series, whole = visited
    held = np.arange(len(times)) % 5 == 2
    kept = pg.GFA().fit(
        {name: y[~held] for name, y in views.items()}, times=times[~held], series=series[~held]
    )
    found = kept.interpolate(times[held], series[held])
    errors = found.mean["a"].to_numpy() - views["a"][held]
    assert (errors**2).mean() < 0.75 * views["a"].var(axis=0).mean()
    assert 0.86 < (np.abs(errors) < 1.645 * found.sd["a"].to_numpy()).mean() < 0.94
    with pytest.warns(pg.FitWarning, match="have no data"):
        emptied = pg.GFA().fit(
            {n: np.where(held[:, None], np.nan, y) for n, y in views.items()}, times=times, series=series
        )
    np.testing.assert_allclose(emptied.impute().mean["a"][held], found.mean["a"], atol=0.3)
    # At a training sample's own time, all but its white part comes back.
    smooth_ones = whole.timescales > 0
    again = whole.interpolate(times, series).factors
    assert (again.corrwith(whole.factors)[smooth_ones] > 0.98).all()


def test_a_new_series_gets_what_all_series_share(visited):
    _, z, _, _, fit = visited
    (shared, own, _), grid = matched(z, fit)[0], np.linspace(0.05, 0.95, 30)
    found = fit.interpolate(grid)
    assert abs(np.corrcoef(found.factors[shared], np.sin(9 * grid))[0, 1]) > 0.99
    assert found.factor_sd[shared].max() < 0.35 < 0.85 < found.factor_sd[own].min()


def test_gaps_holes_and_a_wild_sample_leave_a_scans_answer(scanned):
    views, z, times, series, _ = scanned
    rng = np.random.default_rng(1)
    kept = rng.random(len(z)) > 0.05
    views = {name: np.where(rng.random(y.shape) < 0.1, np.nan, y)[kept] for name, y in views.items()}
    views["a"][50] = 30 * rng.normal(size=30)
    views["b"][200:230] = np.nan
    with pytest.warns(pg.FitWarning, match="50"):
        fit = pg.GFA().fit(views, times=times[kept], series=series[kept])
    assert fit.n_factors == 3
    assert matched(z[kept], fit)[1].min() > 0.9
    assert fit.noise_autocorrelation["a"][1].mean() == pytest.approx(0.5, abs=0.06)


def test_counts_in_time():
    _, z, times, series = visits(2)
    rng = np.random.default_rng(0)
    depths = rng.lognormal(0, 0.5, len(z))
    counts = {"a": rng.poisson(depths[:, None] * np.exp(z @ rng.normal(0, 0.4, (3, 60)) - 0.5))}
    model, side = pg.GFA(likelihoods={"a": "poisson"}), {"times": times, "series": series}
    fit, plain = model.fit(counts, offsets=depths, **side), model.fit(counts, offsets=depths)
    assert fit.n_factors == 3
    assert matched(z, fit)[1].min() > 0.9 > matched(z, plain)[1].min()
    np.testing.assert_allclose(fit.transform(counts, offsets=depths, **side), fit.factors, atol=0.15)
    assert fit.score(counts, offsets=depths, **side) > plain.score(counts, offsets=depths)


def test_coordinates_in_space():
    rng = np.random.default_rng(0)
    places = pd.DataFrame(rng.random((150, 2)), columns=["x", "y"])
    z = np.column_stack([2 * np.sin(5 * places["x"]) * np.cos(4 * places["y"]), rng.normal(size=150)])
    fit = pg.GFA().fit({"a": z @ rng.normal(0, 0.4, (2, 40)) + rng.normal(size=(150, 40))}, times=places)
    (field, white), correlations = matched(z, fit)
    assert correlations[0] > 0.97
    assert fit.timescales[white] == 0 < fit.timescales[field]
    new = pd.DataFrame(rng.random((40, 2)), columns=["y", "x"])
    truth = np.sin(5 * new["x"]) * np.cos(4 * new["y"])
    assert abs(fit.interpolate(new).factors[field].corr(truth)) > 0.95


def test_cross_validation_keeps_series_whole_and_prefers_time(scanned):
    views, _, _, series, _ = scanned
    timed = pg.cross_validate(pg.GFA(), views, 2, series=series)
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        plain = pg.cross_validate(pg.GFA(), views, 2, blocks=series)
    assert timed["samples"].tolist() == [200, 200]
    assert (timed["score"] > plain["score"] + 5).all()


def test_the_whole_result_is_kept(scanned, tmp_path):
    views, _, times, _, fit = scanned
    fit.save(tmp_path / "fit.nc")
    loaded, side = pg.load(tmp_path / "fit.nc"), {"times": times[:50], "series": ["new"] * 50}
    new = {"a": views["a"][:50]}
    pd.testing.assert_frame_equal(loaded.processes, fit.processes)
    pd.testing.assert_frame_equal(loaded.times, fit.times)
    pd.testing.assert_frame_equal(loaded.predict(new, **side).mean["b"], fit.predict(new, **side).mean["b"])
    pd.testing.assert_frame_equal(loaded.interpolate([3.5], 1).sd["a"], fit.interpolate([3.5], 1).sd["a"])
    turned, fewer = fit.rotate(), fit.select(fit.variance_explained.max().min() + 1e-6)
    pd.testing.assert_frame_equal(turned.interpolate([3.5], 1).mean["a"], fit.interpolate([3.5], 1).mean["a"])
    pd.testing.assert_series_equal(fewer.timescales, fit.timescales[fewer.factor_names])
    assert "log_likelihood" not in fit.to_arviz(5).children
    with pytest.raises(pg.InputError, match="mix timescales"):
        _ = turned.timescales


def test_tests_against_block_labels_hold_their_level(scanned):
    _, z, _, _, fit = scanned
    blocks = np.random.default_rng(0).integers(3, size=(40, 100)).repeat(10, axis=0)
    labels = pd.DataFrame(blocks).map("abc".__getitem__).add_prefix("label")
    for each in (fit, fit.rotate()):
        assert (each.associate(labels)["p_value"] < 0.05).mean() < 0.09
    assert (associations(fit.factors, labels, {})["p_value"] < 0.05).mean() > 0.3
    assert fit.associate(pd.Series(z[:, 1] > 0, name="stimulus"))["significant"].any()


def test_jittered_times_keep_serial_noise_and_irregular_ones_warn_of_it():
    views, _, times, series = scan(runs=8, length=30, noise=0.7, timescales=(2, 8))
    rng = np.random.default_rng(0)
    fit = pg.GFA().fit(views, times=times + np.tile(rng.uniform(-0.2, 0.2, 30), 8), series=series)
    assert (fit.n_factors, fit.diagnose().trustworthy) == (2, True)
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.GFA(2).fit(views, times=np.tile(rng.lognormal(0, 2, 30).cumsum(), 8), series=series)
    assert "only at equal steps" in fit.diagnose().table().loc["serial_correlation", "message"]


def test_new_samples_keep_the_fits_step_and_need_its_kind_of_times(scanned):
    views, _, _, _, fit = scanned
    rows = np.random.default_rng(0).permutation(400)
    # Shuffled, they would do far worse than alone if they counted as one step apart.
    new = {name: np.tile(y[rows], (2, 1)) for name, y in views.items()}
    assert fit.score(new, times=100.0 * np.arange(800), series=np.full(800, 9)) > fit.score(new) - 3
    with pytest.raises(pg.InputError, match="The fit had times"):
        fit.transform(views, series=np.zeros(400))


@pytest.mark.parametrize("seed", [0, 1])
def test_next_to_no_noise_is_not_made_serial(seed):
    rng = np.random.default_rng(seed)
    z = autoregressive(rng, [0.9, 0.5], 3, 40)
    views = {name: z @ rng.normal(size=(2, 12)) + 0.01 * rng.normal(size=(120, 12)) for name in "ab"}
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.GFA().fit(views, series=np.arange(120) // 40)
    assert not pd.concat(fit.noise_autocorrelation).any(axis=None)


def test_plots_summary_and_report(scanned, visited, tmp_path):
    import matplotlib.pyplot as plt

    fit, series = scanned[-1], scanned[3]
    ax = fit.plot.time_course([0], series=[0, 2])
    assert [len(line.get_xdata()) for line in ax.lines if len(line.get_xdata()) > 2] == [100, 100]
    np.testing.assert_allclose(6 * ax.lines[-1].get_ydata(), fit.factors["factor1"][series == 2])
    assert len(visited[-1].plot.time_course().lines) == 3 * 12
    plt.close("all")
    assert "autocorrelation at one step is about 0.49" in fit.summary()
    assert "The largest factors in time" in fit.report(tmp_path / "report.html").read_text()
    assert fit.stability(2)["cosine"].min() > 0.9


def test_the_command_takes_times_as_dates_and_series(visited, tmp_path, monkeypatch):
    from click.testing import CliRunner

    from probgm.cli import main

    views, _, times, series, fit = visited
    monkeypatch.chdir(tmp_path)
    names = pd.Index([f"s{n}" for n in range(len(times))], name="sample")
    for name, view in views.items():
        pd.DataFrame(view, names).add_prefix("gene").to_csv(f"{name}.csv")
    dates = (pd.Timestamp("2021-01-01") + pd.to_timedelta(100 * times, unit="D")).round("s")
    pd.DataFrame({"date": dates, "subject": series}, names).to_csv("info.csv")
    side = ["--times", "info.csv:date", "--series", "info.csv:subject"]
    for arguments in (
        ["gfa", "a.csv", "b.csv", "-o", "fit", "--plots", "none"],
        ["predict", "fit", "a.csv", "-o", "new"],
    ):
        result = CliRunner().invoke(main, arguments + side)
        assert result.exit_code == 0, result.output
    np.testing.assert_allclose(pd.read_csv("fit/processes.csv")["timescale"], 100 * fit.timescales, rtol=0.05)


def test_a_users_prior_is_told_the_times(visited):
    import numpyro.distributions as dist

    told = []

    class Trend(pg.FactorPrior):
        def factors(self, samples):
            told.append(samples)
            return dist.Normal(0, 1 + samples.times)

    views, _, times, series, _ = visited
    from numpyro import handlers

    handlers.seed(pg.GFA(2, factor_prior=Trend()).declare, 0)(views, times=times, series=series + 7)
    np.testing.assert_array_equal(
        np.column_stack([told[0].times, told[0].series]), np.column_stack([times, series])
    )


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (pg.GFA(), {"times": ["noon"] * 100}, "not finite numbers or dates: 'noon'"),
        (pg.GFA(), {"times": np.where(np.arange(100) == 3, np.nan, 1)}, "no value in times"),
        (pg.GFA(), {"series": np.zeros(99)}, "99 rows in series"),
        (pg.GFA(), {"series": np.zeros(100), "stream": True}, "in memory"),
        (pg.GFA(), {"series": np.zeros(100), "method": "nuts"}, "closed_form"),
        (pg.GFA(prior=pg.Horseshoe()), {"series": np.zeros(100)}, "need the prior ARD"),
        (pg.GFA(factor_prior=pg.SmoothFactors()), {}, "when each sample was taken"),
    ],
)
def test_refusals(model, options, words):
    with pytest.raises(pg.InputError, match=words):
        model.fit(pg.simulate_factors().views, **options)
