"""Plots of the factors in time and in space, which `Plots` inherits."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from probgm.errors import InputError, check_choice
from probgm.gfa.output.data_plots import NO_FACTORS, DataPlots
from probgm.report import plotting as draw

_SPACING = 6.0  # factors have unit variance, so neighbouring ones seldom touch
_MOST_FACTORS = 8
_MOST_BANDS = 3  # series, beyond which bands would hide each other
_MOST_SERIES = 200
_LONG = 50  # samples; series of more are drawn end to end


class TimePlots(DataPlots):
    """Of a fit that was given `times` or `series`."""

    def time_course(
        self,
        factors: Iterable[Any] | None = None,
        color: Any = None,
        ax: Axes | None = None,
        *,
        series: Iterable[Any] | None = None,
    ) -> Axes:
        """Factors against time, one above the other, with 90% bands.

        Long series, such as runs, stand end to end. Short ones, such as subjects' visits, share the axis.

        Parameters
        ----------
        factors : list of str or int, optional
            Their names or positions; by default the first eight.
        color : Series, array of shape (samples,) or column of `obs`, optional
            A label for each sample, such as the stimulus or the treatment.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        series : list, optional
            The series to draw; by default the first 200.

        Returns
        -------
        Axes
            Neighbouring factors are six prior standard deviations apart.
        """
        fit, timeline = self._fit, self._fit._timeline
        if len(timeline.axes) > 1:
            raise InputError("These samples are in space.", "Use `plot.space`.")
        names = fit.factor_names[:_MOST_FACTORS] if factors is None else pd.Index(self._factors(factors))
        ax = draw.one_axes(ax, 10.0, draw.inches(len(names), 0.8, 1.2, most=24))
        if names.empty:
            return draw.say(ax, NO_FACTORS)
        labels = timeline.labels[:_MOST_SERIES] if series is None else pd.Index(list(series))
        for label in labels:
            check_choice("Each series", label, timeline.labels)
        order, x = np.argsort(timeline.points[:, 0], kind="stable"), timeline.points[:, 0].copy()
        parts = [order[timeline.series[order] == code] for code in timeline.labels.get_indexer(labels)]
        end_to_end = len(parts) > 1 and np.median([*map(len, parts)]) > _LONG
        if end_to_end:
            ends = np.cumsum([1.02 * np.ptp(x[rows]) for rows in parts])
            for rows, end in zip(parts, ends, strict=True):
                x[rows] += end - x[rows[-1]]
                ax.axvline(end, color=draw.MUTED, lw=0.5)
            ax.set_xticks([x[rows].mean() for rows in parts], map(draw.label, labels))
        elif timeline.dated:
            ax.xaxis_date()  # its numbers are days since 1970 too
        heights = fit.factors[names].to_numpy() / _SPACING - np.arange(len(names))
        reach, shade = ndtri(0.95) * fit.factor_sd[names].to_numpy() / _SPACING, self._known(color)
        ink, banded = draw.COLORS[0] if shade is None else draw.MUTED, end_to_end or len(parts) <= _MOST_BANDS
        for rows in parts:
            ax.plot(x[rows], heights[rows], color=ink, lw=0.7, alpha=1 if banded else 0.5, zorder=0)
            for middle, half in zip(heights[rows].T, reach[rows].T, strict=True) if banded else ():
                ax.fill_between(x[rows], middle - half, middle + half, color=ink, alpha=0.3, lw=0, zorder=0)
        if shade is not None:
            rows = np.tile(np.concatenate(parts), len(names))
            size = float(np.clip(1500 * len(names) / len(rows), 3, 16))
            draw.points(ax, x[rows], heights[np.concatenate(parts)].T.ravel(), shade.iloc[rows], size)
        ax.set_yticks(-np.arange(len(names)), map(draw.label, names))
        ax.set(
            xlabel="Series, end to end" if end_to_end else draw.label(timeline.axes[0]),
            title="Factors in time",
        )
        ax.margins(x=0.01, y=0.02)
        draw.open_frame(ax)
        return ax

    def space(self, factor: Any = 0, ax: Axes | None = None, *, series: Any = None) -> Axes:
        """One factor at the samples' first two coordinates.

        Parameters
        ----------
        factor : str or int, default 0
            Its name or position.
        ax : Axes, optional
            Where to draw; by default on a new figure.
        series : label, optional
            The section to draw; by default the first.

        Returns
        -------
        Axes
            A point for each sample, coloured by the factor's posterior mean.
        """
        timeline, name = self._fit._timeline, self._factor(factor)
        if len(timeline.axes) < 2:
            raise InputError("These samples are in time.", "Use `plot.time_course`.")
        series = timeline.labels[0] if series is None else series
        check_choice("series", series, timeline.labels)
        rows = timeline.series == timeline.labels.get_loc(series)
        values = self._fit.factors[name][rows]
        ax = draw.scatter_axes(ax, values)
        x, y = timeline.points[rows, :2].T
        draw.points(ax, x, y, values, float(np.clip(30000 / len(x), 3, 120)))
        ax.set(xlabel=draw.label(timeline.axes[0]), ylabel=draw.label(timeline.axes[1]), aspect="equal")
        ax.set_title(f"{draw.label(name)} in space")
        return ax
