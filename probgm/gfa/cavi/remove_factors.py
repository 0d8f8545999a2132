"""Factors that stand in for the noise of a feature or two.

The likelihood is flat between such a factor and a larger noise variance. With many rows the sweeps hardly
move along that ridge, and dropping the factor at fixed noise looks ruinous, so the search tries both at once.
"""

import numpy as np

from probgm.gfa.cavi.add_factors import Start
from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.sweep import State

# They only choose what is tried: the criterion decides.
_FAINT = 1.0  # what a row says about a factor, over what its prior does
_NARROW = 0.6  # one feature's share of that


def doubtful_factors(problem: Problem, state: State) -> np.ndarray:
    """Those that are faint or rest on one feature, by how little the other features say about them."""
    if all(block.pooled for block in problem.blocks):
        return np.zeros(0, int)
    information, linked = [np.zeros((1, state.n_factors))], np.zeros(state.n_factors)
    for block, part, view, tau in zip(
        problem.blocks, state.loadings, state.statistics.views, state.noise, strict=True
    ):
        squares = part.mean[:, problem.n_terms :] ** 2
        if block.noise is None:
            linked += view.weights @ squares / problem.n_samples
        else:
            information.append(squares * tau[:, None])
    total, most = linked + np.vstack(information).sum(axis=0), np.vstack(information).max(axis=0)
    # A view with a link has no noise that a factor could go into.
    doubtful = np.flatnonzero(((total < _FAINT) & (2 * linked < total)) | (most > _NARROW * total))
    return doubtful[np.argsort((total - most)[doubtful], kind="stable")]


def into_noise(problem: Problem, state: State, factors: np.ndarray) -> Start:
    """A start without these factors, whose variance goes to each feature's noise."""
    columns, means, noise = problem.n_terms + factors, [], []
    for block, part, tau in zip(problem.blocks, state.loadings, state.noise, strict=True):
        lost = block.by_group((part.mean[:, columns] ** 2).sum(axis=1)) * len(tau) / block.size
        means.append(np.delete(part.mean, columns, axis=1))
        noise.append(tau if block.noise is None else 1 / (1 / tau + lost))
    precisions = np.delete(state.precisions, factors, axis=1)
    return Start(means, noise, state.statistics.carried, precisions)
