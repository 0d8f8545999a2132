"""Draws to ArviZ. The difference between ArviZ 0.23 and 1.x stays in this module."""

from collections.abc import Mapping, Sequence
from typing import Any

import arviz as az
import numpy as np

Arrays = Mapping[str, np.ndarray]


def to_arviz(
    posterior: Arrays,
    log_likelihood: Arrays,
    observed: Arrays,
    coords: Mapping[str, Sequence[Any] | np.ndarray],
    dims: Mapping[str, Sequence[str]],
    approximation: str,
) -> Any:
    """One chain of draws (the draw first), as `InferenceData` on ArviZ 0.23 or a `DataTree` on 1.x.

    `approximation` says in words what distribution the draws come from.
    """
    groups = {
        "posterior": {name: draws[None] for name, draws in posterior.items()},
        "log_likelihood": {name: draws[None] for name, draws in log_likelihood.items()},
        "observed_data": dict(observed),
    }
    labels = {
        "coords": {name: np.asarray(values) for name, values in coords.items()},
        "dims": {name: list(axes) for name, axes in dims.items()},
    }
    result = (
        az.from_dict(**groups, **labels)
        if az.__version__.startswith("0.")
        else az.from_dict(groups, **labels)
    )
    result.posterior.attrs["approximation"] = approximation
    return result
