"""Loadings on a scale where features in any units compare, for plots and reports."""

import numpy as np
import pandas as pd

from probgm.gfa.result import FactorFit

ByView = dict[str, pd.DataFrame]


def standardised_loadings(fit: FactorFit) -> tuple[ByView, ByView]:
    """The loadings and their posterior sd, over each feature's modelled sd."""
    means, sds, noises = fit.loadings, fit.loading_sd, fit.noise_variance
    for view, loadings in means.items():
        # A binary or count view has no noise variance, and its loadings no units.
        noise = np.nan_to_num(np.asarray(noises.get(view, 1.0), float), nan=1.0)
        spread = np.sqrt((loadings.to_numpy() ** 2).sum(axis=1) + noise)[:, None]
        spread = np.where(spread > 0, spread, 1.0)
        means[view], sds[view] = loadings / spread, sds[view] / spread
    return means, sds
