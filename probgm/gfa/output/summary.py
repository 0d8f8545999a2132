"""A factor fit at a glance: as text, in a notebook, and as tables to write out."""

import pandas as pd

from probgm.gfa.result import FactorFit

_PERCENT = "Variance explained, in percent (a dot where a factor is not active):"


def tables(fit: FactorFit) -> dict[str, pd.DataFrame]:
    by_feature = {"loadings": fit.loadings, "loading_sd": fit.loading_sd, "noise": fit.noise_variance}
    return {
        "factors": fit.factors,
        "factor_sd": fit.factor_sd,
        **{
            name: pd.DataFrame(pd.concat(views, names=["view", "feature"]))
            for name, views in by_feature.items()
            if views
        },
        "activity": fit.activity,
        "active": fit.active,
        "variance_explained": fit.variance_explained,
    }


def lines(fit: FactorFit) -> list[str]:
    table = (
        [_PERCENT, _percent_explained(fit).to_string(max_rows=40, max_cols=12), ""] if fit.n_factors else []
    )
    return [*table, f"ELBO {fit.elbo:,.1f} at max_factors={fit.max_factors}"]


def glance(fit: FactorFit) -> tuple[str, pd.DataFrame]:
    return _PERCENT, _percent_explained(fit)


def _percent_explained(fit: FactorFit) -> pd.DataFrame:
    percent = (100 * fit.variance_explained).T.map("{:.1f}".format).where(fit.active.T, ".")
    percent.loc["all"] = (100 * fit.variance_explained_by_view).map("{:.1f}".format)
    return percent.rename_axis(index=None, columns=None)
