"""A user's own component, against SciPy, NumPyro and the truth."""

from dataclasses import dataclass

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import probgm as pg
from probgm.data import sources
from probgm.ggm.components import GaussianComponent
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.solver import State, initial, solve
from probgm.ggm.em.state import Moments
from probgm.ggm.posterior.networks import partial_correlations
from probgm.ggm.selection.solve import base_objective
from probgm.inference.passes import Placement

DF = 5


@dataclass(frozen=True)
class Declared(pg.Component):
    """Student's t, whose precision matrix is `stretch` times the usual one."""

    df: float = DF
    stretch: float = 1.0

    def log_density(self, distance, p):
        xp, half, width = distance.__array_namespace__(), (self.df + p) / 2, self.df * self.stretch
        constant = gammaln(half) - gammaln(self.df / 2) - p / 2 * np.log(np.pi * width)
        return constant - half * xp.log1p(distance / width)


class Student(Declared):
    def scale_weights(self, distance, p):
        return (self.df + p) / (self.df * self.stretch + distance)


def heavy(sizes, p, seed=0, missing=0.0, shift=2.5):
    truth, rng = (
        pg.simulate_mixture(sizes, p, shift=shift, shared=0, seed=seed),
        np.random.default_rng([seed, 1]),
    )
    centres = truth.means[truth.labels]
    x = centres + (truth.data - centres) / np.sqrt(rng.gamma(DF / 2, 2 / DF, (len(centres), 1)))
    return truth, x.mask(rng.random(x.shape) < missing)


def log_joint(x, weights, means, precisions):
    """(n, K), from SciPy's marginal of each row's observed values."""
    shapes, rows = np.linalg.inv(precisions), []
    for row in np.asarray(x):
        seen = ~np.isnan(row)
        each = zip(np.asarray(means)[:, seen], shapes[:, seen][:, :, seen], strict=True)
        rows.append([stats.multivariate_t.logpdf(row[seen], mean, shape, DF) for mean, shape in each])
    return np.log(np.asarray(weights)) + rows


TRUTH, X = heavy((400, 300), 8)
INCOMPLETE = heavy((400, 300), 8, missing=0.1)[1]
SMALL_TRUTH, SMALL = heavy((300, 200), 3, shift=8)


@pytest.fixture(scope="module")
def fit():
    return pg.MixtureGGM(components=Student()).fit(X * 3 + 1)


@pytest.mark.filterwarnings("ignore::probgm.FitWarning")
def test_heavy_tails_are_not_taken_for_subgroups(fit, edge_f1):
    assert (
        fit.n_groups
        == 2
        < pg.MixtureGGM(components="gaussian", transform=False, criterion="bic").fit(X).n_groups
    )
    assert adjusted_rand_score(TRUTH.labels, fit.labels) > 0.95
    assert edge_f1(fit, TRUTH) > 0.75
    assert not any("fit no subgroup" in note or "skewed" in note for note in fit.notes)
    assert "Student(df=5" in fit.summary()


def test_only_samples_beyond_the_components_tails_are_named():
    x = np.vstack([X, np.full(8, 25.0), np.full(8, 1e6)])
    assert "'700', '701'" in pg.MixtureGGM().prepare(x).warnings[0]
    assert "'700'" not in pg.MixtureGGM(components=Student()).prepare(x).warnings[0]


def test_gaussian_data_give_the_same_subgroups_and_networks(clear, clear_fit, edge_f1):
    found = pg.MixtureGGM(components=Student()).fit(clear[1])
    assert adjusted_rand_score(clear[0].labels, found.labels) > 0.98
    assert edge_f1(found, clear[0]) > edge_f1(clear_fit, clear[0]) - 0.1


def test_scores_and_responsibilities_are_scipys(fit):
    new = INCOMPLETE.iloc[:30] * 3 + 1
    expected = log_joint(new, fit.weights, fit.means, fit.precisions)
    np.testing.assert_allclose(fit.score_samples(new), logsumexp(expected, axis=1))
    np.testing.assert_allclose(fit.predict_proba(new), softmax(expected, axis=1), atol=1e-10)
    pd.testing.assert_frame_equal(fit.responsibilities, fit.predict_proba(X * 3 + 1))
    assert fit.score_samples(new.iloc[:1] * np.nan).item() == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("stretch", [1, 0.2, 5])
def test_em_finds_the_maximum_likelihood(stretch):
    x = heavy([150], 2)[1].to_numpy(copy=True)
    x[:20, 1] = np.nan

    def loss(v):
        root = np.array([[v[2], 0], [v[3], v[4]]])
        whole = stats.multivariate_t.logpdf(x[20:], v[:2], root @ root.T, DF).sum()
        return -whole - stats.t.logpdf(x[:20, 0], DF, v[0], abs(v[2])).sum()

    best = minimize(loss, [2, 2, 1, 0, 1])
    settings = {"lambdas": (0, 0, 0), "base_priors": False, "scale": False, "tolerance": 1e-13}
    found = pg.MixtureGGM(1, components=Student(DF, stretch), **settings).fit(x, labels=[0] * 150)
    assert len(found.data.fitted) == 150
    assert 150 * found.objective == pytest.approx(-best.fun, abs=1e-5)
    np.testing.assert_allclose(found.means.loc[0], best.x[:2], atol=1e-4)


@pytest.mark.parametrize("stretch", [1, 0.2])
def test_the_objective_never_falls(stretch):
    rows = Rows(INCOMPLETE.to_numpy()[:200], None, Student(DF, stretch))
    moments = Moments.of(X.to_numpy()[:200].T, np.random.default_rng(0).dirichlet(np.full(3, 0.1), 200).T)
    objective = base_objective(pg.MixtureGGM(), rows)
    start = initial(moments, objective)
    objective = objective.at(pg.Lambdas(0.05, 0.03, 0.3, 0.02), start, moments)
    trace = solve(State.at(start, rows), rows, objective, 1e-10, 40, 0)[0].trace
    assert np.diff(trace).min() > -1e-12
    assert trace[-1] > trace[0] + 0.05


def test_the_declaration_has_numpyros_density_and_the_solvers_objective():
    model = pg.MixtureGGM(2, lambdas=(0, 0, 0), scale=False, base_priors=False, components=Declared())
    x, truth = SMALL.to_numpy()[:15], SMALL_TRUTH
    values = {"weights": np.array([0.7, 0.3]), "means": truth.means, "precisions": truth.precisions}
    fit = pg.MixtureGGM(components=Student()).fit(INCOMPLETE)
    with jax.enable_x64(True):
        each = dist.MultivariateStudentT(DF, truth.means, np.linalg.cholesky(np.linalg.inv(truth.precisions)))
        expected = logsumexp(each.log_prob(x[:, None]), b=values["weights"], axis=1).sum()
        assert float(jax.jit(lambda v: log_density(model.declare, (x,), {}, v)[0])(values)) == pytest.approx(
            expected
        )
        declared = float(jax.jit(lambda v: log_density(fit.numpyro_model(), (), {}, v)[0])(fit.parameters))
    assert declared / len(fit.data.fitted) == pytest.approx(fit.objective, abs=1e-10)


def test_streams_and_devices_give_the_answer_in_memory(monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CELLS", 1)
    model, x = pg.MixtureGGM(2, fusion=False, components=Student()), INCOMPLETE.iloc[:256]
    held, streamed = model.fit(x), model.fit(x, stream=True)
    np.testing.assert_allclose(streamed.precisions, held.precisions, atol=1e-6)
    pd.testing.assert_frame_equal(streamed.intervals(), held.intervals(), atol=1e-6)
    places = Placement(), Placement.of("cpu", "float64", False)
    (moments, value), (found, same) = (
        Rows.of(held.data, Student(), at).expect(held.mixture) for at in places
    )
    assert value == pytest.approx(same, rel=1e-12)
    np.testing.assert_allclose(found.covariances, moments.covariances, atol=1e-10)


@pytest.mark.parametrize("p", [2, 30, 1000])
def test_quadrature_gives_the_quantiles_and_information_of_the_t(p):
    chances = np.array([1e-6, 0.3, 0.99, 1 - 1e-8])
    normal = np.sqrt(stats.chi2.ppf(chances, p) / p)[:, None] * np.ones(p)
    distances = (Declared().from_normal(p)(normal) ** 2).sum(axis=1)
    np.testing.assert_allclose(distances / p, stats.f.ppf(chances, p, DF), rtol=0.01)
    np.testing.assert_allclose(
        Declared().efficiency(p), np.array([DF + p, DF + p, DF]) / (DF + p + 2), rtol=1e-3
    )


def test_replicates_have_the_components_tails():
    found = pg.MixtureGGM(1, components=Student()).fit(heavy([4000], 3)[1])
    residuals = (found.simulate() - found.means.loc[0]).to_numpy()
    distances = np.vecdot(residuals @ found.precisions.to_numpy()[0], residuals)
    assert stats.kstest(distances / 3, stats.f(3, DF).cdf).statistic < 0.04


@pytest.mark.filterwarnings("ignore:These outliers fit")
def test_closed_form_intervals_cover_nine_times_in_ten():
    edges, means = [], []
    for seed in range(180):
        truth, x = heavy([300], 6, seed)
        found = pg.MixtureGGM(1, lambdas=(0, 0.05, 0), components=Student()).fit(x)
        true = partial_correlations(truth.precisions[0])[np.triu_indices(6, 1)]
        for covered, what, value in ((edges, "edges", true), (means, "means", truth.means[0])):
            table = found.intervals(what)
            covered += list((table["lower"] < value) & (value < table["upper"]))
    assert 0.875 < np.mean(edges) < 0.925
    assert 0.875 < np.mean(means) < 0.925


@pytest.mark.parametrize(
    ("method", "stretch"), [(None, 1), (pg.NUTS(draws=400, warmup=150, chains=2), 20)], ids=["svi", "nuts"]
)
@pytest.mark.filterwarnings("ignore:These outliers fit")
def test_a_declaration_alone_gets_the_posterior_that_em_approximates(method, stretch):
    found = pg.MixtureGGM(2, fusion=False, components=Declared(DF, stretch)).fit(SMALL, method=method)
    em = pg.MixtureGGM(2, fusion=False, components=Student(DF, stretch)).fit(SMALL)
    assert found.method.name == ("svi" if method is None else "nuts")
    assert "selected with Gaussian components" in found.notes[-1]
    for what in ("edges", "means"):
        table, expected = found.intervals(what), em.intervals(what)
        np.testing.assert_allclose(table["sd"], expected["sd"], rtol=0.2)
        assert (table - expected).div(expected["sd"], axis=0).abs().max(axis=None) < 0.6
    expected = log_joint(SMALL[:20], found.weights, found.means, found.precisions / stretch)
    np.testing.assert_allclose(found.score_samples(SMALL[:20]), logsumexp(expected, axis=1))
    if method is not None:  # a guide of independent normals is too sure of a matrix's overall scale
        draws = (each.to_arviz(800).posterior["precisions"] for each in (found, em))
        np.testing.assert_allclose(*(np.linalg.slogdet(x)[1].std(axis=(0, 1)) for x in draws), rtol=0.15)
    exported = found.to_arviz(2)
    weights, means, precisions = (exported.posterior[name].to_numpy()[0, 1] for name in found.parameters)
    expected = log_joint(exported.observed_data["x"][:20], weights, means, precisions / stretch)
    np.testing.assert_allclose(exported.log_likelihood["y"][0, 1, :20], logsumexp(expected, axis=1))


def test_a_mode_under_a_declaration_alone_is_ems_and_has_no_intervals():
    settings = {"max_groups": 2, "fusion": False, "lambdas": (0, 0, 0)}
    found = pg.MixtureGGM(**settings, components=Declared()).fit(SMALL, method="map")
    em = pg.MixtureGGM(**settings, components=Student()).fit(SMALL)
    np.testing.assert_allclose(found.precisions, em.precisions, atol=0.02)
    for call in (found.intervals, found.simulate, found.to_arviz, found.stability):
        with pytest.raises(pg.InputError, match="no scale_weights"):
            call()
    assert found.diagnose().trustworthy
    with pytest.raises(pg.InputError, match="Missing values cannot"):
        found.predict(SMALL.assign(x1=np.nan))


def test_a_saved_fit_needs_its_component_only_for_what_uses_it(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    bare, whole = pg.load(tmp_path / "fit.nc"), pg.load(tmp_path / "fit.nc", components=Student())
    assert bare.summary() == fit.summary()
    for call in (lambda: bare.score(X), bare.intervals, bare.simulate):
        with pytest.raises(pg.InputError, match="components="):
            call()
    assert whole.score(X) == pytest.approx(fit.score(X))
    pd.testing.assert_frame_equal(whole.intervals(), fit.intervals())


def test_offers_go_when_the_density_is_rewritten():
    class Rewritten(GaussianComponent):
        def log_density(self, distance, p):
            return Declared().log_density(distance, p)

    assert pg.MixtureGGM(components=Rewritten()).methods == ("svi", "map", "nuts")
    assert not Rewritten.is_conjugate
    assert Rewritten().efficiency(3).means == pytest.approx(0.8, rel=1e-3)


class Unnormalised(Declared):
    def log_density(self, distance, p):
        return -distance


class WrongWeights(Declared):
    def scale_weights(self, distance, p):
        return self.df / (self.df + distance)


class InNumPy(Declared):
    def log_density(self, distance, p):
        return np.log(np.exp(super().log_density(distance, p)))


@dataclass(frozen=True)
class PowerExponential(pg.Component):
    """exp(-d^power), whose marginals are not of its family."""

    power: float

    def log_density(self, distance, p):
        constant = gammaln(p / 2) - gammaln(p / 2 / self.power) + np.log(self.power) - p / 2 * np.log(np.pi)
        return constant - distance**self.power

    def scale_weights(self, distance, p):
        return 2 * self.power * distance ** (self.power - 1)


@pytest.mark.parametrize(
    ("component", "x", "options", "message"),
    [
        (Declared(), X, {"method": "closed_form"}, "cannot be fitted by 'closed_form'"),
        (Declared(), X, {"stream": True}, "needs the data in memory"),
        (Declared(), INCOMPLETE, {}, "Missing values cannot be integrated out of Declared"),
        (Unnormalised(), X, {}, "integrates to 97.4"),
        (WrongWeights(), X, {}, "not those of its log_density"),
        (InNumPy(), X, {}, "InNumPy calls NumPy"),
        (PowerExponential(2), X, {}, "rise with the distance"),
        (PowerExponential(0.5), INCOMPLETE, {}, "marginal of PowerExponential"),
        ("cauchy", X, {}, "'gaussian' or an instance"),
        (Student, X, {}, "'gaussian' or an instance"),
    ],
)
def test_what_cannot_be_right_is_refused_before_the_search(monkeypatch, component, x, options, message):
    monkeypatch.delattr(pg.MixtureGGM, "solve")
    with pytest.raises(pg.InputError, match=message):
        pg.MixtureGGM(components=component).fit(x, **options)
