"""A factor fit at a glance: as text, in a notebook, and as tables to write out."""

import numpy as np
import pandas as pd

from probgm.errors import listed
from probgm.gfa.naming import SUBSTANTIAL
from probgm.gfa.output.links import link_lines
from probgm.gfa.posterior.labelled import training_samples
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
OPTIONAL_TABLES = ("effects", "inclusion", "outliers", "processes", "noise_autocorrelation")
_LEAST_LEADING = 3  # factors that lead where none is substantial


def tables(fit: FactorFit) -> dict[str, pd.DataFrame]:
    found = {}
    for name, attribute in TABLES.items():
        table = getattr(fit, attribute)
        if isinstance(table, pd.DataFrame):
            found[name] = table
        elif table:  # binary views have no noise
            found[name] = pd.DataFrame(pd.concat(table, names=["view", "feature"]))
    if len(fit.study.design.centre):
        found["effects"] = fit.intervals("effects")
    if inclusion := fit._inclusion():
        found["inclusion"] = pd.concat(inclusion, names=["view", "feature"])
    if len(outliers := fit.outliers):
        found["outliers"] = outliers.set_index("kind")
    if fit.estimate.dynamics is not None:
        found["processes"] = fit.processes
        if noise := fit.noise_autocorrelation:
            found["noise_autocorrelation"] = pd.concat(noise, names=["view", "feature"])
    return found


def leading(fit: FactorFit) -> pd.Index:
    """Those that explain much of some view, and named ones that are in use; by falling variance explained."""
    order = by_size(fit)
    largest, used = fit.variance_explained.max()[order], fit.active.any()[order]
    chosen = (largest >= SUBSTANTIAL) | (order.isin(fit.model.prior.named_factors) & used)
    return order[chosen] if chosen.any() else order[used][:_LEAST_LEADING]


def by_size(fit: FactorFit) -> pd.Index:
    return fit.variance_explained_by_factor.sort_values(ascending=False, kind="stable").index


def percent_observed(fit: FactorFit) -> pd.DataFrame:
    """Samples by views. A wild cell was observed, although the fit leaves it out."""
    percent = {}
    for name, view in training_samples(fit.study, "showing what is missing").views.items():
        seen = view.mask().sum(axis=1)
        if (wild := fit.study.wild.get(name)) is not None:
            seen = seen + np.bincount(wild.rows, minlength=len(seen))
        percent[name] = 100 * seen / view.values.shape[1]
    return pd.DataFrame(percent)


def minor_factors(fit: FactorFit) -> list[str]:
    """Sentences on the factors that do not lead, if there are any."""
    others, named, sentences = fit.factor_names.drop(leading(fit)), fit.model.prior.named_factors, []
    if named:
        sentences.append(f"Sets whose factor is in use: {len(set(named) - set(others))} of {len(named)}.")
    if count := len(others.drop(list(named), errors="ignore")):
        share = fit.variance_explained_by_factor[others].sum()
        subject = "The other factor explains" if count == 1 else f"The other {count} factors each explain"
        sentences.append(
            f"{subject} under {SUBSTANTIAL:.0%} of every view, and {share:.1%} of the variance in all."
        )
    return sentences


def lines(fit: FactorFit) -> list[str]:
    table = (
        [_PERCENT, _percent_explained(fit).to_string(max_rows=40, max_cols=12), *minor_factors(fit), ""]
        if fit.n_factors
        else []
    )
    return [
        *table,
        *link_lines(fit),
        *_time_lines(fit),
        f"ELBO {fit.elbo:,.1f} at max_factors={fit.max_factors}",
    ]


def _time_lines(fit: FactorFit) -> list[str]:
    if fit.study.timeline is None or fit._dynamics(factors=False) is None:
        return ["Neither the factors nor the noise depend on time.", ""] * (fit.study.timeline is not None)
    lines = []
    if fit.estimate.dynamics is not None and fit.n_factors:
        table = fit.processes.loc[leading(fit), ["timescale", "likeness"]].dropna(axis=1, how="all")
        text = table.rename_axis(None).to_string(max_rows=40, na_rep=".", float_format="{:.3g}".format)
        alike = ", and the share that all series have in common" * ("likeness" in table)
        lines = [f"Timescales (0 for a white factor){alike}:", text, ""]
    noise = {
        view: table[1].median() for view, table in fit.noise_autocorrelation.items() if table.any(axis=None)
    }
    if noise:
        usual = np.median([*noise.values()])
        lines += [f"The noise's autocorrelation at one step is about {usual:.2f} in {listed(noise)}.", ""]
    return lines


def glance(fit: FactorFit) -> tuple[str, pd.DataFrame]:
    return _PERCENT, _percent_explained(fit)


def _percent_explained(fit: FactorFit) -> pd.DataFrame:
    percent = (100 * fit.variance_explained).T.map("{:.1f}".format).where(fit.active.T, ".")
    if len(others := fit.factor_names.drop(leading(fit))):
        percent = percent.loc[leading(fit)]
        together = 100 * fit.variance_explained[others].sum(axis=1)
        percent.loc["others"] = together.map("{:.1f}".format)
    percent.loc["all"] = (100 * fit.variance_explained_by_view).map("{:.1f}".format)
    return percent.rename_axis(index=None, columns=None)
