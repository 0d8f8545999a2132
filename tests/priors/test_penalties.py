from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy.integrate import quad

import probgm as pg

SIZES = np.array([0, 0.1, 0.39, 0.41, 0.9, 1.3, 5])

# Each penalty by its derivative, as Tibshirani (1996), Zhang (2010) and Fan and Li (2001) define it.
DERIVATIVES = {
    pg.Lasso(): lambda t, s: s,
    pg.MCP(2.5): lambda t, s: s * max(1 - t / (2.5 * s), 0),
    pg.SCAD(3.2): lambda t, s: s if t <= s else max(3.2 * s - t, 0) / 2.2,
}


@pytest.mark.parametrize("penalty", DERIVATIVES, ids=repr)
def test_value_and_slope_follow_the_definition(penalty):
    derivative = DERIVATIVES[penalty]
    integrals = [quad(derivative, 0, t, args=(0.4,), points=[0.4, 1.0, 1.28])[0] for t in SIZES]
    np.testing.assert_allclose(penalty(SIZES, 0.4), integrals, atol=1e-10)
    np.testing.assert_allclose(penalty.slope(SIZES, 0.4), [derivative(t, 0.4) for t in SIZES], atol=1e-12)


@pytest.mark.parametrize("penalty", DERIVATIVES, ids=repr)
def test_jax_differentiates_to_the_same_slope(penalty):
    gradient = jax.grad(lambda t: penalty(t, 0.4).sum())(jax.numpy.asarray(SIZES))
    np.testing.assert_allclose(gradient, penalty.slope(SIZES, 0.4), atol=1e-6)


def test_a_subclass_gets_its_slope_from_its_value():
    @dataclass(frozen=True)
    class Logarithmic(pg.Penalty):
        def __call__(self, t, strength):
            return strength * t.__array_namespace__().log1p(t)

    np.testing.assert_allclose(Logarithmic().slope(SIZES, 0.4), 0.4 / (1 + SIZES), rtol=1e-7)


@pytest.mark.parametrize(("kind", "value"), [(pg.MCP, 1), (pg.SCAD, 2), (pg.MCP, np.nan), (pg.SCAD, "4")])
def test_a_shape_out_of_range_is_refused(kind, value):
    with pytest.raises(pg.InputError, match="must be a number above"):
        kind(value)


@dataclass(frozen=True)
class Shaped(pg.Penalty):
    shape: Callable

    def __call__(self, t, strength):
        return strength * self.shape(t)


@pytest.mark.parametrize(
    ("shape", "fault"),
    [(np.sum, "one value"), (np.log, "zero at zero"), (np.negative, "never fall"), (np.square, "concave")],
)
def test_a_penalty_of_the_wrong_shape_is_refused_before_the_data_are_read(shape, fault):
    with pytest.raises(pg.InputError, match=fault):
        pg.MixtureGGM(penalty=Shaped(shape)).fit("no such file.csv")


def test_a_penalty_that_lets_no_edge_in_says_so():
    with pytest.warns(pg.FitWarning, match="steep at zero"):
        fit = pg.MixtureGGM(1, Shaped(np.sqrt)).fit(pg.simulate_mixture([200], 5).data)
    assert fit.edges.empty


def test_a_rewritten_penalty_inherits_no_offer_of_its_parent():
    class Doubled(pg.MCP):
        def __call__(self, t, strength):
            return 2 * super().__call__(t, strength)

    class Rooted(pg.Lasso):
        def __call__(self, t, strength):
            return strength * ((1 + 2 * t) ** 0.5 - 1)

    class Renamed(pg.Lasso):
        pass

    np.testing.assert_allclose(Doubled().slope(SIZES, 0.4), 2 * np.maximum(0.4 - SIZES / 3, 0), atol=1e-7)
    assert (Rooted().for_search(), Renamed().for_search()) == (Rooted(), pg.MCP())
