"""Plots of the factors beside the data and what is known of the samples, which `Plots` inherits."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probgm.data.annotated import from_obs
from probgm.data.side import is_quantity
from probgm.errors import InputError, Remedy, check_choice, check_count, listed
from probgm.gfa.output.standardised import ByView, standardised_loadings
from probgm.gfa.output.summary import percent_observed
from probgm.gfa.posterior.labelled import factor_name, training_samples
from probgm.gfa.result import FactorFit
from probgm.report import plotting as draw

NO_FACTORS = "No factors were found"
_MOST_COLUMNS = 1000  # of an image: more than a figure has pixels
_MOST_DOTS = 300  # of one group
_LEAST_Q = 1e-10  # beyond which a smaller q-value gets no darker


class DataPlots:
    """What goes with a factor, among the data and the samples' labels."""

    def __init__(self, fit: FactorFit) -> None:
        self._fit = fit

    def violin(self, factor: Any, by: Any, ax: Axes | None = None) -> Axes:
        """A factor's values in each group of samples.

        Parameters
        ----------
        factor : str or int
            Its name, or its position from 0.
        by : Series, array of shape (samples,) or column of `obs`
            Each sample's group.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            For each group a violin, a bar at its median, and up to 300 of its samples.
        """
        values, labels = self._fit.factors[self._factor(factor)], self._known(by)
        if labels is None or is_quantity(labels) or labels.isna().all():
            raise InputError("A violin is of a group.", Remedy("Give {by} as labels, or bin it.", by=...))
        codes, names = draw.categories(labels)
        ax = draw.one_axes(ax, draw.inches(len(names), 0.55, 1.5, 4), 3.6 + draw.label_inches(names))
        for k in range(len(names)):
            own, color = np.sort(values[codes == k]), draw.category_style(k)["color"]
            some = own[:: -(-len(own) // _MOST_DOTS)]
            if some[0] < some[-1]:
                parts: Any = ax.violinplot([own], [k], widths=0.85, showextrema=False)
                parts["bodies"][0].set(color=color, alpha=0.25)
            across = k + 0.4 * (np.arange(len(some)) * 0.618 % 1 - 0.5)  # evenly, and alike each time
            ax.scatter(across, some, s=float(np.clip(2000 / len(some), 3, 14)), color=color, linewidths=0)
            ax.hlines(np.median(own), k - 0.3, k + 0.3, color="black", linewidth=1.2)
        ax.set(xlim=(-0.6, len(names) - 0.4), xlabel=draw.title_of(labels), ylabel=draw.label(values.name))
        draw.label_ticks(ax.xaxis, names)
        draw.open_frame(ax)
        return ax

    def heatmap(
        self, factor: Any = 0, view: Any = None, top: int = 20, color: Any = None, ax: Axes | None = None
    ) -> Axes:
        """The data of a factor's strongest features, with the samples in the factor's order.

        Parameters
        ----------
        factor : str or int, default 0
            Its name, or its position from 0.
        view : str, optional
            The view to show; by default all.
        top : int, default 20
            How many features to show.
        color : Series, array of shape (samples,) or column of `obs`, optional
            A label or measurement to show above the samples.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            Features by samples, in standard deviations, with grey for missing. Counts are logged first, and
            neighbours among more than 1,000 samples are averaged.
        """
        if not self._fit.n_factors:
            return draw.say(draw.one_axes(ax), NO_FACTORS)
        factor = self._factor(factor)
        strongest = self._fit.top_features(factor, top, view).sort_values("standardised", ascending=False)
        order = np.argsort(self._fit.factors[factor].to_numpy(), kind="stable")
        data = pd.DataFrame({k: self._observed(*key)[0] for k, key in enumerate(strongest.index)}).iloc[order]
        standard = _thinned((data - data.mean()) / data.std().replace(0, 1)).T
        ax = draw.one_axes(ax, 8.0, draw.inches(len(standard), 0.2, 1.2))
        image = draw.heat_map(
            ax, standard.set_axis(strongest.index.get_level_values("feature")), 2.5, True, False
        )
        ax.set(xlabel=f"Samples, by rising {draw.label(factor)}", facecolor=draw.MUTED)
        if (known := self._known(color)) is None:
            draw.color_bar(image, ax, "Standard deviations")
            return ax
        shown = known.iloc[order[:: -(-len(order) // _MOST_COLUMNS)]]
        draw.strip(ax, shown)
        inch = ax.figure.dpi / ax.get_window_extent().height
        below = ax.inset_axes((0.8, -0.25 * inch, 0.2, 0.1 * inch))  # the side is the labels'
        scale = ax.figure.colorbar(image, below, orientation="horizontal")
        scale.ax.tick_params(labelsize=8)
        scale.set_label("Standard deviations", fontsize=8)
        return ax

    def feature(
        self,
        factor: Any = 0,
        feature: Any = None,
        view: Any = None,
        color: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """One feature's data against a factor.

        Parameters
        ----------
        factor : str or int, default 0
            Its name, or its position from 0.
        feature : str, optional
            By default, the factor's strongest.
        view : str, optional
            The feature's view, if several have one of that name.
        color : Series, array of shape (samples,) or column of `obs`, optional
            A label or measurement to colour each sample by.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            One point for each sample that has the feature. Counts are logged.
        """
        factor, loadings = self._factor(factor), self._fit.loadings
        if feature is None:
            view, feature = self._fit.top_features(factor, 1, view).index[0]
        if len(views := [name for name in self._views(view) if feature in loadings[name].index]) != 1:
            if not views:
                raise InputError(f"There is no feature {feature!r} in {listed(self._views(view))}.")
            raise InputError(f"{feature!r} is in {listed(views)}.", Remedy("Choose a {view}.", view=...))
        (values, units), scores = self._observed(views[0], feature), self._fit.factors[factor]
        ax = draw.scatter_axes(ax, known := self._known(color))
        draw.points(ax, scores.to_numpy(), values, known)
        ax.set(xlabel=draw.label(factor), ylabel=f"{draw.label(feature)} in {draw.label(views[0])}{units}")
        draw.open_frame(ax)
        return ax

    def missing(self, ax: Axes | None = None) -> Axes:
        """Which samples have which views.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.

        Returns
        -------
        Axes
            Views by samples, shaded by the percentage of the fitted features that were observed. Samples
            with the same views stand together.
        """
        seen = percent_observed(self._fit)
        order = np.lexsort([-seen.mean(axis=1), *(seen == 0).to_numpy().T[::-1]])
        ax = draw.one_axes(ax, 8.0, draw.inches(seen.shape[1], 0.3, 1.0, least=2.2))
        table = _thinned(seen.iloc[order]).T
        table.index = [f"{draw.label(name)[:16]} ({count:,})" for name, count in (seen > 0).sum().items()]
        draw.color_bar(draw.heat_map(ax, table, 100, named_columns=False), ax, "% observed")
        ax.set(xlabel=f"{len(seen):,} samples", ylabel="View (samples)", title="What was observed")
        return ax

    def associations(
        self,
        tests: pd.DataFrame,
        top: int = 25,
        ax: Axes | None = None,
        *,
        factors: Iterable[Any] | None = None,
    ) -> Axes:
        """The factors against what is known of the samples.

        Parameters
        ----------
        tests : DataFrame
            What `fit.associate` returned.
        top : int, default 25
            How many variables to show, from the most significant.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        factors : list of str or int, optional
            The names or positions of those to show; by default all.

        Returns
        -------
        Axes
            Variables by factors, shaded by the q-value. A dot marks a discovery.
        """
        return self._discoveries(tests, "variable", top, ax, factors)

    def enrichment(
        self,
        tests: pd.DataFrame,
        top: int = 25,
        ax: Axes | None = None,
        *,
        factors: Iterable[Any] | None = None,
    ) -> Axes:
        """The factors against gene sets.

        Parameters
        ----------
        tests : DataFrame
            What `fit.enrichment` returned.
        top : int, default 25
            How many sets to show, from the most significant.
        ax : Axes, optional
            Where to draw; by default on a new figure sized for the fit.
        factors : list of str or int, optional
            The names or positions of those to show; by default all.

        Returns
        -------
        Axes
            Sets by factors, shaded by the least q-value of any view. A dot marks a discovery.
        """
        return self._discoveries(tests, "set", top, ax, factors)

    def _discoveries(
        self, tests: pd.DataFrame, rows: str, top: int, ax: Axes | None, factors: Iterable[Any] | None
    ) -> Axes:
        check_count("top", top)
        if not isinstance(tests, pd.DataFrame) or not {rows, "factor", "q_value", "significant"} <= set(
            tests
        ):
            raise InputError(
                f"Give the table that `fit.{'enrichment' if rows == 'set' else 'associate'}` returns."
            )
        factors = self._factors(factors)
        best = (
            tests[tests["factor"].isin(factors)]
            .sort_values("q_value", kind="stable")
            .drop_duplicates([rows, "factor"])
        )
        if best.empty:
            return draw.say(draw.one_axes(ax), "Nothing was tested")
        q_values, found = (
            best.pivot(index=rows, columns="factor", values=name).reindex(
                best[rows].unique()[:top], columns=factors
            )
            for name in ("q_value", "significant")
        )
        table = numbered(-np.log10(q_values.clip(lower=_LEAST_Q)))
        ax = map_axes(ax, table)
        image = draw.heat_map(ax, table, max(np.nan_to_num(table).max(), 3))
        draw.dots(ax, found.eq(True).to_numpy())
        draw.color_bar(image, ax, "\u2212log\u2081\u2080 q, up to 10")
        ax.set(xlabel="Factor", title="Dots: discoveries")
        return ax

    def _observed(self, view: str, feature: Any) -> tuple[np.ndarray, str]:
        """A feature's data, with counts as logs at one depth; and a remark on the scale."""
        values, study = self._data[view][feature].to_numpy(), self._fit.study
        if not study.codings[view].family.takes_offsets:
            return values, ""
        depth = " at the typical depth" * (view in study.typical_log_depths)
        return np.log1p(values / np.exp(study.samples.log_depths[view])), f",\nlog(1 + count{depth})"

    def _known(self, color: Any) -> pd.Series | None:
        return draw.sample_values(from_obs(color, self._fit.obs), self._fit.study.samples.names)

    @cached_property
    def _data(self) -> ByView:
        training_samples(self._fit.study, "plotting them")
        return self._fit.training_views()

    @cached_property
    def _standardised(self) -> tuple[ByView, ByView]:
        return standardised_loadings(self._fit)

    def _views(self, view: Any) -> list[Any]:
        if view is None:
            return list(self._fit.view_names)
        check_choice("view", view, self._fit.view_names)
        return [view]

    def _factor(self, factor: Any) -> str:
        return factor_name(self._fit.factor_names, factor)

    def _factors(self, factors: Iterable[Any] | None) -> list[str]:
        return list(self._fit.factor_names if factors is None else map(self._factor, factors))


def numbered(table: pd.DataFrame) -> pd.DataFrame:
    """Factors by their number alone, for an axis that says "Factor"."""
    return table.rename(columns=lambda name: re.sub(r"^factor(?=\d+$)", "", name))


def map_axes(ax: Axes | None, table: pd.DataFrame) -> Axes:
    """For a heat map with a column for each factor. Long names of factors stand upright."""
    rows, factors = table.shape
    widest = draw.inches(factors, 0.135, 2.6, 11, 17)
    names = draw.label_inches(name for name in table.columns if len(name) > 3)
    return draw.one_axes(
        ax, draw.inches(factors, 0.36, 2.6, 5, widest), draw.inches(rows, 0.24, 1.4, least=2.4) + names
    )


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    """With neighbouring rows averaged, where there are more than a figure can show."""
    return rows.groupby(np.arange(len(rows)) // -(-len(rows) // _MOST_COLUMNS)).mean()
