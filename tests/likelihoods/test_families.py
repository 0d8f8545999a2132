"""Each built-in family against its own declaration, by autodiff, dense quadrature and simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import potential_energy

from probgm.inference.programs import unravel
from probgm.likelihoods.family import Cells, Signal, normal_quadrature
from probgm.likelihoods.named import LIKELIHOODS

NAMES = [name for name in LIKELIHOODS if name != "gaussian"]
SHAPE = 40, 4


@pytest.fixture(params=NAMES)
def case(request):
    """A family away from the middle of its prior, the point of its variables, and a signal."""
    rng, family = np.random.default_rng(0), LIKELIHOODS[request.param].family()
    space = family.space(SHAPE[1])
    point = space.unconstrain({}) + rng.normal(0, 0.4, len(space.unconstrain({})))
    return family.given(space.constrain(point)), point, rng.normal(0, 1.5, SHAPE)


def declared(family, point, signal):
    variables = family.space(SHAPE[1]).constrain(point)
    return handlers.substitute(family.declared.distribution, variables)(signal)


def expansion(family, cells, mean, variance, point):
    found, terms = family.expand(cells, mean, variance, point, True), family.value_terms(cells, point)
    return found, found.log_likelihood + terms[0], found.score + terms[1]


def test_expectations_and_their_derivatives_are_the_declarations(case):
    family, point, signal = case
    rng, (nodes, weights) = np.random.default_rng(1), normal_quadrature(25)
    observed = rng.random((SHAPE[0], 1) if family.name == "categorical" else SHAPE) < 0.9
    values = family.draw(signal, rng)
    variance = np.full(SHAPE, 1e-4 if family.name == "categorical" else 0.02)

    def exact(mean, variance, point):
        at_nodes = jax.vmap(lambda x: declared(family, point, mean + x * jnp.sqrt(variance)).log_prob(values))
        rows = (jnp.tensordot(weights, at_nodes(nodes), 1) * observed).sum(axis=1)
        return rows.sum(), rows

    with jax.enable_x64(True):
        (slope, spread, score), rows = jax.jit(jax.grad(exact, (0, 1, 2), has_aux=True))(
            signal, variance, point
        )
    found, fit, found_score = expansion(family, Cells(values * observed, observed), signal, variance, point)
    np.testing.assert_allclose(fit, rows, atol=2e-3)
    np.testing.assert_allclose(found.gradient * observed, slope, atol=2e-3)
    np.testing.assert_allclose(found_score, score, atol=1e-2)
    if family.name != "categorical":  # whose signals are not independent
        np.testing.assert_allclose(
            found.curvature * observed, np.maximum(-2 * np.array(spread), 0), 0.02, 2e-3
        )


def test_two_classes_are_a_binary_value():
    logits, variance = np.array([[-2.0], [0.3], [1]]), np.full((3, 1), 0.1)
    values, none = np.array([[0.0], [1], [0]]), np.zeros(0)
    binary = LIKELIHOODS["bernoulli"].family().expand(Cells(values), logits, variance, none, True)
    both = Cells(np.hstack([values, 1 - values])), logits * [0.5, -0.5], variance * [0.25, 0.25]
    classes = LIKELIHOODS["categorical"].family().expand(*both, none, True)
    np.testing.assert_allclose(classes.log_likelihood, binary.log_likelihood, atol=1e-3)
    np.testing.assert_allclose(classes.gradient[:, :1], binary.gradient, atol=2e-3)
    np.testing.assert_allclose(classes.curvature[:, :1], 2 * binary.curvature, rtol=0.03)


def test_the_prior_of_the_variables_is_the_declarations(case):
    family, point, signal = case
    space = family.space(SHAPE[1])
    free = unravel(point, {name: site.loc.shape for name, site in space.sites(point, point).items()})
    with jax.enable_x64(True):
        energy = potential_energy(lambda: family.declared.distribution(jnp.array(signal)), (), {}, free)
    assert space.log_prior(point)[0] == pytest.approx(-float(energy))


def test_draws_have_the_declarations_law_and_the_predicted_moments(case):
    family, point, signal = case
    rng, mean = np.random.default_rng(2), signal[:1] / 2
    signals = mean + 0.3 * rng.standard_normal((100_000, SHAPE[1]))
    ours = family.draw(signals, rng)
    with jax.enable_x64(True):
        theirs = np.array(declared(family, point, jnp.array(signals)).sample(jax.random.key(0)))
    predicted, sd = family.moments(Signal(mean, np.full_like(mean, 0.09), np.zeros_like(mean)), noisy=True)
    for draws in (ours, theirs):
        np.testing.assert_allclose(draws.mean(axis=0), predicted[0], rtol=0.02, atol=0.015)
        np.testing.assert_allclose(draws.std(axis=0), sd[0], rtol=0.08)


def test_fishers_information_is_the_variance_of_the_score(case):
    family, point, signal = case
    signals = np.repeat(signal[:1] / 2, 50_000, axis=0)
    cells = Cells(family.draw(signals, np.random.default_rng(3)))
    scores = family.expand(cells, signals, np.zeros_like(signals), point, False).gradient
    np.testing.assert_allclose(
        family.mean_information(signals[0], np.zeros(SHAPE[1])), scores.var(axis=0), 0.05
    )
