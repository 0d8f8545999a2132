"""Where a network's nodes go, and how they and its edges are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from probgm import plotting as draw

MOST_LABELS = 40
_MOST_IN_A_RING = 16
_MOST_FOR_DISTANCES = 80  # Kamada-Kawai is clearer than springs, but its cost grows fast
_LABELLED_HUBS = 12


@dataclass(frozen=True)
class Layout:
    """The variables that are drawn, by position among all of them, and their places in the unit square."""

    nodes: np.ndarray
    places: np.ndarray  # (nodes, 2)
    names: Sequence[Any]

    @property
    def panel_inches(self) -> float:
        return float(np.clip(0.5 * math.sqrt(len(self.nodes)) + 2, 3.6, 6.5))


def lay_out(linked: np.ndarray, names: Sequence[Any]) -> Layout:
    """Connected parts, packed in rows. A large network's unconnected variables are left out."""
    count = len(linked)
    if count <= _MOST_IN_A_RING:
        return Layout(np.arange(count), ring(count), list(names))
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
    return Layout(nodes, _unit_square(np.vstack(places)), [names[node] for node in nodes])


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
    """Edges coloured by sign, and full width at `scale`. Large networks name only hubs. Counts the edges."""
    weights = np.triu(weights[np.ix_(layout.nodes, layout.nodes)], 1)
    ends = np.argwhere(weights)
    strength = weights[ends[:, 0], ends[:, 1]]
    order = np.argsort(np.abs(strength))  # strong edges on top
    small = len(layout.nodes) <= MOST_LABELS
    relative = np.abs(strength[order]) / (scale or 1.0)
    if len(ends):
        lines = LineCollection(
            list(layout.places[ends[order]]),
            colors=list(np.where(strength[order] > 0, draw.POSITIVE, draw.NEGATIVE)),
            linewidths=list(0.5 + 3.0 * relative if small else 0.3 + 1.2 * relative),
            alpha=0.85 if len(ends) < 1500 else 0.4,
            zorder=1,
        )
        ax.add_collection(lines)
    degree = np.bincount(ends.ravel(), minlength=len(layout.nodes))
    size = 30 if small else np.clip(1500 / len(layout.nodes), 3, 20)
    ax.scatter(
        layout.places[:, 0],
        layout.places[:, 1],
        s=size,
        c=list(np.where(degree > 0, "0.2", "0.8")),
        linewidths=0,
        zorder=2,
    )
    plate = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "0.7", "linewidth": 0.5}
    for node in range(len(degree)) if small else _spaced_hubs(layout.places, degree):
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
    ax.set(xlim=(-0.08, 1.08), ylim=(-0.06, 1.06), aspect="equal")
    ax.set_axis_off()
    return len(ends)


def _spaced_hubs(places: np.ndarray, degree: np.ndarray) -> list[int]:
    """The best-connected nodes whose names do not cover one another."""
    hubs: list[int] = []
    for node in np.argsort(-degree, kind="stable")[: np.count_nonzero(degree)]:
        if (
            len(hubs) < _LABELLED_HUBS
            and not (np.abs(places[hubs] - places[node]) < [0.14, 0.04]).all(1).any()
        ):
            hubs.append(int(node))
    return hubs


def sign_key(ax: Axes, positive: str, negative: str, title: str) -> None:
    lines = [
        (name, {"color": color, "linestyle": "-", "linewidth": 2})
        for name, color in ((positive, draw.POSITIVE), (negative, draw.NEGATIVE))
    ]
    draw.legend(ax, lines, title)
