import numpy as np
import pandas as pd
import pytest

from probgm.report.known import explained_share


def test_explained_share_is_the_adjusted_r_squared():
    rng = np.random.default_rng(0)
    labels, dose = pd.Series(rng.choice(list("abc"), 30)), pd.Series(rng.normal(size=30))
    values = (2 * (labels == "a") + dose + rng.normal(size=30)).to_frame()
    for known, design in ((labels, pd.get_dummies(labels)), (dose, np.column_stack([np.ones(30), dose]))):
        _, squares, rank, _ = np.linalg.lstsq(np.asarray(design, float), values[0])
        expected = 1 - squares[0] / (30 - rank) / values[0].var()
        assert explained_share(values, known).iloc[0] == pytest.approx(expected)
