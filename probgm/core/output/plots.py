"""The plots of a user's own model: `fit.plot.<name>()`."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from probgm.core.custom import CustomFit
from probgm.core.output.summary import entry_names
from probgm.errors import check_count
from probgm.report import plotting as draw


class Plots:
    """`intervals`, `trace`, and each of the model's own `plots`, which also take `ax` and return it."""

    def __init__(self, fit: CustomFit) -> None:
        self._fit = fit
        for name, plot in fit.model.plots(fit).items():
            setattr(self, name, _on_any_axes(plot))

    def intervals(
        self, site: str | None = None, prob: float = 0.9, top: int = 30, ax: Axes | None = None
    ) -> Axes:
        """A site's posterior means, with their intervals.

        Parameters
        ----------
        site : str, optional
            One of the fit's `quantities`; by default the first.
        prob : float, default 0.9
            The probability inside each interval.
        top : int, default 30
            The most entries to show: those that are furthest from zero.
        ax : Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        Axes
            With one row for each entry, in the site's units.
        """
        check_count("top", top)
        every = self._fit.intervals(site, prob)
        table = every.iloc[np.sort(np.argsort(-every["mean"].abs().to_numpy())[:top])]
        ax, rows = draw.one_axes(ax, 6.0, draw.inches(len(table), 0.2, 1.2)), np.arange(len(table))
        ax.hlines(rows, table["lower"], table["upper"], color=draw.COLORS[0])
        ax.plot(table["mean"], rows, "o", color=draw.COLORS[0], ms=4)
        some = "" if len(table) == len(every) else f", {len(table)} largest of {len(every):,}"
        ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"Posterior mean, with {100 * prob:g}% interval")
        ax.set_title(draw.label(site or self._fit.quantities[0]) + some)
        draw.label_ticks(ax.yaxis, entry_names(table.index))
        draw.open_frame(ax)
        return ax

    def trace(self, ax: Axes | None = None) -> Axes:
        """The course of the fit.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        Axes
            With the log density or the ELBO, in nats, at each draw or step.
        """
        ax = draw.one_axes(ax)
        ax.plot(self._fit.trace, color=draw.COLORS[0], linewidth=0.6)
        ax.set(xlabel="Step or draw", ylabel="Objective (nats)", title=f"Trace of {self._fit.method.name}")
        draw.open_frame(ax)
        return ax


def _on_any_axes(plot: Callable[[Axes], object]) -> Callable[..., Axes]:
    def drawn(ax: Axes | None = None) -> Axes:
        ax = draw.one_axes(ax)
        plot(ax)
        return ax

    return drawn
