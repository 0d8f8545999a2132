"""The rotation's objective and gradient, against the formula and its differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from probgm.gfa.cavi import rotation


def test_the_objective_is_the_bounds_and_the_gradient_is_the_objectives(fit, monkeypatch):
    rng, problem, size = np.random.default_rng(0), fit.mean_field.problem, 3
    factors, loadings = rng.normal(size=(150, size)), [rng.normal(size=(d, size)) for d in problem.widths]
    shapes = np.array(problem.widths)[:, None] / 2

    def summed_out(squares):  # ARD's precisions, under a Gamma(0, 1)
        return -(shapes * np.log1p(squares / 2)).sum(), shapes / (1 + squares / 2)

    def bound(turn):
        squares = np.array([((w @ turn) ** 2).sum(axis=0) for w in loadings])
        entropies = (sum(problem.widths) - problem.n_samples) * np.linalg.slogdet(turn)[1]
        return summed_out(squares)[0] + entropies - (np.linalg.solve(turn, factors.T) ** 2).sum() / 2

    monkeypatch.setattr(rotation, "maximise", lambda objective, *_: objective)
    prior = rotation.PriorTerm(summed_out, np.array([w.T @ w for w in loadings]))
    turn = np.eye(size) + 0.3 * rng.normal(size=(size, size))
    term = rotation.IndependentTerm(factors.T @ factors, problem.n_samples)
    value, gradient = rotation._best_rotation(problem, prior, term, 1, 0.0)(turn)
    assert value == pytest.approx(bound(turn))
    differences = approx_fprime(turn.ravel(), lambda flat: bound(flat.reshape(size, size)))
    np.testing.assert_allclose(gradient.ravel(), differences, rtol=1e-4, atol=1e-3)
