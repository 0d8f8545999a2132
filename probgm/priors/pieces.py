"""Samples in pieces of series, which keep a Gaussian process's cost linear in the samples.

A series that is too long is cut into pieces. Pieces are packed into blocks of one length, so that all can be
solved at once. What series or pieces have in common is a process at some knots, interpolated linearly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

_WORK = 3e7  # samples times the square of a piece's length
_LENGTHS = (64, 512)
_MOST_KNOTS = 64
_FAR = 100.0
_JITTER = 0.5  # of the usual step, by which a step may differ and still count as one


@dataclass(frozen=True, eq=False)
class Pieces:
    """All arrays but `order` are in the sorted order: by series, piece and time."""

    order: np.ndarray  # (samples,) positions as given
    points: np.ndarray  # (samples, axes)
    piece: np.ndarray  # (samples,)
    slots: np.ndarray  # (samples,) rising positions in the flattened blocks
    shape: tuple[int, int]  # the blocks, and their length

    @classmethod
    def of(cls, points: np.ndarray, series: np.ndarray) -> Pieces:
        longest = int(np.clip(math.sqrt(_WORK / len(points)), *_LENGTHS))
        order = np.lexsort((*points.T[::-1], series))
        whole = np.split(order, np.flatnonzero(np.diff(series[order])) + 1)
        parts = [part for rows in whole for part in _cut(points, rows, math.ceil(len(rows) / longest))]
        length, starts, end = max(map(len, parts)), [], 0
        for part in parts:
            starts.append(end if end % length + len(part) <= length else end + -end % length)
            end = starts[-1] + len(part)
        slots = np.concatenate([start + np.arange(len(x)) for start, x in zip(starts, parts, strict=True)])
        order, piece = np.concatenate(parts), np.repeat(np.arange(len(parts)), [*map(len, parts)])
        return cls(order, points[order], piece, slots, (math.ceil(end / length), length))

    def blocked(self, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """(samples, ...) as (blocks, length, ...)."""
        padded = np.full((math.prod(self.shape), *values.shape[1:]), fill)
        padded[self.slots] = values
        return padded.reshape(*self.shape, *values.shape[1:])

    def flat(self, blocks: np.ndarray) -> np.ndarray:
        return blocks.reshape(math.prod(self.shape), *blocks.shape[2:])[self.slots]

    def as_given(self, values: np.ndarray) -> np.ndarray:
        return values[np.argsort(self.order)]

    @cached_property
    def layouts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each block's kind, and (kinds, length, length) `log_distances`, which are vast between pieces."""
        first = np.searchsorted(self.piece, self.piece)
        offsets = self.blocked(self.points - self.points[first])
        piece = self.blocked(1.0 * self.piece, np.nan)
        piece -= piece[:, :1]
        keys = np.dstack([np.round(offsets / self.extent, 9), np.nan_to_num(piece, nan=-1)])
        kind, examples = distinct(keys)
        offsets, piece = offsets[examples], piece[examples]
        return kind, log_distances(offsets, piece)

    @cached_property
    def extent(self) -> float:
        return float(np.linalg.norm(np.ptp(self.points, axis=0))) or 1.0

    @cached_property
    def spacing(self) -> float:
        """The usual distance to a sample's nearest neighbour."""
        nearest = self.layouts[1].min(axis=2, where=self.layouts[1] > -_FAR, initial=_FAR)
        found = nearest[nearest < _FAR]
        return math.exp(np.median(found)) if len(found) else self.extent / _MOST_KNOTS

    @cached_property
    def knots(self) -> np.ndarray:
        """None in space, or for one piece."""
        times = np.unique(self.points[:, 0])
        if self.points.shape[1] > 1 or not self.piece[-1] or len(times) < 2:
            return times[:0]
        return times if len(times) <= _MOST_KNOTS else np.quantile(times, np.linspace(0, 1, _MOST_KNOTS))

    @cached_property
    def gaps(self) -> np.ndarray:
        """(knots, knots) `log_distances`."""
        return log_distances(self.knots[:, None], np.zeros(len(self.knots)))

    @cached_property
    def interpolation(self) -> np.ndarray:
        """(samples, knots)."""
        hats = [np.interp(self.points[:, 0], self.knots, hat) for hat in np.eye(len(self.knots))]
        return np.reshape(hats, (len(self.knots), len(self.points))).T

    @cached_property
    def step(self) -> float:
        """The usual time from one sample of a piece to the next; NaN if there is none, as in space."""
        steps = self._steps[self._steps > 0]
        return float(np.median(steps)) if len(steps) else math.nan

    def follows(self, step: float) -> np.ndarray:
        """(samples,) whether each comes about one `step` after the one before it, in the same piece."""
        return np.abs(self._steps - step) < _JITTER * step

    @cached_property
    def _steps(self) -> np.ndarray:
        within = (np.diff(self.piece, prepend=-1) == 0) & (self.points.shape[1] == 1)
        return np.where(within, np.diff(self.points[:, 0], prepend=np.nan), np.nan)


def log_distances(points: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Between (..., samples, axes). Those of ties and between pieces are finite, so that gradients are."""
    distances = np.linalg.norm(points[..., None, :] - points[..., None, :, :], axis=-1)
    logs = np.log(distances, out=np.full(distances.shape, -_FAR), where=distances > 0)
    return np.where(piece[..., None] == piece[..., None, :], logs, _FAR)


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's kind, and the first row of each kind."""
    kind = pd.factorize(np.array([row.tobytes() for row in keys + 0.0], object))[0]
    return kind, np.unique(kind, return_index=True)[1]


def _cut(points: np.ndarray, rows: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Into `count` equal parts, by halving along the widest axis."""
    if count == 1:
        yield rows
        return
    rows = rows[np.argsort(points[rows, np.ptp(points[rows], axis=0).argmax()], kind="stable")]
    first = count // 2
    yield from _cut(points, rows[: len(rows) * first // count], first)
    yield from _cut(points, rows[len(rows) * first // count :], count - first)
