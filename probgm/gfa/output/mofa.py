"""A fit in the forms that MOFA's tools read."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import is_mudata
from probgm.data.names import made_unique
from probgm.data.placement import fitted_columns, fitted_rows, placed
from probgm.data.table import positions_in
from probgm.data.writing import replacing_hdf5
from probgm.errors import InputError, listed, warn
from probgm.gfa.posterior.labelled import training_views
from probgm.gfa.result import FactorFit

_GROUP = "group1"
# MOFA2 looks for these among the names of all the file's groups, and so would take a view for one.
_RESERVED = re.compile(r"covariates|(samples|features)_metadata|.*cov_samples.*|\.?")


def annotate(fit: FactorFit, data: Any) -> None:
    """Write muon's keys. Samples and features that were not fitted get NaN and 0."""
    factors, loadings = fit.factors, fit.loadings
    rows, weights = fitted_rows(factors.index, data), np.zeros((len(data.var_names), fit.n_factors))
    for view, modality in _modalities(fit, data).items():
        coding = fit.study.codings[view]
        every = placed(loadings[view].to_numpy(), loadings[view].index.get_indexer(coding.columns), 0)
        weights += placed(every, fitted_columns(coding.columns, data, modality), 0)
    is_needed = fit.study.samples.views and any(c.family.conjugate for c in fit.study.codings.values())
    explained = _r_squared(fit, _centred(fit) if is_needed else None)
    variance = dict(zip(fit.view_names, explained[:, :-1], strict=True))
    data.varm["LFs"], data.obsm["X_mofa"] = weights, placed(factors.to_numpy(), rows)
    data.uns["mofa"] = {"variance": variance}


def _modalities(fit: FactorFit, data: Any) -> dict[str, str | None]:
    """The views that the data hold, each with its modality; or with None if it is all of the data."""
    if not is_mudata(data) or (data.axis == 1 and len(fit.view_names) == 1):
        shared = {
            view: (positions_in(coding.columns, data.var_names) >= 0).sum()
            for view, coding in fit.study.codings.items()
        }
        if len(best := [view for view, count in shared.items() if count == max(shared.values())]) > 1:
            raise InputError(
                f"These features could be those of {listed(best)}.", "Give a MuData of the views."
            )
        return {best[0]: None}
    if not (views := [view for view in fit.view_names if view in data.mod]):
        raise InputError(
            f"The fit has views {listed(fit.view_names)}.", "Give a MuData with those modalities."
        )
    if len(views) > 1 and data.axis != 0:
        raise InputError("The modalities share their features, so each has several loadings.", "Use axis=0.")
    return {view: view for view in views}


def write_mofa(fit: FactorFit, path: str | PathLike[str]) -> None:
    """One group of samples. The effects of groups and covariates are taken out of Gaussian views."""
    import h5py

    if not fit.n_factors:
        raise InputError("The fit has no factors, and MOFA's tools open no model without any.")
    data, factors, renamed = _centred(fit), fit.factors, dict[str, str]()
    explained = _r_squared(fit, data)

    def text(given: Iterable[object], are_views: bool = False) -> np.ndarray:
        names = list(map(str, given))
        plain = list(made_unique(pd.Index([_as_view(x) if are_views else _ascii(x) for x in names])))
        renamed.update((old, new) for old, new in zip(names, plain, strict=True) if old != new)
        return np.array(plain, h5py.string_dtype())

    with replacing_hdf5(path) as file:
        file["views/views"] = names = text(fit.view_names, are_views=True)
        file["groups/groups"], file[f"samples/{_GROUP}"] = text([_GROUP]), text(factors.index)
        file[f"expectations/Z/{_GROUP}"] = factors.to_numpy().T
        for name, (view, loadings) in zip(names, fit.loadings.items(), strict=True):
            coding = fit.study.codings[view]
            file[f"features/{name}"] = text(loadings.index)
            file[f"expectations/W/{name}"] = loadings.to_numpy().T
            file[f"data/{name}/{_GROUP}"] = data[view]
            file[f"intercepts/{name}/{_GROUP}"] = coding.baseline[0, coding.reported]
        file[f"variance_explained/r2_per_factor/{_GROUP}"] = explained[:, :-1]
        file[f"variance_explained/r2_total/{_GROUP}"] = explained[:, -1]
        file["model_options/likelihoods"] = np.array([c.family.name for c in fit.study.codings.values()], "S")
        for option in ("spikeslab_factors", "spikeslab_weights", "ard_factors", "ard_weights"):
            file[f"model_options/{option}"] = np.bytes_(str(option == "ard_weights"))
        file["training_stats/elbo"] = fit.trace
    if renamed:
        changes = listed(f"{old} as {new}" for old, new in renamed.items())
        warn(f"MOFA2 cannot read some names, which are written otherwise: {changes}.")


def _centred(fit: FactorFit) -> dict[str, np.ndarray]:
    """The data as MOFA stores them: in their own units, and less the baseline where they are Gaussian."""
    views, design = training_views(fit.study, with_wild=False), fit.study.samples.design
    return {
        view: views[view].to_numpy() - (design @ c.baseline[:, c.reported] if c.family.conjugate else 0)
        for view, c in fit.study.codings.items()
    }


def _r_squared(fit: FactorFit, data: Mapping[str, np.ndarray] | None) -> np.ndarray:
    """(views, K + 1): 100 (1 - SSres / SStot) for each factor alone, and then for all.

    Without the data it is the expectation under the model. A view that is not Gaussian has no such sums, and
    keeps `variance_explained`.
    """
    z, shares = fit.factors.to_numpy(), fit.variance_explained.to_numpy()
    shares = np.column_stack([shares, shares.sum(axis=1)])
    for row, (view, loadings) in enumerate(fit.loadings.items()):
        if not (coding := fit.study.codings[view]).family.conjugate:
            continue
        w = loadings.to_numpy()
        if data is None:
            gram, scatter = w.T @ w, z.T @ z / len(z)
            total = (
                coding.restore({name: np.sqrt(fit.estimate.totals(name)) for name in fit.view_names}) ** 2
            ).sum()
            cross = (fit.factor_correlations.to_numpy() * gram).sum(axis=0)
            each, together = np.diag(scatter * gram), (scatter * gram).sum()
        else:
            seen = ~np.isnan(data[view])
            y = np.where(seen, data[view], 0)
            total, cross = np.vdot(y, y), (z * (y @ w)).sum(axis=0)
            each, together = (z**2 * (seen @ w**2)).sum(axis=0), np.sum((z @ w.T) ** 2, where=seen)
        shares[row] = np.append(2 * cross - each, 2 * cross.sum() - together) / total
    return 100 * shares


def _as_view(name: str) -> str:
    plain = _ascii(name).replace("/", "_")
    return plain.replace("_", "-") + "_view" if _RESERVED.fullmatch(plain) else plain


def _ascii(name: str) -> str:
    """Without accents, with Greek letters spelled out, and with any other character as its code."""

    def spelled(character: str) -> str:
        greek = re.fullmatch(r"GREEK \w+ LETTER (\w+)", unicodedata.name(character, ""))
        return (
            greek[1].lower()
            if greek
            else ""
            if unicodedata.combining(character)
            else f"u{ord(character):04x}"
        )

    return (
        name
        if name.isascii()
        else "".join(x if x.isascii() else spelled(x) for x in unicodedata.normalize("NFKD", name))
    )
