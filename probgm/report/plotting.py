"""What the plots of all models share: figures, colours, labels and heat maps. No global style is touched."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from probgm.data.names import as_text
from probgm.data.side import is_quantity, per_sample
from probgm.errors import InputError, Remedy, listed

# Okabe and Ito's palette, less its yellow, which is lost on white; then others, as unlike them as can be.
COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#882255", "#999933"),
    *("#332288", "#8C510A", "#7FD95A", "#FF1F5B", "#B07CFF", "#005A32", "#E8D400", "#00DDC8", "#FFAE9E"),
    *("#666666", "#C400D6", "#2B50FF", "#A30000", "#4A8A94", "#C9A876", "#FF8CF0"),
)
MARKERS = "os^Dv<>Ph"
POSITIVE, NEGATIVE, MUTED = "#D55E00", "#0072B2", "#BBBBBB"
SEQUENTIAL, DIVERGING = "Blues", "RdBu_r"

_UNKNOWN = {"color": MUTED, "marker": "o"}
_LONGEST_LABEL = 36
_MOST_VECTOR_POINTS = 5000
_off_screen = ContextVar("off_screen", default=False)


@contextmanager
def off_screen() -> Iterator[None]:
    """Make figures that pyplot does not know of, so that saving them needs no backend and no closing."""
    token = _off_screen.set(True)
    try:
        yield
    finally:
        _off_screen.reset(token)


def _figure(width: float, height: float) -> Figure:
    if _off_screen.get():
        return Figure((width, height), layout="compressed")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="compressed")


def one_axes(ax: Axes | None, width: float = 6.0, height: float = 4.2) -> Axes:
    """The user's axes, or a new figure's."""
    return _figure(width, height).add_subplot() if ax is None else ax


def scatter_axes(ax: Axes | None, color: pd.Series | None) -> Axes:
    """As `one_axes`, with room for the key."""
    if ax is None and color is not None and not is_quantity(color):
        ax = one_axes(None, 5.6 + label_inches(categories(color)[1]), 4.6)
        ax.set_box_aspect(0.95)
    return one_axes(ax, 5.0 if color is None else 6.2, 4.6)


def label_inches(names: Iterable[object]) -> float:
    """The length of the longest."""
    return 0.07 * max((len(label(name)) for name in names), default=0)


def panels(axes: Any, count: int, width: float, height: float) -> np.ndarray:
    """`count` axes in a flat array: the user's, or a new grid whose panels each have the given size."""
    if axes is not None:
        given = np.ravel(axes)
        if len(given) < count:
            raise InputError(
                f"This plot has {count} panels, but {len(given)} axes were given.",
                Remedy("Give more in {axes}.", axes=...),
            )
        return given[:count]
    rows = math.ceil(count / max(3, math.ceil(math.sqrt(count))))
    columns = math.ceil(count / rows)
    figure = _figure(columns * width + 0.8, rows * height + 0.5)
    return np.array([figure.add_subplot(rows, columns, k + 1) for k in range(count)])


def inches(count: int, each: float, margin: float, least: float = 3.0, most: float = 14.0) -> float:
    """A figure's side, for `count` rows or columns."""
    return float(np.clip(margin + count * each, least, most))


def label(name: object) -> str:
    """A user's name as it should be drawn: on one line, not too long, and never parsed as mathematics."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
        text = f"{text[:half]}\u2026{text[1 - half :]}"
    return text.replace("$", r"\$")


def say(ax: Axes, message: str) -> Axes:
    """Stand in for a plot with nothing to show."""
    ax.text(0.5, 0.5, message, ha="center", va="center", color="0.35", transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def category_style(k: int) -> dict[str, Any]:
    return {"color": COLORS[k % len(COLORS)], "marker": MARKERS[k % len(MARKERS)]}


def label_ticks(axis: Axis, names: Iterable[object]) -> None:
    """Name positions 0, 1, ... on an axis, leaving out as many as it takes to keep the rest apart."""
    names = list(names)
    horizontal = axis.axis_name == "x"  # type: ignore[attr-defined]
    box = axis.axes.get_window_extent()
    room = 72 * (box.width if horizontal else box.height) / axis.axes.figure.dpi
    step = math.ceil(len(names) * 8.5 / room) or 1
    shown = [label(name) for name in names[::step]]
    size = float(np.clip(0.8 * room / max(len(shown), 1), 7, 9))
    upright = horizontal and 0.65 * size * max(map(len, shown), default=0) * len(shown) > room
    axis.set_ticks(range(0, len(names), step), shown, fontsize=size, rotation=90 if upright else 0)


def color_bar(mappable: ScalarMappable, ax: Axes | Sequence[Axes], title: str) -> None:
    axes = list(np.ravel(np.array(ax)))
    width, height = axes[0].figure.bbox.size / axes[0].figure.dpi
    bar = axes[0].figure.colorbar(mappable, ax=axes, pad=min(0.03, 0.15 / width), aspect=6 * height)
    bar.set_label(title, fontsize=9)
    bar.ax.tick_params(labelsize=8)


def heat_map(
    ax: Axes,
    frame: pd.DataFrame,
    limit: float | None = None,
    signed: bool = False,
    named_columns: bool = True,
) -> AxesImage:
    """A frame as coloured cells, with white at zero."""
    values = frame.to_numpy(float)
    top = limit or float(np.nanmax(np.abs(values), initial=0)) or 1.0
    image = ax.imshow(
        values,
        cmap=DIVERGING if signed else SEQUENTIAL,
        vmin=-top if signed else 0,
        vmax=top,
        aspect="auto",
        interpolation="nearest",
    )
    label_ticks(ax.xaxis, frame.columns if named_columns else [])
    label_ticks(ax.yaxis, frame.index)
    ax.tick_params(length=0)
    return image


def dots(ax: Axes, marked: np.ndarray) -> None:
    """Mark some cells of a heat map."""
    rows, columns = np.nonzero(marked)
    size = np.clip(600 / max(marked.shape), 7, 25)
    ax.scatter(columns, rows, s=size, color="black", edgecolors="white", linewidths=0.5)


def strip(ax: Axes, values: pd.Series) -> None:
    """A band above a heat map, with a label or a measurement for each column."""
    band = ax.inset_axes((0, 1.015, 1, 0.2 * ax.figure.dpi / ax.get_window_extent().height))
    band.set(xticks=[], yticks=[0], yticklabels=[title_of(values)], facecolor=MUTED)
    band.tick_params(length=0, labelsize=9)
    style: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
    if is_quantity(values):
        color_bar(band.imshow([values.to_numpy(float, na_value=np.nan)], **style), ax, title_of(values))
        return
    codes, names = categories(values)
    band.imshow(to_rgba_array([*COLORS, MUTED])[None, codes], **style)
    legend(
        ax, [(name, {"color": COLORS[k], "marker": "s"}) for k, name in enumerate(names)], title_of(values)
    )


def log_scale(ax: Axes, linear_up_to: float) -> None:
    """With plain numbers at the ticks, as matplotlib's parser of formulas is slow to start."""
    ax.set_yscale("symlog", linthresh=linear_up_to)
    ax.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}".replace("-", "\u2212"))
    ax.yaxis.set_minor_locator(NullLocator())


def write_cells(ax: Axes, image: AxesImage, values: np.ndarray, spec: str, least: float = 0.0) -> None:
    """Write the values of at least `least` into a heat map's cells, if there is room."""
    box = ax.get_window_extent()
    if box.width / ax.figure.dpi < 0.27 * values.shape[1] or values.size > 1000:
        return
    for row, column in np.argwhere(np.abs(values) >= least):
        value = values[row, column]
        ink = "white" if abs(value) > 0.6 * image.get_clim()[1] else "black"
        ax.text(column, row, format(value, spec), ha="center", va="center", fontsize=7.5, color=ink)


def legend(
    ax: Axes, entries: Sequence[tuple[object, dict[str, Any]]], title: str | None = None, beside: bool = True
) -> None:
    """A key beside or above the axes, from names and line properties."""
    ax.legend(
        [Line2D([], [], **{"linestyle": "none", **style}) for _, style in entries],
        [f" {label(name)}" for name, _ in entries],  # the space keeps names that start with _ from hiding
        title=title,
        loc="upper left" if beside else "lower center",
        bbox_to_anchor=(1.0 if beside else 0.5, 1.0),
        frameon=False,
        fontsize=8,
        title_fontsize=9,
        handletextpad=0.3,
        ncols=math.ceil(len(entries) / 16) if beside else 3,
    )


def sample_values(values: Any, samples: pd.Index) -> pd.Series | None:
    """One value for each sample to colour by, with NaN where there is none."""
    if values is None:
        return None
    frame = per_sample(values, samples, "color", partial=True).infer_objects()
    if frame.shape[1] != 1:
        raise InputError(
            f"There are several columns to colour by: {listed(frame.columns)}.",
            Remedy("Give {color} as one value for each sample.", color=...),
        )
    return frame.iloc[:, 0]


def title_of(values: pd.Series) -> str:
    return label(values.name) if isinstance(values.name, str) else ""


def categories(values: pd.Series, most: int = len(COLORS)) -> tuple[np.ndarray, list[str]]:
    """Each sample's position among the commonest labels, in reading order, or -1; and those labels."""
    counts = values.value_counts()
    levels = pd.Index(sorted(counts.index[counts > 0][:most], key=_reading_order), dtype=object)
    return levels.get_indexer(values.astype(object)), as_text(levels)


def points(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    color: pd.Series | None,
    size: float | None = None,
    shape: pd.Series | None = None,
) -> None:
    """A scatter plot: a quantity gets a colour bar, and categories a legend."""
    size = size or float(np.clip(12000 / max(len(x), 1), 3, 30))
    style: dict[str, Any] = {
        "s": size,
        "linewidths": 0,
        "alpha": 0.85,
        "rasterized": len(x) > _MOST_VECTOR_POINTS,
    }
    hues, styles, keys, shades = np.zeros(len(x), int), [category_style(0)], [], None
    if color is not None and is_quantity(color):
        shades = color.to_numpy(float, na_value=np.nan)
        hues, scale = (
            -np.isnan(shades).astype(int),
            ScalarMappable(Normalize(color.min(), color.max()), "viridis"),
        )
        color_bar(scale, ax, title_of(color))
    elif color is not None:
        hues, names = categories(color)
        styles = [category_style(k) | ({} if shape is None else {"marker": "o"}) for k in range(len(names))]
        keys = [*zip(names, styles, strict=True), *_rest(color, hues, _UNKNOWN)]
    marks, markers = np.zeros(len(x), int), []
    if shape is not None:
        if shape.nunique() > len(MARKERS):
            raise InputError(
                f"There are markers for {len(MARKERS)} labels, not {shape.nunique()}.", "Merge some."
            )
        marks, names = categories(shape)
        markers = [{"marker": marker} for marker in (*MARKERS, "X")]
        named = [(name, {"color": "0.3"} | markers[k]) for k, name in enumerate(names)]
        keys += [
            (f"{title_of(shape)} {name}".strip(), key)
            for name, key in named + _rest(shape, marks, {"color": "0.3"} | markers[-1])
        ]
    # The largest categories go underneath.
    for hue, mark in pd.DataFrame({"hue": hues, "mark": marks}).value_counts().index:
        own, look = (
            (hues == hue) & (marks == mark),
            [*styles, _UNKNOWN][hue] | (markers[mark] if markers else {}),
        )
        if shades is not None and hue == 0:
            look |= {"color": None, "c": shades[own], "cmap": scale.cmap, "norm": scale.norm}
        ax.scatter(x[own], y[own], **look, **style)
    if keys and shades is None:
        legend(ax, keys, None if color is None else title_of(color))
    elif keys:  # the colour bar has the legend's place
        legend(ax, keys, beside=False)


def _rest(values: pd.Series, codes: np.ndarray, style: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """A key for the samples that have none of the labels shown, if there are any."""
    return [("other" if values[codes < 0].notna().any() else "unknown", style)] * bool((codes < 0).any())


def _reading_order(level: object) -> tuple[float, str]:
    """Numbers by value, even where they are text, and then words."""
    try:
        return float(str(level)), ""
    except ValueError:
        return math.inf, str(level)
