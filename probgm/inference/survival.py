"""Cox's proportional hazards model, of one covariate at a time."""

import numpy as np

_STEPS = 50
_TOLERANCE = 1e-9


def cox(values: np.ndarray, times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of (samples, columns) `values`, the log hazard ratio and its standard error.

    Newton's method on the partial likelihood, with Efron's (1977) treatment of ties: the j-th of d events at
    a time has the risk set's sums, less j / d of those events' own. Give the columns a variance near 1.
    """
    order = np.argsort(times, kind="stable")
    values, times, events = values[order], times[order], events[order]
    _, firsts, tie, counts = np.unique(
        times[events], return_index=True, return_inverse=True, return_counts=True
    )
    at_risk, fractions = (
        np.searchsorted(times, times[events]),
        (np.arange(len(tie)) - firsts[tie]) / counts[tie],
    )

    def sums(terms: np.ndarray) -> np.ndarray:
        tied = np.add.reduceat(terms[events], firsts)[tie]
        return np.cumsum(terms[::-1], axis=0)[::-1][at_risk] - fractions[:, None] * tied

    def derivatives(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risks = np.exp(np.clip(values * slopes, -300, 300))
        total = sums(risks)
        mean = sums(risks * values) / total
        return (values[events] - mean).sum(axis=0), (sums(risks * values**2) / total - mean**2).sum(axis=0)

    slopes, reach, last = np.zeros(values.shape[1]), np.ones(values.shape[1]), np.zeros(values.shape[1])
    for _ in range(_STEPS):
        score, information = derivatives(slopes)
        information = np.maximum(information, 1e-12)
        # A step that passed the maximum halves the next one's reach, so that outliers cannot cause a cycle.
        reach = np.where(score * last < 0, np.abs(last) / 2, reach)
        last = np.clip(score / information, -reach, reach)
        slopes += last
        if np.abs(last).max(initial=0) < _TOLERANCE:
            break
    return slopes, information**-0.5
