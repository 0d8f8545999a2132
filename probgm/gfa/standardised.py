"""Loadings on a scale where features in any units compare, for plots and reports."""

from typing import Any

import numpy as np
import pandas as pd


def standardised_loadings(fit: Any, view: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A view's loadings and their posterior sd, over each feature's modelled sd."""
    loadings = fit.loadings[view]
    # A binary or count view has no noise variance, and its loadings no units.
    noise = np.nan_to_num(np.asarray(fit.noise_variance.get(view, 1.0), float), nan=1.0)
    spread = np.sqrt((loadings.to_numpy() ** 2).sum(axis=1) + noise)[:, None]
    spread = np.where(spread > 0, spread, 1.0)
    return loadings / spread, fit.loading_sd[view] / spread
