"""The plots of a mixture of graphical models: `fit.plot.<name>()`."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from probgm.errors import InputError, check_count, counted
from probgm.ggm.em.state import diagonal
from probgm.ggm.output.drawing import MOST_LABELS, Layout, draw_network, lay_out, ring, sign_key
from probgm.ggm.posterior.networks import group_position, variable_position
from probgm.ggm.result import MixtureFit
from probgm.report import plotting as draw

_MOST_NEIGHBORS = 24
_MOST_BARS = 2000  # more samples than a figure has pixels


class Plots:
    """Each plot draws on `ax`, or on a new figure sized for the fit, and returns the axes.

    Those with a panel for each subgroup take `axes` and `groups`, and return an array of axes.
    """

    def __init__(self, fit: MixtureFit) -> None:
        self._fit = fit

    def networks(
        self, groups: Iterable[Any] | None = None, axes: Any = None, *, fdr: float | None = None
    ) -> np.ndarray:
        """Each subgroup's partial correlations, side by side on one layout and one scale.

        Parameters
        ----------
        groups : list of int or label, optional
            The subgroups to show. By default it is all.
        axes : array of Axes, optional
            One for each subgroup. By default they are on a new figure.
        fdr : float, optional
            Draw the discoveries of `edge_tests` at this false discovery rate, in place of the fitted edges.

        Returns
        -------
        ndarray of Axes
            A panel for each subgroup.
        """
        shown, partial = self._positions(groups), self._partial if fdr is None else self._discovered(fdr)
        layout = self._layout if fdr is None else lay_out(partial.any(axis=0), list(self._variables))
        axes = draw.panels(axes, len(shown), layout.panel_inches, layout.panel_inches)
        for ax, k in zip(axes, shown, strict=True):
            edges = draw_network(ax, layout, partial[k], np.abs(partial).max())
            rate = "" if fdr is None else f" at a false discovery rate of {100 * fdr:g}%"
            ax.set_title(f"{self._title(k)}\n{counted(edges, 'edge')}{rate}", fontsize=10)
        sign_key(axes[-1], "positive", "negative", "Partial\ncorrelation")
        return axes

    def neighborhood(
        self, variable: Any, groups: Iterable[Any] | None = None, axes: Any = None
    ) -> np.ndarray:
        """A variable's edges in each subgroup, with its neighbours in the same places throughout.

        Parameters
        ----------
        variable : label
            Its name. At most its 24 strongest neighbours are shown.
        groups : list of int or label, optional
            The subgroups to show. By default it is all.
        axes : array of Axes, optional
            One for each subgroup. By default they are on a new figure.

        Returns
        -------
        ndarray of Axes
            A panel for each subgroup.
        """
        shown, centre = self._positions(groups), variable_position(self._variables, variable)
        strength = np.abs(self._partial[shown, centre]).max(axis=0)
        others = np.sort(np.argsort(-strength)[: min(np.count_nonzero(strength), _MOST_NEIGHBORS)])
        nodes = np.r_[centre, others]
        places = np.vstack([[0.5, 0.5], ring(len(others))])
        layout = Layout(np.arange(len(nodes)), places, list(self._variables[nodes]))
        axes = draw.panels(axes, len(shown), layout.panel_inches, layout.panel_inches)
        for ax, k in zip(axes, shown, strict=True):
            star = np.zeros((len(nodes), len(nodes)))
            star[0] = self._partial[k, centre, nodes]
            drawn = draw_network(ax, layout, star, strength.max())
            degree = int(np.count_nonzero(self._partial[k, centre]))
            rest = "" if drawn == degree else f" ({drawn} shown)"
            ax.set_title(f"{self._title(k)}\n{counted(degree, 'edge')}{rest}", fontsize=10)
        sign_key(axes[-1], "positive", "negative", "Partial\ncorrelation")
        return axes

    def differential(
        self, group_a: Any = None, group_b: Any = None, least: float = 0.1, ax: Axes | None = None
    ) -> Axes:
        """The edges whose partial correlations differ between two subgroups.

        Parameters
        ----------
        group_a, group_b : int or label, optional
            By default the two largest.
        least : float, default 0.1
            The smallest difference to show.
        ax : Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        Axes
            What was drawn on.
        """
        if not isinstance(least, Real) or not least >= 0:
            raise InputError(f"least must be a number of at least 0, not {least!r}.")
        if len(self._groups) == 1 and group_b is None:
            return draw.say(draw.one_axes(ax), "There is only one subgroup")
        a = 0 if group_a is None else self._positions([group_a])[0]
        b = int(a == 0) if group_b is None else self._positions([group_b])[0]
        difference = self._partial[a] - self._partial[b]
        difference[np.abs(difference) < least] = 0
        if not difference.any():
            return draw.say(draw.one_axes(ax), f"No edge differs by {least:g} or more")
        # Among many variables, the few that differ are clearer on a layout of their own.
        is_large = len(difference) > MOST_LABELS
        layout = lay_out(difference != 0, list(self._variables)) if is_large else self._layout
        ax = draw.one_axes(ax, layout.panel_inches + 1.8, layout.panel_inches + 0.5)
        edges = draw_network(ax, layout, difference, np.abs(difference).max())
        ax.set_title(f"{counted(edges, 'edge')} with a difference of {least:g} or more", fontsize=10)
        sign_key(ax, self._groups[a], self._groups[b], "Higher in subgroup")
        return ax

    def overlap(self, ax: Axes | None = None) -> Axes:
        """How many edges each pair of subgroups shares. The diagonal counts a subgroup's own.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        Axes
            What was drawn on.
        """
        shared = self._fit.overlap.to_numpy()
        side = draw.inches(len(shared), 0.5, 1.8, least=3.4)
        ax = draw.one_axes(ax, side + 1, side)
        image = draw.heat_map(ax, pd.DataFrame(shared, self._groups, self._groups))
        draw.write_cells(ax, image, shared, ",.0f")
        draw.color_bar(image, ax, "Edges")
        ax.set(xlabel="Subgroup", ylabel="Subgroup", title="Shared edges")
        return ax

    def precisions(
        self, groups: Iterable[Any] | None = None, scaled: bool = True, top: int = 40, axes: Any = None
    ) -> np.ndarray:
        """The precision matrices as heat maps.

        Parameters
        ----------
        groups : list of int or label, optional
            The subgroups to show. By default it is all.
        scaled : bool, default True
            Show partial correlations, and not precisions in the data's units.
        top : int, default 40
            Of more variables than this, the best connected are shown, neighbours together.
        axes : array of Axes, optional
            One for each subgroup. By default they are on a new figure.

        Returns
        -------
        ndarray of Axes
            A panel for each subgroup.
        """
        check_count("top", top)
        shown, kept = self._positions(groups), np.arange(len(self._variables))
        if len(kept) > top:
            strength = np.abs(self._partial[shown]).max(axis=0)
            kept = np.argsort(-strength.sum(axis=0), kind="stable")[:top]
            kept = kept[reverse_cuthill_mckee(csr_array(strength[np.ix_(kept, kept)]))]
        names = self._variables[kept]
        values = self._partial if scaled else np.asarray(self._fit.precisions)
        matrices = values[shown][:, kept[:, None], kept]
        side = float(np.clip(len(names) / 7 + 1, 3.6, 8.5))
        axes = draw.panels(axes, len(shown), side, side)
        for ax, k, matrix in zip(axes, shown, matrices, strict=True):
            image = draw.heat_map(ax, pd.DataFrame(matrix, names, names), np.abs(matrices).max(), signed=True)
            ax.set_title(self._title(k) + self._some(kept), fontsize=10)
            ax.set_aspect("equal")
        draw.color_bar(image, list(axes), "Partial correlation" if scaled else "Precision")
        return axes

    def means(self, top: int = 40, ax: Axes | None = None) -> Axes:
        """Each subgroup's means less the pooled ones, in within-subgroup standard deviations.

        Parameters
        ----------
        top : int, default 40
            The most variables to show: those whose means differ most.
        ax : Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        Axes
            What was drawn on.
        """
        check_count("top", top)
        if len(self._groups) == 1:
            return draw.say(draw.one_axes(ax), "There is only one subgroup")
        means, weights = self._fit.mixture.means, self._fit.mixture.weights
        variances = diagonal(self._fit.mixture.marginal_covariances)
        shifts = (means - weights @ means) / np.sqrt(weights @ variances)
        spans = np.ptp(shifts, axis=0)
        if not spans.any():
            return draw.say(draw.one_axes(ax), "The subgroups have the same means")
        kept = np.sort(np.argsort(-spans, kind="stable")[: min(top, np.count_nonzero(spans))])
        height = draw.inches(len(means), 0.3, 1.6, 2.6) + draw.label_inches(self._variables[kept])
        ax = draw.one_axes(ax, draw.inches(len(kept), 0.22, 2.4, 5), height)
        table = pd.DataFrame(shifts[:, kept], self._groups, self._variables[kept])
        draw.color_bar(draw.heat_map(ax, table, signed=True), ax, "Shift, in within-subgroup sd")
        ax.set(ylabel="Subgroup", title=f"Means{self._some(kept)}")
        return ax

    def memberships(self, ax: Axes | None = None) -> Axes:
        """Every sample's probability of each subgroup, sorted by subgroup and then by certainty.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        Axes
            What was drawn on.
        """
        chances = self._fit.responsibilities.to_numpy()
        order = np.lexsort((-chances.max(axis=1), chances.argmax(axis=1)))
        edges = np.unique(np.linspace(0, len(order), _MOST_BARS + 1).astype(int))
        bars = np.add.reduceat(chances[order], edges[:-1]) / np.diff(edges)[:, None]
        ax = draw.one_axes(ax, 9.0, 3.2)
        below, keys = np.zeros(len(bars)), []
        for k, group in enumerate(self._groups):
            color = draw.category_style(k)["color"]
            ax.stairs(below + bars[:, k], edges, baseline=below, fill=True, color=color, linewidth=0)
            below = below + bars[:, k]
            keys.append((group, {"color": color, "marker": "s"}))
        ax.set(xlim=(0, len(order)), ylim=(0, 1), xlabel="Samples, sorted", ylabel="Probability")
        ax.set_title("Memberships")
        draw.legend(ax, keys, "Subgroup")
        return ax

    def selection_path(self, ax: Axes | None = None) -> Axes:
        """Every candidate's criterion, in the order tried and coloured by its number of subgroups.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        Axes
            What was drawn on.
        """
        path = self._comparable_path()
        ax = draw.one_axes(ax, 7.0, 4.2)
        excess = (path["criterion"] - path["criterion"].min()).to_numpy()
        groups = path["groups"].astype(str).rename("Subgroups")
        draw.points(ax, path.index.to_numpy(), excess, groups)
        for step in np.flatnonzero(path["selected"]):
            ax.scatter(path.index[step], excess[step], s=160, facecolors="none", edgecolors="black")
        draw.log_scale(ax, linear_up_to=10)
        ax.set_ylim(-2, max(10, 2 * excess.max()))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Candidate", ylabel="Criterion above its best", title="Selection (ring: selected)")
        draw.open_frame(ax)
        return ax

    def fusion_path(self, ax: Axes | None = None) -> Axes:
        """The number of subgroups that is left as the fusion penalty rises.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        Axes
            What was drawn on.
        """
        path = self._fit.path
        path = path[path["lambda_fusion"] > 0]
        ax = draw.one_axes(ax)
        if path.empty:
            return draw.say(ax, "No candidate used the fusion penalty")
        best = path.sort_values("criterion").drop_duplicates("lambda_fusion").sort_values("lambda_fusion")
        ax.plot(best["lambda_fusion"], best["groups"], "o-", drawstyle="steps-post", color=draw.COLORS[0])
        ax.axhline(len(self._groups), color="0.4", linestyle=":", zorder=0)
        ax.set_ylim(0.5, max(path["groups"].max(), len(self._groups)) + 0.5)
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="Fusion penalty \u03bb\u2083", ylabel="Subgroups", title="Fusion (dotted: selected)")
        draw.open_frame(ax)
        return ax

    def _comparable_path(self) -> pd.DataFrame:
        """A large table is first searched on some of its rows, whose criterion is on another scale."""
        path = self._fit.path.reset_index(drop=True)
        return path[(path["samples"] == path["samples"].max()) & np.isfinite(path["criterion"])]

    @property
    def _groups(self) -> list[str]:
        """Each subgroup's number, and its known label if it has one."""
        return [str(k) if known is None else f"{k}: {known}" for k, known in self._fit.classes.items()]

    @property
    def _variables(self) -> pd.Index:
        return self._fit.variables

    @cached_property
    def _partial(self) -> np.ndarray:
        """(groups, variables, variables), with zeros on the diagonals."""
        return np.asarray(self._fit.partial_correlations) * (1 - np.eye(len(self._variables)))

    @cached_property
    def _layout(self) -> Layout:
        return lay_out(np.abs(self._partial).max(axis=0) > 0, list(self._variables))

    def _discovered(self, fdr: float) -> np.ndarray:
        """As `_partial`, with the unpenalised estimates of the pairs that pass their test."""
        found, partial = self._fit.edge_tests(fdr).query("significant"), np.zeros_like(self._partial)
        source, target = (self._variables.get_indexer(found[end]) for end in ("source", "target"))
        partial[found["group"], source, target] = found["partial_correlation"]
        return partial + partial.mT

    def _some(self, kept: np.ndarray) -> str:
        total = len(self._variables)
        return "" if len(kept) == total else f", {len(kept)} of {total:,} variables"

    def _title(self, k: int) -> str:
        return f"Subgroup {draw.label(self._groups[k])} ({self._fit.weights.iloc[k]:.0%})"

    def _positions(self, groups: Iterable[Any] | None) -> list[int]:
        if groups is None:
            return list(range(len(self._groups)))
        names = list(groups) if np.iterable(groups) and not isinstance(groups, str) else [groups]
        if not names:
            raise InputError("groups is empty.", "Name a subgroup, or leave it out for all.")
        return [group_position(self._fit.classes, name) for name in names]
