"""Values at voxels, drawn as a mosaic of slices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from probgm.data.table import as_table, positions_in
from probgm.errors import InputError, Remedy, listed
from probgm.report import plotting as draw

MAX_GRID = 1024  # voxels along one axis
_MOST_SCANS = 3


def voxel_values(values: pd.Series, coordinates: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """Three columns of coordinates, and the values, of the features that have a place."""
    places = _places(values.index, coordinates)
    _check_volume(places, values.index)
    return places, values.to_numpy()[places.index]


def volumes(features: Mapping[str, pd.Index], coordinates: Any) -> list[str | None]:
    """The views to draw one by one, or [None] for all in one volume.

    Many views whose voxels do not coincide are regions of one brain. A few may be scans on different grids.
    """
    names = pd.Index(np.concatenate(list(features.values())))
    together = _places(names, coordinates)
    owners = np.repeat(list(features), [len(own) for own in features.values()])[together.index]
    views = list(dict.fromkeys(owners.tolist()))
    is_one_volume = len(views) > _MOST_SCANS and not together.duplicated().any()
    if not views or is_one_volume or not as_table(coordinates).named_samples:
        _check_volume(together, names)
        return [None]
    for view in views:
        _check_volume(together[owners == view], names)
    return views[:_MOST_SCANS]


def _places(features: pd.Index, coordinates: Any) -> pd.DataFrame:
    """Indexed by position among the features."""
    table = as_table(coordinates, "coordinates")
    if len(table.features) not in (2, 3):
        raise InputError(f"The coordinates have the columns {listed(table.features)}.", "Give two or three.")
    if table.named_samples:
        rows = positions_in(table.samples, features)
    elif len(table.samples) == len(features):
        rows = np.arange(len(features))
    else:
        raise InputError(
            f"There are {len(table.samples)} rows of coordinates for {len(features)} features.",
            "Give each row its feature's name.",
        )
    placed = np.flatnonzero((rows >= 0) & ~np.isnan(table.values[rows]).any(axis=1))
    names = list(table.features) if table.named_features else list("xyz"[: len(table.features)])
    places = pd.DataFrame(table.values[rows[placed]], placed, names)
    if len(names) == 2:
        places.insert(2, "slice", 0.0, allow_duplicates=True)
    return places


def _check_volume(places: pd.DataFrame, features: pd.Index) -> None:
    if places.empty:
        raise InputError(
            f"There are no coordinates for any of the features, such as {listed(features, 3)}.",
            "Name each row of coordinates after its feature.",
        )
    if len(shared := places.index[places.duplicated(keep=False)]):
        raise InputError(
            f"These features share their coordinates with others: {listed(features[shared])}.",
            "Give each its own.",
            Remedy("Or draw one {view} at a time.", view=...),
        )
    for _, coordinate in places.items():
        _grid_steps(coordinate)


def draw_slices(
    ax: Axes | None, places: pd.DataFrame, values: np.ndarray, axis: int, most: int, signed: bool
) -> Axes:
    across, up = (places.iloc[:, j] for j in range(3) if j != axis)
    x, y = _grid_steps(across), _grid_steps(up)
    levels, level_of = np.unique(places.iloc[:, axis].round(3), return_inverse=True)
    shown = np.sort(np.argsort(-np.bincount(level_of, values**2), kind="stable")[:most])

    columns = math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    gap = max(1, round(0.15 * y.max()))  # room for each slice's caption
    width, height = x.max() + 2, y.max() + 1 + gap
    mosaic = np.full((rows * height, columns * width - 1), np.nan)
    ax = draw.one_axes(ax, 7.0, float(np.clip(5.8 * len(mosaic) / mosaic.shape[1] + 0.9, 3, 9)))
    for k, level in enumerate(shown):
        left, bottom = k % columns * width, (rows - 1 - k // columns) * height
        here = level_of == level
        mosaic[bottom + y[here], left + x[here]] = values[here]
        caption = f"{draw.label(places.columns[axis])} = {levels[level]:g}"
        ax.text(left + x.max() / 2, bottom + y.max() + 0.55, caption, ha="center", va="bottom", fontsize=8)

    top = np.abs(values).max() or 1.0
    colors = colormaps[draw.DIVERGING if signed else "viridis"].with_extremes(
        bad="0.88" if signed else "white"
    )
    image = ax.imshow(
        mosaic, cmap=colors, vmin=-top if signed else 0, vmax=top, origin="lower", interpolation="nearest"
    )
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set(xlabel=f"{draw.label(across.name)} \u2192", ylabel=f"{draw.label(up.name)} \u2192")
    draw.color_bar(image, ax, "Standardised loading" + ("" if signed else ", absolute"))
    return ax


def _grid_steps(coordinate: pd.Series) -> np.ndarray:
    """Voxel indices or millimetres, as whole steps from the lowest."""
    offsets = (coordinate - coordinate.min()).to_numpy()
    steps = offsets / np.diff(np.unique(offsets.round(3))).min(initial=np.inf)
    if steps.max() > MAX_GRID:
        raise InputError(
            f"Coordinate {listed([coordinate.name])} is not on a grid of at most {MAX_GRID} steps.",
            "Give voxel indices, or round the coordinates to the voxel size.",
        )
    return np.rint(steps).astype(int)
