"""Loadings on a scale where features in any units compare, for plots and reports."""

import pandas as pd

from probgm.gfa.posterior.labelled import standardised
from probgm.gfa.result import FactorFit

ByView = dict[str, pd.DataFrame]


def standardised_loadings(fit: FactorFit) -> tuple[ByView, ByView]:
    """The loadings and their posterior sd, over each feature's modelled sd."""
    estimate, codings = fit.estimate, fit.study.codings
    return standardised(fit.loadings, estimate, codings), standardised(fit.loading_sd, estimate, codings)
