from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from probgm.report.content import Plot
from probgm.report.images import draw_images
from probgm.report.plotting import off_screen, one_axes, points


def test_a_legend_tells_long_numbers_apart():
    with off_screen():
        ax = one_axes(None)
    points(ax, np.arange(2), np.arange(2), pd.Series([20240102.0, 20240101.0]))
    assert [text.get_text().strip() for text in ax.get_legend().texts] == ["20240101", "20240102"]


def test_every_category_has_its_own_colour_and_a_second_label_its_marker():
    with off_screen():
        ax = one_axes(None)
    x = np.arange(50)
    points(ax, x, x, pd.Series(x // 2).astype(str), shape=pd.Series(["f", "m"] * 25, name="sex"))
    drawn = {int(dots.get_offsets()[0, 0]): dots for dots in ax.collections}
    colours = [tuple(drawn[k].get_facecolor()[0]) for k in x]
    assert colours[::2] == colours[1::2]
    assert len(set(colours)) == 25
    corners = [len(drawn[k].get_paths()[0]) for k in x]
    assert len(set(corners[::2])) == len(set(corners[1::2])) == 1 < len(set(corners))
    assert [text.get_text().strip() for text in ax.get_legend().texts[-2:]] == ["sex f", "sex m"]


def test_an_image_has_room_for_its_longest_label():
    def width(letters):
        def draw():
            ax = one_axes(None)
            ax.set_yticks([0.5], ["m" * letters])
            return ax

        return Image.open(BytesIO(draw_images(Plot("x", "", draw))["png"])).width

    short, middle, long = map(width, (5, 20, 35))
    assert long - middle == pytest.approx(middle - short, abs=3)
