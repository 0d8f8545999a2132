"""Where a network's nodes go, and how they and its edges are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from probgm.report import plotting as draw

MOST_LABELS = 40
_MOST_IN_A_RING = 16
_MOST_FOR_DISTANCES = 80  # Kamada-Kawai is clearer than springs, but its cost grows fast
_LABELLED_HUBS = 12
_MOST_BOLD_EDGES = 200
_LETTER_INCHES, _LABEL_INCHES = 0.065, 0.2  # a label's width for each letter, and its height


@dataclass(frozen=True)
class Layout:
    """The variables that are drawn, by position among all of them, and their places in the unit square."""

    nodes: np.ndarray
    places: np.ndarray  # (nodes, 2)
    names: Sequence[Any]

    @property
    def panel_inches(self) -> float:
        return float(np.clip(0.5 * math.sqrt(len(self.nodes)) + 1.7 + self._label_inches, 3.6, 6.5))

    @property
    def label_size(self) -> np.ndarray:
        """A long label's width and height, as fractions of the unit square."""
        return np.array([self._label_inches, _LABEL_INCHES]) / (0.9 * self.panel_inches - self._label_inches)

    @property
    def _label_inches(self) -> float:
        return 0.08 + _LETTER_INCHES * float(np.quantile([len(draw.label(name)) for name in self.names], 0.9))


def lay_out(linked: np.ndarray, names: Sequence[Any]) -> Layout:
    """Connected parts, packed in rows. A large network's unconnected variables are left out."""
    count = len(linked)
    if count <= _MOST_IN_A_RING:
        return _with_labels_apart(Layout(np.arange(count), ring(count), list(names)))
    parts = sorted(map(sorted, nx.connected_components(nx.from_numpy_array(linked))), key=len, reverse=True)
    if count > MOST_LABELS and len(parts[0]) > 1:
        parts = [part for part in parts if len(part) > 1]
    sides = np.sqrt([len(part) for part in parts])
    row_width = max(sides[0], 1.08 * math.sqrt((sides**2).sum()))
    places, left, top, row_height = [], 0.0, 0.0, sides[0]
    for part, side in zip(parts, sides, strict=True):
        if left + 0.6 * side > row_width:
            left, top, row_height = 0.0, top - row_height, side
        inside = _spread(linked[np.ix_(part, part)]) - 0.5
        places.append([left + side / 2, top - side / 2] + inside * (side - 0.8))
        left += side
    nodes = np.concatenate(parts)
    layout = Layout(nodes, _unit_square(np.vstack(places)), [names[node] for node in nodes])
    return layout if len(nodes) > MOST_LABELS else _with_labels_apart(layout)


def _with_labels_apart(layout: Layout) -> Layout:
    """Push nodes from each other until their labels no longer overlap."""
    places, size = layout.places, 1.2 * layout.label_size
    for _ in range(100):
        gaps = (places[:, None] - places) / size
        depth = (1 - np.abs(gaps).max(axis=2, keepdims=True)).clip(min=0)
        push = (depth * np.sign(gaps)).sum(axis=1)
        places = (places + 0.3 * push * size).clip(0, 1)
    return replace(layout, places=places)


def ring(count: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(count) / max(count, 1)
    return 0.5 + 0.5 * np.column_stack([np.sin(angles), np.cos(angles)])


def _spread(linked: np.ndarray) -> np.ndarray:
    count = len(linked)
    if count <= 3 or linked.mean() > 0.4:
        return ring(count)
    graph = nx.from_numpy_array(linked)
    if count <= _MOST_FOR_DISTANCES:
        places = nx.kamada_kawai_layout(graph, weight=None)
    else:
        places = nx.spring_layout(graph, weight=None, seed=0)
    return _unit_square(np.array([places[node] for node in range(count)]))


def _unit_square(places: np.ndarray) -> np.ndarray:
    span = np.ptp(places, axis=0)
    return 0.5 + (places - places.min(axis=0) - span / 2) / np.where(span > 0, span, 1)


def draw_network(ax: Axes, layout: Layout, weights: np.ndarray, scale: float) -> int:
    """Edges coloured by sign, and full width at `scale`. Returns their number.

    A large network names only its hubs, and fades all but its strongest edges.
    """
    left_out = len(weights) - len(layout.nodes)
    weights = np.triu(weights[np.ix_(layout.nodes, layout.nodes)], 1)
    ends = np.argwhere(weights)
    ends = ends[np.argsort(np.abs(weights[weights != 0]), kind="stable")]  # strong edges on top
    strength = weights[ends[:, 0], ends[:, 1]]
    small = len(layout.nodes) <= MOST_LABELS
    relative = np.abs(strength) / (scale or 1.0)
    faint = np.arange(len(ends)) < len(ends) - _MOST_BOLD_EDGES
    if len(ends):
        opacity = np.where(faint, np.clip(200 / len(ends), 0.04, 0.25), 0.9)
        lines = LineCollection(
            list(layout.places[ends]),
            colors=to_rgba_array(list(np.where(strength > 0, draw.POSITIVE, draw.NEGATIVE)), opacity),
            linewidths=list(0.5 + 3.0 * relative if small else 0.3 + 1.4 * relative),
            zorder=1,
        )
        ax.add_collection(lines)
    degree = np.bincount(ends.ravel(), minlength=len(layout.nodes))
    size = np.clip(1500 / len(layout.nodes), 3, 20) * (0.5 + 0.5 * degree / max(degree.mean(), 1))
    x, y = layout.places.T
    ax.scatter(x, y, s=size, c=list(np.where(degree > 0, "0.2", "0.8")), linewidths=0, zorder=2)
    plate = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "0.7", "linewidth": 0.5}
    for node in range(len(degree)) if small else _spaced_hubs(layout, degree):
        ax.annotate(
            draw.label(layout.names[node]),
            tuple(layout.places[node]),
            xytext=(0, 0 if small else 7),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=7.5 if small else 6.5,
            color="black" if degree[node] else "0.5",
            bbox=plate,
        )
    margin = 0.04 + layout.label_size[0] / 2
    ax.set(xlim=(-margin, 1 + margin), ylim=(-0.07, 1.07), aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_color("0.85")
    remarks = [f"All but the {_MOST_BOLD_EDGES} strongest edges are faded"] if faint.any() else []
    remarks += [f"{left_out:,} of {left_out + len(degree):,} variables are not shown"] if left_out else []
    ax.set_xlabel("\n".join(remarks), fontsize=8, color="0.35")
    return len(ends)


def _spaced_hubs(layout: Layout, degree: np.ndarray) -> list[int]:
    """The best-connected nodes whose names do not cover one another."""
    hubs: list[int] = []
    places, size = layout.places, 1.2 * layout.label_size
    for node in np.argsort(-degree, kind="stable")[: np.count_nonzero(degree)]:
        if len(hubs) < _LABELLED_HUBS and (np.abs(places[hubs] - places[node]) > size).any(axis=1).all():
            hubs.append(int(node))
    return hubs


def sign_key(ax: Axes, positive: str, negative: str, title: str) -> None:
    lines = [
        (name, {"color": color, "linestyle": "-", "linewidth": 2})
        for name, color in ((positive, draw.POSITIVE), (negative, draw.NEGATIVE))
    ]
    draw.legend(ax, lines, title)
