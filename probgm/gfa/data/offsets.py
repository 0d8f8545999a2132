"""Offsets of count views: each sample's sequencing depth or size factor."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.side import is_by_view, per_sample
from probgm.data.views import place_of
from probgm.errors import InputError, Remedy, listed


def depths_by_view(offsets: Any, counted: list[str]) -> dict[str, Any]:
    """The `offsets` argument by view. One set of depths serves all the `counted` views."""
    if offsets is None:
        return {}
    if is_by_view(offsets):
        return {str(name): depths for name, depths in offsets.items()}
    if isinstance(offsets, pd.DataFrame) and offsets.shape[1] > 1:
        return {str(name): depths.dropna() if depths.hasnans else depths for name, depths in offsets.items()}
    if not counted:
        raise InputError(
            "Offsets are for count views, and none takes them.",
            Remedy("Name one in {likelihoods}.", likelihoods=...),
        )
    return dict.fromkeys(counted, offsets)


def log_depth_of(depths: Any, samples: pd.Index, view: str, raw: np.ndarray | None) -> np.ndarray:
    """Each sample's log depth, or NaN where it has neither a depth nor counts."""
    place = f"the offsets of {place_of(view)}"
    frame = per_sample(depths, samples, place, partial=True)
    if frame.shape[1] != 1:
        raise InputError(f"There are {frame.shape[1]} columns in {place}.", "Give one depth for each sample.")
    values = pd.to_numeric(frame.iloc[:, 0], errors="coerce").to_numpy(float, na_value=np.nan)
    usable = np.isfinite(values) & (values > 0)
    needed = ~np.isnan(values) if raw is None else ~np.isnan(raw).all(axis=1)
    if (needed & ~usable).any() or not usable.any():
        raise InputError(
            f"Samples {listed(samples[~usable])} have no positive value in {place}.",
            "Give each sample's depth or size factor, not its logarithm.",
        )
    return np.log(np.where(usable, values, np.nan))
