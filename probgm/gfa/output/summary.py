"""A factor fit at a glance: as text, in a notebook, and as tables to write out."""

import pandas as pd

from probgm.gfa.output.links import link_lines
from probgm.gfa.result import FactorFit

_PERCENT = "Variance explained, in percent (a dot where a factor is not active):"
# Each table, from the attribute that holds it. A dict by view becomes one table.
TABLES = {
    "factors": "factors",
    "factor_sd": "factor_sd",
    "loadings": "loadings",
    "loading_sd": "loading_sd",
    "noise": "noise_variance",
    "activity": "activity",
    "active": "active",
    "variance_explained": "variance_explained",
}


def tables(fit: FactorFit) -> dict[str, pd.DataFrame]:
    found = {}
    for name, attribute in TABLES.items():
        table = getattr(fit, attribute)
        if isinstance(table, pd.DataFrame):
            found[name] = table
        elif table:  # binary views have no noise
            found[name] = pd.DataFrame(pd.concat(table, names=["view", "feature"]))
    return found


def lines(fit: FactorFit) -> list[str]:
    table = (
        [_PERCENT, _percent_explained(fit).to_string(max_rows=40, max_cols=12), ""] if fit.n_factors else []
    )
    return [*table, *link_lines(fit), f"ELBO {fit.elbo:,.1f} at max_factors={fit.max_factors}"]


def glance(fit: FactorFit) -> tuple[str, pd.DataFrame]:
    return _PERCENT, _percent_explained(fit)


def _percent_explained(fit: FactorFit) -> pd.DataFrame:
    percent = (100 * fit.variance_explained).T.map("{:.1f}".format).where(fit.active.T, ".")
    percent.loc["all"] = (100 * fit.variance_explained_by_view).map("{:.1f}".format)
    return percent.rename_axis(index=None, columns=None)
