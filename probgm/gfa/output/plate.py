"""The plate diagram of a fitted model. It is drawn directly, because NumPyro's needs the Graphviz program."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch, Rectangle

from probgm.gfa.result import FactorFit

_RADIUS = 0.42
_CELL, _LOADINGS = (3.9, 3.0), (6.4, 3.0)


def draw_plates(ax: Axes, fit: FactorFit) -> None:
    model, widths = fit.model, [len(loadings) for loadings in fit.loadings.values()]
    features = f"{min(widths):,}" + (f" to {max(widths):,}" if max(widths) > min(widths) else "")
    _plate(ax, (2.6, 0.0), (10.2, 5.4), f"views m: {len(widths)}")
    _plate(ax, (2.9, 0.5), (7.7, 5.1), f"features d: {features}")
    _plate(ax, (0.0, 1.5), (4.9, 4.7), f"samples n: {len(fit.factors):,}", left=True)

    _node(ax, _CELL, "y_nmd", "data", observed=True)
    _node(ax, (1.2, 3.0), "z_n", f"factors: {fit.n_factors}", to=_CELL)
    _node(ax, _LOADINGS, "w_md", "loadings", to=_CELL)
    symbol = "\u03b1_m" if model.prior.conjugate else "\u03c6_m"
    _node(ax, (9.0, 3.0), symbol, type(model.prior).__name__, to=_LOADINGS)
    if len(fit.noise_variance):
        per_view = model.noise.per == "view"
        place, symbol = ((9.0, 1.3), "\u03c4_m") if per_view else ((6.4, 1.7), "\u03c4_md")
        _node(ax, place, symbol, "noise precision", to=_CELL)
    if model.intercept:
        _node(ax, (6.4, 4.4), "b_md", "baseline", to=_CELL)
    if fit.study.samples.design.shape[1] > 1:
        _node(ax, (1.9, 4.1), "x_n", "", observed=True, to=_CELL)
        ax.text(1.4, 4.1, "groups,\ncovariates", ha="right", va="center", fontsize=8, color="0.3")
    ax.set(xlim=(-0.1, 10.3), ylim=(-0.1, 5.5), aspect="equal")
    ax.set_axis_off()


def _plate(
    ax: Axes, low: tuple[float, float], high: tuple[float, float], text: str, left: bool = False
) -> None:
    ax.add_patch(Rectangle(low, high[0] - low[0], high[1] - low[1], fill=False, edgecolor="0.55"))
    x, side = (low[0] + 0.1, "left") if left else (high[0] - 0.1, "right")
    ax.text(x, low[1] + 0.08, text, ha=side, va="bottom", fontsize=9)


def _node(
    ax: Axes,
    place: tuple[float, float],
    symbol: str,
    meaning: str,
    observed: bool = False,
    to: tuple[float, float] | None = None,
) -> None:
    ax.add_patch(Circle(place, _RADIUS, facecolor="0.82" if observed else "white", edgecolor="black"))
    letter, index = symbol.split("_")  # set by hand, as matplotlib's parser of formulas is slow to start
    x, y = place[0] + 0.09 - 0.065 * len(index), place[1] - 0.04
    ax.text(x, y, letter, ha="right", fontsize=12, style="italic")
    ax.text(x, y - 0.06, index, fontsize=8.5, style="italic")
    ax.text(place[0], place[1] - _RADIUS - 0.06, meaning, ha="center", va="top", fontsize=8, color="0.3")
    if to is not None:
        step = np.subtract(to, place)
        step *= _RADIUS / np.linalg.norm(step)
        ends = tuple(place + step), tuple(to - step)
        ax.add_patch(
            FancyArrowPatch(*ends, arrowstyle="-|>", mutation_scale=12, color="black", linewidth=0.9)
        )
