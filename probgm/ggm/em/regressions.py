"""A first network for strongly correlated variables, from each one's regression on the others.

The M-step admits an edge by its gradient, with all others held. Among nearly collinear variables that misses
edges which matter a great deal once the others move too. A forward regression measures exactly that.
"""

import numpy as np

from probgm.ggm.em.state import diagonal, outer, symmetric

_CORRELATED = 3.0  # the mean variance inflation, beyond what sampling gives
_MOST_VARIABLES = 150
_MOST_NEIGHBOURS = 40
_CYCLES = 30


def networks(scatter: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """(K, p, p) precision matrices on one graph, or None for weak correlations or too many variables."""
    n, p = counts.sum(), scatter.shape[1]
    if p > min(_MOST_VARIABLES, n / 2):
        return None
    pooled = np.tensordot(counts / n, scatter, 1)
    correlation = pooled / outer(np.sqrt(pooled.diagonal())) + 1e-10 * np.eye(p)
    if np.linalg.inv(correlation).diagonal().mean() * (1 - p / n) < _CORRELATED:
        return None
    shares = (counts / (counts + p))[:, None, None]  # a small subgroup borrows p samples from the others
    return on_graph(shares * scatter + (1 - shares) * pooled, neighbours(correlation, n))


def neighbours(correlation: np.ndarray, n: float) -> np.ndarray:
    """(p, p): forward selection for every variable at once, while -n log(1 - r^2) passes log n + log p."""
    p = len(correlation)
    every, steps = np.arange(p), min(p - 1, _MOST_NEIGHBOURS)
    graph, factors = np.zeros((p, p), bool), np.zeros((p, steps, p))
    covariances, variances = correlation.copy(), np.tile(correlation.diagonal(), (p, 1))  # given the chosen
    for step in range(steps):
        squares = covariances**2 / (variances * variances.diagonal()[:, None])
        squares[graph | np.eye(p, dtype=bool)] = 0
        best = squares.argmax(axis=1)
        going = squares[every, best] > 1 - (n * p) ** (-1 / n)
        if not going.any():
            break
        graph[every[going], best[going]] = True
        column = correlation[best] - (factors[every, :, best][:, None] @ factors)[:, 0]
        factors[:, step] = column = going[:, None] * column / np.sqrt(variances[every, best])[:, None]
        covariances -= column.diagonal()[:, None] * column
        variances = np.maximum(variances - column**2, 1e-12)
    return graph | graph.T


def on_graph(scatter: np.ndarray, graph: np.ndarray) -> np.ndarray | None:
    """The likeliest (K, p, p) precision matrices with the graph's zeros, by cyclic regressions.

    For each variable j with neighbours a, b = W_aa^-1 S_aj and W_.j = W_.a b, until W = Theta^-1 settles.
    """
    fitted, coefficients = scatter.copy(), np.zeros_like(scatter)
    members, variances = [np.flatnonzero(row) for row in graph], diagonal(scatter)
    for cycle in range(1, _CYCLES + 1):
        for j, near in enumerate(members):
            block = fitted[:, :, near]
            slopes = np.linalg.solve(block[:, near], scatter[:, near, j, None])
            fitted[:, j] = fitted[:, :, j] = (block @ slopes)[:, :, 0]
            fitted[:, j, j], coefficients[:, j, near] = variances[:, j], slopes[:, :, 0]
        if cycle % 3 == 0:
            residual = variances - np.vecdot(coefficients, scatter)
            precisions = symmetric((np.eye(len(graph)) - coefficients) / residual[:, :, None])
            ratios = np.linalg.eigvals(precisions @ fitted).real
            if np.abs(ratios - 1).max() < (0.3 if cycle < _CYCLES else 0.99):
                return precisions
    return None
