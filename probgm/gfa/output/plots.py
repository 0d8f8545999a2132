"""The plots of a group factor analysis: `fit.plot.<name>()`."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from probgm.errors import InputError, check_count
from probgm.gfa.output.data_plots import NO_FACTORS, map_axes, numbered
from probgm.gfa.output.plate import draw_plates
from probgm.gfa.output.slices import draw_slices, voxel_values
from probgm.gfa.output.time_plots import TimePlots
from probgm.inference.methods import ClosedForm, Sampler
from probgm.report import plotting as draw

_TRACED = {"svi": "ELBO estimate", "gibbs": "Minus half the misfit"}
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_MOST_TRACE_POINTS = 2000  # more than a figure has pixels
_TRACE_SPACING = 6.0  # factors have unit variance, so neighbouring traces seldom touch


class Plots(TimePlots):
    """The plots of a factor fit. Each draws on `ax` or a new figure, and returns the axes.

    A standardised loading is divided by its feature's modelled sd, so that it reads as a correlation.
    """

    def activity(self, ax: Axes | None = None, *, factors: Iterable[Any] | None = None) -> Axes:
        """Which views each factor ties together.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        factors : list of str or int, optional
            The names or positions of those to show, in order; by default all, by falling column norm.

        Returns
        -------
        Axes
            Views by factors, shaded by the scale of the loadings, alpha^-1/2. A dot marks where a factor is
            active.
        """
        norms = (self._fit.activity**2).sum().sort_values(ascending=False, kind="stable")
        factors = self._factors(norms.index if factors is None else factors)
        activity = numbered(self._fit.activity[factors])
        ax = map_axes(ax, activity)
        if activity.empty:
            return draw.say(ax, NO_FACTORS)
        image = draw.heat_map(ax, activity)
        draw.dots(ax, self._fit.active[factors].to_numpy())
        draw.color_bar(image, ax, "Scale of the loadings, 1/\u221a\u03b1")
        ax.set(xlabel="Factor", ylabel="View", title="Activity (dots: active)")
        return ax

    def variance_explained(self, ax: Axes | None = None, *, factors: Iterable[Any] | None = None) -> Axes:
        """How much of each view's variance each factor explains.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        factors : list of str or int, optional
            The names or positions of those to show; by default all.

        Returns
        -------
        Axes
            Views by factors, in percent.
        """
        percent = 100 * numbered(self._fit.variance_explained[self._factors(factors)])
        ax = map_axes(ax, percent)
        if percent.empty:
            return draw.say(ax, NO_FACTORS)
        image = draw.heat_map(ax, percent)
        draw.write_cells(ax, image, percent.to_numpy(), ".0f", least=0.5)
        draw.color_bar(image, ax, "% of the view's variance")
        ax.set(xlabel="Factor", ylabel="View", title="Variance explained")
        return ax

    def hinton(
        self, view: Any = None, top: int = 50, ax: Axes | None = None, *, factors: Iterable[Any] | None = None
    ) -> Axes:
        """A Hinton diagram of the standardised loadings.

        Parameters
        ----------
        view : str, optional
            The view to show; by default all.
        top : int, default 50
            About how many features to show: the strongest, with an equal share from each view.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        factors : list of str or int, optional
            The names or positions of those to show; by default all.

        Returns
        -------
        Axes
            Features by factors. A square's area is the size of a loading, and its colour the sign.
        """
        check_count("top", top)
        views = self._views(view)
        factors = self._factors(factors)
        blocks = [self._standardised[0][name][factors] for name in views]
        total, share = sum(map(len, blocks)), max(top // len(views), 2)
        if total > top:
            blocks = [_strongest(block, share) for block in blocks]
        loadings = numbered(pd.concat(blocks))
        height, width = loadings.shape
        cell = min(0.2, 14 / max(width, 1))
        ax = draw.one_axes(ax, draw.inches(width, cell, 3, 4.5, 17), draw.inches(height, cell, 1.6))
        if loadings.empty:
            return draw.say(ax, NO_FACTORS)
        values = loadings.to_numpy().ravel()
        sides = 0.92 * np.sqrt(np.abs(values) / (np.abs(values).max() or 1))
        rows, columns = np.divmod(np.arange(len(values)), width)
        squares = np.column_stack([columns, rows])[:, None] + sides[:, None, None] * _SQUARE
        colors = np.where(values > 0, draw.POSITIVE, draw.NEGATIVE)
        ax.add_collection(PolyCollection(list(squares), facecolors=list(colors), linewidths=0))
        ax.set(xlim=(-0.6, width - 0.4), ylim=(height - 0.4, -0.6), xlabel="Factor")
        draw.label_ticks(ax.xaxis, loadings.columns)
        draw.label_ticks(ax.yaxis, loadings.index)
        ax.set_aspect("equal")
        ends = np.cumsum([len(block) for block in blocks])
        for end in ends[:-1]:
            ax.axhline(end - 0.5, color="0.5", linewidth=0.6)
        side = ax.secondary_yaxis("right")
        side.set_ticks((ends + np.r_[0, ends[:-1]] - 1) / 2, map(draw.label, views), fontsize=8)
        side.tick_params(length=0)
        shown = "" if height == total else f", {height} strongest of {total:,} features"
        ax.set_title(f"Loadings{shown}\n(orange +, blue \u2212)", fontsize=10)
        return ax

    def loadings(
        self, factor: Any = 0, view: Any = None, top: int = 20, prob: float = 0.9, ax: Axes | None = None
    ) -> Axes:
        """A factor's largest standardised loadings, with normal intervals from their posterior sd.

        Parameters
        ----------
        factor : str or int, default 0
            Its name, or its position from 0.
        view : str, optional
            The view to show; by default all.
        top : int, default 20
            How many features to show.
        prob : float, default 0.9
            The probability inside each interval.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            One row for each feature, coloured by its view.
        """
        check_count("top", top)
        if not 0 < prob < 1:
            raise InputError(f"prob must lie between 0 and 1, not {prob!r}.")
        views = self._views(view)
        if not self._fit.n_factors:
            return draw.say(draw.one_axes(ax), NO_FACTORS)
        factor = self._factor(factor)
        parts: list[pd.DataFrame] = []
        for name in views:
            mean, sd = (by_view[name] for by_view in self._standardised)
            parts.append(pd.DataFrame({"mean": mean[factor], "sd": sd[factor]}).assign(view=len(parts)))
        table = pd.concat(parts)
        table = table.iloc[np.argsort(-table["mean"].abs().to_numpy(), kind="stable")[:top]]
        ax = draw.one_axes(ax, 6.0, draw.inches(len(table), 0.2, 1.2))
        reach = NormalDist().inv_cdf(0.5 + prob / 2) * table["sd"].to_numpy()
        keys = []
        for code in np.unique(table["view"]):
            rows = np.flatnonzero(table["view"] == code)
            style = draw.category_style(self._fit.view_names.get_loc(views[code]))
            ax.errorbar(table["mean"].iloc[rows], rows, xerr=reach[rows], linestyle="none", ms=4, **style)
            keys.append((views[code], style))
        ax.axvline(0, color="0.5", linewidth=0.8)
        ax.set(ylim=(len(table) - 0.5, -0.5), title=draw.label(factor))
        ax.set_xlabel(f"Standardised loading, with {100 * prob:g}% interval")
        draw.label_ticks(ax.yaxis, table.index)
        draw.legend(ax, keys, "View")
        draw.open_frame(ax)
        return ax

    def traces(self, factors: Iterable[Any] | None = None, color: Any = None, ax: Axes | None = None) -> Axes:
        """Factors in sample order, one above the other.

        Parameters
        ----------
        factors : list of str or int, optional
            Their names or positions; by default the first eight.
        color : Series, array of shape (samples,) or column of `obs`, optional
            A label or measurement to colour each sample by. A series is matched by name.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            One line for each factor, six prior standard deviations apart.
        """
        scores = self._fit.factors
        scores = scores.iloc[:, :8] if factors is None else scores[self._factors(factors)]
        ax = draw.one_axes(ax, 10.0, draw.inches(scores.shape[1], 0.65, 1.2, most=24))
        if scores.empty:
            return draw.say(ax, NO_FACTORS)
        n, count = scores.shape
        heights = scores.to_numpy() / _TRACE_SPACING - np.arange(count)
        shade = self._known(color)
        ink = draw.COLORS[0] if shade is None else draw.MUTED
        rows = _extremes(heights)
        ax.plot(rows, np.take_along_axis(heights, rows, 0), color=ink, lw=0.9 if n < 500 else 0.5, zorder=0)
        if shade is not None:
            some = np.arange(0, n, math.ceil(n / _MOST_TRACE_POINTS))
            x, size = np.tile(some, count), float(np.clip(1500 / n, 3, 16))
            draw.points(ax, x, heights[some].T.ravel(), shade.iloc[x], size)
        ax.set_yticks(-np.arange(count), map(draw.label, scores.columns))
        ax.set(xlabel="Sample, in order", title="Factors")
        ax.margins(x=0.01, y=0.02)
        draw.open_frame(ax)
        return ax

    def scatter(
        self, x: Any = 0, y: Any = None, color: Any = None, ax: Axes | None = None, *, shape: Any = None
    ) -> Axes:
        """The samples on two factors, or the trace of the only one.

        Parameters
        ----------
        x, y : str or int, optional
            The factors' names or positions; by default the first two.
        color : Series, array of shape (samples,) or column of `obs`, optional
            A label or measurement to colour each sample by. A series is matched by name.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        shape : Series, array of shape (samples,) or column of `obs`, optional
            A second label, of up to nine kinds, for the markers.

        Returns
        -------
        Axes
            One point for each sample, at its posterior mean.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> truth = pg.simulate_factors()
        >>> fit, ax = pg.GFA().fit(truth.views), Figure().add_subplot()
        >>> fit.plot.scatter("factor2", color=truth.factors["true1"], ax=ax).get_ylabel()
        'factor1'
        """
        scores = self._fit.factors
        if scores.shape[1] < 2 and y is None:
            return self.traces(color=color, ax=ax)
        x = self._factor(x)
        y = scores.columns.drop(x)[0] if y is None else self._factor(y)
        ax = draw.scatter_axes(ax, known := self._known(color))
        draw.points(ax, scores[x].to_numpy(), scores[y].to_numpy(), known, shape=self._known(shape))
        ax.set(xlabel=draw.label(x), ylabel=draw.label(y))
        draw.open_frame(ax)
        return ax

    def canonical(
        self, view_a: Any, view_b: Any, pair: int = 0, color: Any = None, ax: Axes | None = None
    ) -> Axes:
        """A pair of canonical variates of two views, against each other.

        Parameters
        ----------
        view_a, view_b : str
            The views.
        pair : int, default 0
            Its position, by falling correlation.
        color : Series, array of shape (samples,) or column of `obs`, optional
            A label or measurement to colour each sample by. A series is matched by name.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            One point for each sample that has both views.
        """
        canonical = self._fit.canonical(view_a, view_b)
        correlations = np.asarray(canonical.correlations)
        if not len(correlations):
            return draw.say(draw.one_axes(ax), "These views share no factor")
        check_count("pair", pair, 0, len(correlations) - 1)
        a, b = (canonical.variates[view].iloc[:, pair] for view in (view_a, view_b))
        a, b = a.align(b, join="inner")  # a sample that lacks a view has no variate there
        known = self._known(color)
        ax = draw.scatter_axes(ax, known)
        draw.points(ax, a.to_numpy(), b.to_numpy(), None if known is None else known.loc[a.index])
        ax.set(xlabel=f"Variate of {draw.label(view_a)}", ylabel=f"Variate of {draw.label(view_b)}")
        ax.set_title(f"Canonical correlation {correlations[pair]:.2f}")
        draw.open_frame(ax)
        return ax

    def brain(
        self,
        factor: Any,
        coordinates: Any,
        view: Any = None,
        axis: int = 2,
        slices: int = 12,
        signed: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """A factor's standardised loadings on slices of a volume.

        Parameters
        ----------
        factor : str or int
            Its name, or its position from 0.
        coordinates : DataFrame or array of shape (features, 2 or 3)
            Each feature's voxel on a regular grid. A frame is matched by name, and an array follows the
            features of the views in order.
        view : str, optional
            The view to show; by default all.
        axis : int, default 2
            The column of `coordinates` to slice along.
        slices : int, default 12
            The most slices to show: those with the largest loadings.
        signed : bool, default False
            Show the loadings' signs too.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            One image, a mosaic of the slices.
        """
        check_count("axis", axis, 0, 2)
        check_count("slices", slices)
        views = self._views(view)
        if not self._fit.n_factors:
            return draw.say(draw.one_axes(ax), NO_FACTORS)
        factor = self._factor(factor)
        loadings = pd.concat([self._standardised[0][name][factor] for name in views])
        places, values = voxel_values(loadings, coordinates)
        ax = draw_slices(ax, places, values if signed else np.abs(values), axis, slices, signed)
        ax.set_title(draw.label(factor) + ("" if view is None else f" in {draw.label(view)}"))
        return ax

    def elbo(self, ax: Axes | None = None) -> Axes:
        """The course of the fit.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            The closed-form ELBO at each sweep, in nats below its best so that small gains show; or another
            method's `trace`.
        """
        trace, method = self._fit.trace, self._fit.method
        steps = np.arange(1, len(trace) + 1)
        ax = draw.one_axes(ax)
        if isinstance(method, ClosedForm):
            ax.plot(steps, trace - trace.max(), color=draw.COLORS[0], marker=".", ms=3)
            draw.log_scale(ax, linear_up_to=0.1)
            ax.set_ylim(top=0.03)
            ax.set(xlabel="Sweep", ylabel="ELBO minus its best value (nats)")
        else:
            ax.plot(steps, trace, color=draw.COLORS[0], linewidth=0.6)
            ax.set_xlabel("Draw, chain after chain" if isinstance(method, Sampler) else "Step")
            ax.set_ylabel(_TRACED.get(method.name, "Log density"))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_title(f"Trace of {method.name}" + ("" if self._fit.converged else ", not converged"))
        draw.open_frame(ax)
        return ax

    def model(self, ax: Axes | None = None) -> Axes:
        """The plate diagram, with this fit's sizes.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            The diagram, in which shaded nodes are observed.
        """
        ax = draw.one_axes(ax, 7.5, 4.1)
        draw_plates(ax, self._fit)
        return ax


def _extremes(traces: np.ndarray) -> np.ndarray:
    """For each column, the rows to draw: all, or the lowest and highest of each short stretch."""
    n, count = traces.shape
    step = math.ceil(n / _MOST_TRACE_POINTS)
    stretches = np.pad(traces, ((0, -n % step), (0, 0)), "edge").reshape(-1, step, count)
    offsets = [stretches.argmin(axis=1), stretches.argmax(axis=1)][:step]
    return np.sort(np.vstack([offset + np.arange(0, n, step)[:, None] for offset in offsets]), axis=0)


def _strongest(loadings: pd.DataFrame, count: int) -> pd.DataFrame:
    """Features taken in turn from each factor's strongest, and then grouped by the factor they load on."""
    size = loadings.abs().to_numpy()
    if len(loadings) <= count or not size.size:
        return loadings.iloc[:count]
    home, strength = size.argmax(axis=1), size.max(axis=1)
    rank = pd.Series(strength).groupby(home).rank(ascending=False).to_numpy()
    kept = np.lexsort((-strength, rank))[:count]
    return loadings.iloc[kept[np.lexsort((-strength[kept], home[kept]))]]
