"""Plots as the bytes of image files."""

from io import BytesIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from probgm.report.content import Plot
from probgm.report.plotting import off_screen

_DOTS_PER_INCH = 130


def draw_images(plot: Plot, *formats: str) -> dict[str, bytes]:
    """The plot, drawn once, as a PNG and in any other formats."""
    with off_screen():
        figure = np.ravel(plot.draw())[0].figure
    figure.set_dpi(_DOTS_PER_INCH)
    images = {}
    for kind in dict.fromkeys(("png", *formats)):
        file = BytesIO()
        if kind == "png":
            FigureCanvasAgg(figure).print_png(file)  # `savefig` would go over the figure twice
        else:
            figure.savefig(file, format=kind, dpi=_DOTS_PER_INCH)
        images[kind] = file.getvalue()
    return images
