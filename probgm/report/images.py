"""Plots as the bytes of image files."""

from io import BytesIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D
from PIL import Image

from probgm.report.content import Plot
from probgm.report.plotting import off_screen

_DOTS_PER_INCH = 130
_MARGINS = (1.0, 3.0, 9.0)  # inches to add on every side, in turn, until no label or legend is cut off
_BORDER = 14  # dots: more than the gap between two words


def draw_images(plot: Plot, *formats: str) -> dict[str, bytes]:
    """The plot, drawn once, as a PNG and in any other formats."""
    with off_screen():
        panels = np.ravel(plot.draw())
    figure, files = panels[0].figure, {kind: BytesIO() for kind in (*formats, "png")}
    figure.set_dpi(_DOTS_PER_INCH)
    for kind in files.keys() - {"png"}:
        figure.savefig(files[kind], format=kind, dpi=_DOTS_PER_INCH)
    if len(panels) == len(files) == 1 and not (figure.texts or figure.legends):
        pixels = _without_layout(figure)
    else:
        pixels = _cropped(figure)[0]
    Image.fromarray(pixels).convert("RGB").save(files["png"], "png", compress_level=3)
    return {kind: file.getvalue() for kind, file in files.items()}


def _without_layout(figure: Figure) -> np.ndarray:
    """Draw one panel with room on every side. Laying it out would take longer than drawing it."""
    figure.set_layout_engine("none")
    places = [ax.get_position(original=True) for ax in figure.axes]
    before_color_bar = figure.subplotpars.right - figure.subplotpars.left
    size = figure.get_size_inches() * [before_color_bar / places[0].width, 1]
    for margin in _MARGINS:
        figure.set_size_inches(*(whole := size + 2 * margin))
        move = Affine2D().scale(*size).translate(margin, margin).scale(*(1 / whole))
        for ax, place in zip(figure.axes, places, strict=True):
            ax.set_position(place.transformed(move))
        pixels, is_whole = _cropped(figure)
        if is_whole:
            break
    return pixels


def _cropped(figure: Figure) -> tuple[np.ndarray, bool]:
    """What is drawn, with a border; and whether there was room for all of that border."""
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())
    colors = pixels.view(np.uint32)[..., 0]
    if not (inked := colors != colors[0, 0]).any():
        return pixels, True
    rows, columns = (
        np.flatnonzero(inked.any(axis=axis))[[0, -1]] + [-_BORDER, _BORDER + 1] for axis in (1, 0)
    )
    kept = pixels[max(rows[0], 0) : rows[1], max(columns[0], 0) : columns[1]]
    return kept, kept.shape[:2] == (rows[1] - rows[0], columns[1] - columns[0])
