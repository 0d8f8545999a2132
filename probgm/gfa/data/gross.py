"""Values so far out, such as codes for missing, that they would set their columns' means and scales.

They are the first guess at the wild cells. The fit may take any of them back.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from probgm.data.shards import Shards
from probgm.data.sources import RowSource
from probgm.gfa.data.study import StreamedRows
from probgm.gfa.data.wild import Wild

_PROBED_ROWS = 12  # at each of three places
_CLOSE = 0.25  # standard deviations; one pair of Gaussian values in seven is so close
_GAP = 10  # how many times further from the median a gross value is than any ordinary one
_LONE = 2  # more values than this beyond a gap may be a subgroup, unless the gap is twice over or they tie
_LEAST_ORDINARY = 10


def find_gross(
    source: Callable[[str], RowSource],
    sds: Mapping[str, np.ndarray],
    streamed: StreamedRows | None,
    shards: Shards,
) -> dict[str, Wild]:
    """For each view whose columns' standard deviations are given; or nothing, if no view has any."""
    found = {
        name: _gross_cells(streamed.sources[name], streamed.spans(), own)
        if streamed
        else _gross_cells(source(name), [slice(None)], own)
        for name, own in sds.items()
    }
    return found if shards.sum(sum(len(wild.rows) for wild in found.values())) else {}


def _gross_cells(source: RowSource, spans: Iterable[slice], sds: np.ndarray) -> Wild:
    """Each chunk is judged alone, so that one pass is enough."""
    if not len(suspects := _inflated(source, sds)):
        return Wild()
    parts = []
    for span in spans:
        raw = source.read(span)
        gross = np.zeros(raw.shape, bool)
        gross[:, suspects] = _beyond_gap(raw[:, suspects].astype(float))
        # A row that is mostly gross is so throughout, even where the code passes for a value.
        rows = np.flatnonzero(gross.any(axis=1))
        seen = ~np.isnan(raw[rows])
        gross[rows] |= seen & (2 * gross[rows].sum(axis=1) > seen.sum(axis=1))[:, None]
        at, columns = np.nonzero(gross[rows])
        parts.append((rows[at] + (span.start or 0), columns, raw[rows[at], columns].astype(float)))
    return Wild(*map(np.concatenate, zip(*parts, strict=True)))


def _inflated(source: RowSource, sds: np.ndarray) -> np.ndarray:
    """The columns in which most neighbouring values differ by far less than the standard deviation."""
    last = max(source.shape[0] - _PROBED_ROWS, 0)
    parts = [source.read(slice(first, first + _PROBED_ROWS)) for first in (0, last // 2, last)]
    steps = np.concatenate([part[1:] - part[:-1] for part in parts])
    np.abs(steps, out=steps)
    differ = steps > 0
    counts, close = differ.sum(axis=0), (differ & (steps < _CLOSE * sds)).sum(axis=0)
    return np.flatnonzero((2 * close >= counts) & (sds > 0) & ((counts > 0) | ~differ.any()))


def _beyond_gap(values: np.ndarray) -> np.ndarray:
    """Whether each value is beyond a gap in its column's distances from the median, and no subgroup's."""
    if len(values) <= _LEAST_ORDINARY:
        return np.zeros(values.shape, bool)
    counts, every = (~np.isnan(values)).sum(axis=0), np.arange(values.shape[1])
    distances = np.nan_to_num(np.abs(values - np.sort(values, axis=0)[counts // 2, every]))
    ordered, beyond = -np.sort(-distances, axis=0), np.arange(1, len(values))[:, None]
    ordinary = np.count_nonzero(distances, axis=0) - beyond
    gaps = (ordered[:-1] > _GAP * ordered[1:]) & (ordinary >= np.maximum(beyond, _LEAST_ORDINARY))

    def past(gaps: np.ndarray) -> np.ndarray:
        return distances > ordered[(gaps * beyond).max(axis=0), every]

    far = past(gaps)
    levels, repeats = np.unique(values[far], return_counts=True)
    tied = far & np.isin(values, levels[repeats > 1])
    return tied | past(gaps & ((beyond <= _LONE) | (ordered[:-1] > _GAP**2 * ordered[1:])))
