"""Control of the false discovery rate over a table of tests."""

from numbers import Real

import numpy as np
import pandas as pd

from probgm.errors import InputError


def with_discoveries(tests: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """By rising `p_value`, with Benjamini and Hochberg's `q_value`, and `significant` up to `fdr`."""
    from scipy.stats import false_discovery_control

    if not isinstance(fdr, Real) or not 0 < fdr < 1:
        raise InputError(f"fdr must be a probability between 0 and 1, such as 0.05, not {fdr!r}.")
    tests = tests.sort_values("p_value", kind="stable", ignore_index=True)
    p_values = tests["p_value"].to_numpy(float)
    q_values, tested = np.full(len(tests), np.nan), ~np.isnan(p_values)
    q_values[tested] = false_discovery_control(p_values[tested])
    return tests.assign(q_value=q_values, significant=q_values <= fdr)
