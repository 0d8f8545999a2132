"""The closed-form solver against the declaration, and both against independent answers."""

from itertools import combinations

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp
from sklearn.covariance import graphical_lasso

import probgm as pg
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.solver import State, initial, solve
from probgm.ggm.em.state import Moments
from probgm.ggm.selection.solve import base_objective

pytestmark = pytest.mark.filterwarnings("ignore:The fit used all", "ignore:Subgroup . has too few")

PENALTIES = [pg.Lasso(), pg.SCAD(3.2), pg.MCP(2.5)]
SMALL = pg.simulate_mixture((90, 60), 5, shift=1.2, shared=0, seed=3)
X = SMALL.data.to_numpy()
INCOMPLETE = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
SOME_LABELS = np.where(np.arange(len(X)) % 4 == 0, SMALL.labels, -1)

CASES = {
    "lasso": ({"penalty": pg.Lasso(), "lambdas": (0.03, 0.02, 0.01, 0.01), "refit": False}, X, None),
    "scad, missing": ({"penalty": pg.SCAD(3.2), "lambdas": (0.1, 0.04, 0.0, 0.03)}, INCOMPLETE, None),
    "mcp, fused": ({"max_groups": 3, "lambdas": (0.1, 0.05, 0.9, 0.02), "refit": False}, X, None),
    "means fused": (
        {"max_groups": 3, "lambdas": (0.1, 0.05, 0.7), "fusion": "means", "refit": False},
        X,
        None,
    ),
    "flat priors": ({"lambdas": (0.1, 0.05, 0.3), "base_priors": False, "scale": False}, X, None),
    "default, some labels": ({}, INCOMPLETE, SOME_LABELS),
}


@pytest.fixture(scope="module", params=CASES)
def fit(request):
    settings, x, labels = CASES[request.param]
    return pg.MixtureGGM(**{"max_groups": 2, "tolerance": 1e-13} | settings).fit(x, labels=labels)


@pytest.fixture(scope="module")
def declared(fit):
    """The declaration's log density per sample, compiled once."""
    model = fit.numpyro_model()
    compiled = jax.jit(lambda values: log_density(model, (), {}, values)[0] / len(fit.data.fitted))

    def density(values):
        with jax.enable_x64(True):
            return float(compiled(values))

    return density


def test_the_objective_is_the_declared_log_density(fit, declared):
    assert fit.objective == pytest.approx(declared(fit.parameters), abs=1e-10)


def test_no_small_move_improves_the_declared_density(fit, declared):
    """Along every coordinate and some random directions, so that zeros and ties are tested as well."""
    best, step, rng = fit.parameters, 1e-4, np.random.default_rng(0)
    moves = []
    for name, value in best.items():
        moves += [{name: unit.reshape(value.shape)} for unit in np.eye(value.size)]
    moves += [
        {name: rng.normal(size=value.shape) * (value != 0) for name, value in best.items()} for _ in range(20)
    ]
    top = declared(best)
    for move in moves:
        for sign in (-step, step):
            moved = {name: value + sign * move.get(name, 0) for name, value in best.items()}
            moved["weights"] /= moved["weights"].sum()
            moved["precisions"] = (moved["precisions"] + moved["precisions"].mT) / 2
            assert (declared(moved) - top) / step < 1e-4
    assert fit.converged


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_the_declaration_is_the_published_objective(penalty):
    rng = np.random.default_rng(1)
    weights, means = np.array([0.5, 0.3, 0.2]), rng.normal(size=(3, 5)) / 2
    precisions = stats.wishart(20, np.eye(5) / 20).rvs(3, rng)
    model = pg.MixtureGGM(3, penalty, (0.2, 0.1, 0.9, 0.15), scale=False, base_priors=False)
    with jax.enable_x64(True):
        values = {"weights": weights, "means": means, "precisions": precisions}
        found = float(log_density(model.declare, (INCOMPLETE,), {}, values)[0])

    likelihood = 0.0
    for row in INCOMPLETE:
        seen = ~np.isnan(row)
        blocks = np.linalg.inv(precisions)[:, seen][:, :, seen]
        each = [
            stats.multivariate_normal.logpdf(row[seen], m[seen], s)
            for m, s in zip(means, blocks, strict=True)
        ]
        likelihood += logsumexp(each, b=weights)
    edges = precisions[:, ~np.eye(5, dtype=bool)]
    gaps = [
        np.hypot(np.linalg.norm(means[a] - means[b]), np.linalg.norm(precisions[a] - precisions[b]))
        for a, b in combinations(range(3), 2)
    ]
    terms = [
        (abs(means), 0.2),
        (abs(edges), 0.1),
        (np.array(gaps), 0.9),
        (np.linalg.norm(edges, axis=0), 0.15),
    ]
    assert found == pytest.approx(likelihood - len(X) * sum(penalty(*term).sum() for term in terms))


def test_the_declaration_simulates_from_its_parameters():
    values = {"weights": np.array([0.7, 0.3]), "means": SMALL.means, "precisions": SMALL.precisions}
    model = handlers.substitute(pg.MixtureGGM(2, scale=False).declare, values)
    with jax.enable_x64(True):
        draws = handlers.trace(model).get_trace(X)["x"]["fn"].sample(jax.random.key(0), (200,))
    draws, centre = np.asarray(draws).reshape(-1, 5), values["weights"] @ SMALL.means
    spreads = np.linalg.inv(SMALL.precisions) + [np.outer(gap, gap) for gap in SMALL.means - centre]
    np.testing.assert_allclose(draws.mean(axis=0), centre, atol=0.04)
    np.testing.assert_allclose(np.cov(draws.T), np.tensordot(values["weights"], spreads, 1), atol=0.08)


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("x", [X, INCOMPLETE], ids=["complete", "missing"])
@pytest.mark.parametrize(
    "lambdas", [pg.Lambdas(0.05, 0.03, 0.02, 0.02), pg.Lambdas(0.1, 0.05, 0.4, 0.05, True)]
)
def test_the_objective_never_falls_from_a_poor_start(penalty, x, lambdas):
    rows = Rows(x)
    moments = Moments.of(X.T, np.random.default_rng(0).dirichlet(np.full(3, 0.1), len(X)).T)
    objective = base_objective(pg.MixtureGGM(penalty=penalty), rows)
    start = initial(moments, objective)
    ascent, _ = solve(State.at(start, rows), rows, objective.at(lambdas, start, moments), 1e-10, 60, 0)
    assert np.diff(ascent.trace).min() > -1e-12
    assert ascent.trace[-1] > ascent.trace[0] + 0.05


@pytest.mark.parametrize("strength", [0.01, 0.05])
def test_one_group_under_the_lasso_is_the_graphical_lasso(strength):
    x = pg.simulate_mixture((200,), 15, seed=0).data.to_numpy()
    model = pg.MixtureGGM(1, pg.Lasso(), (0, strength, 0), scale=False, base_priors=False, tolerance=1e-14)
    found = model.fit(x).precisions.to_numpy()[0]
    # scikit-learn's objective is twice the log likelihood per sample.
    expected = graphical_lasso(np.cov(x.T, bias=True), 2 * strength, tol=1e-10, enet_tol=1e-12)[1]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(found == 0, expected == 0)
    assert 0 < (found == 0).mean() < 0.9


@pytest.mark.parametrize("penalty", [pg.MCP(), pg.SCAD()], ids=repr)
def test_the_fusion_term_itself_makes_components_equal(penalty):
    def components(fusion):
        model = pg.MixtureGGM(4, penalty, (0.1, 0.05, fusion), share_edges=False, scale=False, refit=False)
        fit = model.fit(pg.simulate_mixture((150, 150), 8, shift=2.5, seed=0).data)
        return (
            fit.n_groups,
            len(fit.parameters["weights"]),
            len(np.unique(fit.parameters["precisions"], axis=0)),
        )

    assert components(0) == (4, 4, 4)
    assert components(1.5) == (2, 4, 2)
    assert components(50) == (1, 4, 1)


def test_known_labels_give_the_group_graphical_lasso():
    """Its optimality conditions, with enough variables for the solver's sparse products."""
    simulated, (single, shared) = pg.simulate_mixture((90, 60), 160, seed=0), (0.05, 0.05)
    lambdas = (0, single, 0, shared)
    model = pg.MixtureGGM(2, pg.Lasso(), lambdas, scale=False, base_priors=False, tolerance=1e-15)
    theta = model.fit(simulated.data, labels=simulated.labels, progress=False).precisions.to_numpy()
    samples = np.array([rows.cov(ddof=0) for _, rows in simulated.data.groupby(simulated.labels)])
    gradient = np.array([0.3, 0.2])[:, None, None] * (np.linalg.inv(theta) - samples)
    off = ~np.eye(160, dtype=bool)
    np.testing.assert_allclose(gradient[:, ~off], 0, atol=1e-6)
    excess = (np.sign(gradient) * np.maximum(abs(gradient) - single, 0))[:, off]
    edges, present = theta[:, off], theta[:, off].any(axis=0)
    assert 0 < present.mean() < 0.03
    assert np.linalg.norm(excess[:, ~present], axis=0).max() < shared + 1e-6
    directions = edges[:, present] / np.linalg.norm(edges[:, present], axis=0)
    np.testing.assert_allclose(excess[:, present], shared * directions, atol=1e-6)


def test_the_solver_converges_among_strongly_correlated_variables():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 50)) + rng.normal(size=(80, 50))
    x /= x.std(axis=0)
    model = pg.MixtureGGM(1, pg.Lasso(), (0, 0.1, 0), base_priors=False, tolerance=1e-13, max_sweeps=25)
    expected = graphical_lasso(np.corrcoef(x.T), 0.2, tol=1e-8, enet_tol=1e-10, max_iter=500)[1]
    np.testing.assert_allclose(model.fit(x).precisions[0], expected, atol=1e-4)
