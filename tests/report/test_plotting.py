import numpy as np
import pandas as pd

from probgm.report.plotting import off_screen, one_axes, points


def test_a_legend_tells_long_numbers_apart():
    with off_screen():
        ax = one_axes(None)
    points(ax, np.arange(2), np.arange(2), pd.Series([20240102.0, 20240101.0]))
    assert [text.get_text().strip() for text in ax.get_legend().texts] == ["20240101", "20240102"]
