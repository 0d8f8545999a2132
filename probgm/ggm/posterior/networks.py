"""The subgroups' networks as tables and graphs."""

from __future__ import annotations  # or `inspect.signature` fails on names that are imported late

from abc import ABC, abstractmethod
from collections.abc import Hashable
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probgm.errors import InputError, check_count, listed
from probgm.ggm.em.state import diagonal, outer

if TYPE_CHECKING:
    import networkx as nx


def partial_correlations(precisions: np.ndarray) -> np.ndarray:
    """-theta_ij / sqrt(theta_ii theta_jj), with ones on the diagonal."""
    values, places = outer(np.sqrt(diagonal(precisions))), np.arange(precisions.shape[-1])
    np.divide(precisions, values, out=values)
    np.subtract(0.0, values, out=values)  # negation would give -0.0
    values[..., places, places] = 1
    return values


def pairs(matrices: np.ndarray) -> np.ndarray:
    """The entries above the diagonal, row by row."""
    source, target = np.triu_indices(matrices.shape[-1], 1)
    return matrices[..., source, target]


def group_position(classes: pd.Series, group: Any) -> int:
    """A number always means a subgroup's number, even where the known labels are numbers too."""
    names = {k: label for k, label in enumerate(classes) if label is not None and not _is_number(label)}
    if _is_number(group):
        if group in range(len(classes)):
            return int(group)
    elif isinstance(group, Hashable) and group in names.values():
        return next(k for k, label in names.items() if label == group)
    advice = f", or one of {listed(names.values())}." if names else "."
    if len(names) < classes.count():
        advice += " `classes` shows each one's known label."
    raise InputError(
        f"There is no subgroup {group!r}.", f"Give a number from 0 to {len(classes) - 1}{advice}"
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def variable_position(names: pd.Index, variable: Any) -> int:
    position = names.get_loc(variable) if isinstance(variable, Hashable) and variable in names else None
    if not isinstance(position, int | np.integer):
        raise InputError(f"There is no variable {variable!r} in the fit. It has {listed(names)}.")
    return int(position)


class Networks(ABC):
    """Everything that follows from the precision matrices. A `group` is a number, or a known label's name."""

    @property
    @abstractmethod
    def means(self) -> pd.DataFrame: ...

    @property
    @abstractmethod
    def classes(self) -> pd.Series: ...

    @property
    @abstractmethod
    def _precisions(self) -> np.ndarray: ...

    @property
    def edges(self) -> pd.DataFrame:
        """DataFrame: one row for each edge of each subgroup, the strongest first.

        The columns are `group`, `source`, `target`, `partial_correlation`, `precision` in the data's units,
        and `n_groups`, the number of subgroups that have the edge.
        """
        precisions, names = self._precisions, self.means.columns
        present = np.triu(precisions != 0, 1)
        group, source, target = np.nonzero(present)
        table = pd.DataFrame(
            {
                "group": group,
                "source": names[source],
                "target": names[target],
                "partial_correlation": partial_correlations(precisions)[present],
                "precision": precisions[present],
                "n_groups": present.sum(axis=0)[source, target],
            }
        )
        order = np.lexsort((-table["partial_correlation"].abs(), group))
        return table.iloc[order].reset_index(drop=True).rename_axis("edge")

    @property
    def overlap(self) -> pd.DataFrame:
        """DataFrame of groups by groups: how many edges both have. The diagonal counts each one's edges."""
        present = np.triu(self._precisions != 0, 1).reshape(len(self._precisions), -1).astype(float)
        groups = self.means.index
        return pd.DataFrame((present @ present.T).astype(int), groups, groups)

    @property
    def common_edges(self) -> pd.DataFrame:
        """DataFrame of (source, target) by groups: the partial correlations of edges that all have."""
        edges = self.edges
        common = edges[edges["n_groups"] == len(self._precisions)]
        table = common.pivot(index=["source", "target"], columns="group", values="partial_correlation")
        return table.reindex(columns=self.means.index).iloc[np.argsort(-table.abs().mean(axis=1).to_numpy())]

    def specific_edges(self, group: Any = None) -> pd.DataFrame:
        """The edges that only one subgroup has.

        Parameters
        ----------
        group : int or label, optional
            That subgroup. By default it is any.

        Returns
        -------
        DataFrame
            Those rows of `edges`.
        """
        edges = self.edges
        specific = edges[edges["n_groups"] == 1]
        return specific if group is None else specific[specific["group"] == self._group(group)]

    def differential(self, first: Any, second: Any) -> pd.DataFrame:
        """The edges of either subgroup, by how much the partial correlation differs (first minus second)."""
        one, other = partial_correlations(self._precisions[[self._group(first), self._group(second)]])
        source, target = np.nonzero(np.triu((one != 0) | (other != 0), 1))
        one, other, names = one[source, target], other[source, target], self.means.columns
        kinds = ["only first", "only second", "opposite signs"]
        table = pd.DataFrame(
            {
                "source": names[source],
                "target": names[target],
                "first": one,
                "second": other,
                "difference": one - other,
                "kind": np.select([other == 0, one == 0, one * other < 0], kinds, "both"),
            }
        )
        table = table.sort_values("difference", key=abs, ascending=False, ignore_index=True)
        return table.rename_axis("edge")

    def neighbors(self, variable: Any, group: Any = 0) -> pd.DataFrame:
        """The variables that share an edge with one variable.

        Parameters
        ----------
        variable : label
            Its name.
        group : int or label, default 0
            The subgroup.

        Returns
        -------
        DataFrame
            By variable, the strongest first: `partial_correlation`, and `precision` in the data's units.
        """
        names = self.means.columns
        precision, position = self._precisions[self._group(group)], variable_position(names, variable)
        table = pd.DataFrame(
            {
                "partial_correlation": partial_correlations(precision)[position],
                "precision": precision[position],
            },
            names,
        ).drop(index=names[[position]])
        return table[table["precision"] != 0].sort_values("partial_correlation", key=abs, ascending=False)

    def hubs(self, group: Any = None, top: int = 5) -> pd.DataFrame:
        """The best connected variables.

        Parameters
        ----------
        group : int or label, optional
            One subgroup. By default it is each.
        top : int, default 5
            The most to list for a subgroup.

        Returns
        -------
        DataFrame
            By (group, variable): the `degree`, and the `strength`, which is the sum of absolute partial
            correlations.
        """
        check_count("top", top)
        sizes, means = np.abs(partial_correlations(self._precisions)), self.means
        table = pd.DataFrame(
            {"degree": (sizes != 0).sum(axis=2).ravel() - 1, "strength": sizes.sum(axis=2).ravel() - 1},
            pd.MultiIndex.from_product(
                [means.index, means.columns.to_flat_index()], names=["group", "variable"]
            ),
        )
        if group is not None:
            table = table.loc[[self._group(group)]]
        ranked = table[table["degree"] > 0].sort_values(
            ["group", "degree", "strength"], ascending=[True, False, False]
        )
        return ranked.groupby("group").head(top)

    def graph(self, group: Any = 0) -> nx.Graph:
        """A subgroup's network, for networkx.

        Parameters
        ----------
        group : int or label, default 0
            The subgroup.

        Returns
        -------
        networkx.Graph
            Nodes are variables, with their `mean`. Edges have `partial_correlation`, its size as `weight`,
            `precision` and `n_groups`.
        """
        import networkx as nx

        group, edges = self._group(group), self.edges
        graph = nx.Graph(group=group)
        graph.add_nodes_from((name, {"mean": float(mean)}) for name, mean in self.means.loc[group].items())
        for edge in edges[edges["group"] == group].drop(columns="group").to_dict("records"):
            graph.add_edge(
                edge.pop("source"), edge.pop("target"), weight=abs(edge["partial_correlation"]), **edge
            )
        return graph

    def to_graphml(self, path: str | PathLike[str], group: Any = None) -> None:
        """Write a network for Cytoscape or Gephi.

        Parameters
        ----------
        path : str or path
            The GraphML file to write.
        group : int or label, optional
            One subgroup. By default all go in one graph, with a mean and a partial correlation for each.
        """
        import networkx as nx

        nx.write_graphml(self._union() if group is None else self.graph(group), path)

    def _union(self) -> nx.Graph:
        import networkx as nx

        means, graph = self.means, nx.Graph()
        for name, column in means.items():
            graph.add_node(name, **{f"mean_{group}": float(mean) for group, mean in column.items()})
        absent = {f"partial_correlation_{group}": 0.0 for group in means.index}
        for edge in self.edges.to_dict("records"):
            ends = edge["source"], edge["target"]
            if not graph.has_edge(*ends):
                graph.add_edge(*ends, weight=0.0, n_groups=edge["n_groups"], **absent)
            attributes = graph.edges[ends]
            attributes[f"partial_correlation_{edge['group']}"] = edge["partial_correlation"]
            attributes["weight"] = max(attributes["weight"], abs(edge["partial_correlation"]))
        return graph

    def _group(self, group: Any) -> int:
        return group_position(self.classes, group)
