"""A fit in the forms that MOFA's tools read."""

from os import PathLike
from typing import Any

import numpy as np

from probgm.data.table import positions_in
from probgm.errors import InputError, listed
from probgm.gfa.posterior.labelled import training_views
from probgm.gfa.result import FactorFit
from probgm.storage.files import replacing_hdf5

_GROUP = "group1"


def annotate(fit: FactorFit, data: Any) -> None:
    """Write muon's keys. Samples and features that were not fitted get NaN and 0."""
    if not hasattr(data, "obsm"):
        raise InputError("Give the AnnData or MuData that was fitted.")
    parts = getattr(data, "mod", fit.view_names[:1])
    if not set(fit.view_names) <= set(parts):
        raise InputError(
            f"The fit has views {listed(fit.view_names)}.", "Give a MuData with those modalities."
        )
    if len(fit.view_names) > 1 and data.axis != 0:
        raise InputError("The modalities share their features, so each has several loadings.", "Use axis=0.")
    factors = fit.factors
    rows = positions_in(factors.index, data.obs_names)
    if (rows < 0).all():
        raise InputError("None of these samples was fitted.", "Use `transform` for new samples.")
    loadings = np.zeros((len(data.var_names), fit.n_factors))
    for view, frame in fit.loadings.items():
        features = _features_of(view, data)
        at = positions_in(frame.index, data.var_names[features])
        if (at < 0).all():
            remedy = "Fit the AnnData itself, and call a MuData's `update()` after changing a modality."
            raise InputError(f"None of the features of view {view!r} has a fitted name.", remedy)
        loadings[features[at >= 0]] = frame.to_numpy()[at[at >= 0]]
    data.varm["LFs"] = loadings
    data.obsm["X_mofa"] = np.where(rows[:, None] < 0, np.nan, factors.to_numpy()[rows])
    data.uns["mofa"] = {
        "variance": {view: 100 * row.to_numpy() for view, row in fit.variance_explained.iterrows()}
    }


def _features_of(view: str, data: Any) -> np.ndarray:
    """A view's positions in `data.var_names`, which need not follow the modalities or be up to date."""
    if not hasattr(data, "mod"):
        return np.arange(len(data.var_names))
    if view not in data.varmap:
        raise InputError(f"The MuData has not taken in its modality {view!r}.", "Call its `update()`.")
    return np.flatnonzero(data.varmap[view])


def write_mofa(fit: FactorFit, path: str | PathLike[str]) -> None:
    """One group of samples. The effects of groups and covariates are taken out of Gaussian views."""
    import h5py

    if slashed := [view for view in fit.view_names if "/" in view or view in ("", ".")]:
        raise InputError(f"MOFA's file cannot hold the view names {listed(slashed)}.", "Rename those views.")
    views, design = training_views(fit.study, with_wild=False), fit.study.samples.design

    def text(names: Any) -> np.ndarray:
        return np.array([str(name) for name in names], h5py.string_dtype())

    with replacing_hdf5(path) as file:
        file["views/views"], file["groups/groups"] = text(fit.view_names), text([_GROUP])
        file[f"samples/{_GROUP}"] = text(fit.factors.index)
        file[f"expectations/Z/{_GROUP}"] = fit.factors.to_numpy().T
        for view, loadings in fit.loadings.items():
            coding = fit.study.codings[view]
            baseline = coding.baseline[:, coding.reported]
            gaussian = coding.family.conjugate
            file[f"features/{view}"] = text(loadings.index)
            file[f"expectations/W/{view}"] = loadings.to_numpy().T
            file[f"data/{view}/{_GROUP}"] = views[view].to_numpy() - (design @ baseline if gaussian else 0)
            file[f"intercepts/{view}/{_GROUP}"] = baseline[0]
        file[f"variance_explained/r2_per_factor/{_GROUP}"] = 100 * fit.variance_explained.to_numpy()
        file[f"variance_explained/r2_total/{_GROUP}"] = 100 * fit.variance_explained_by_view.to_numpy()
        file["model_options/likelihoods"] = np.array([c.family.name for c in fit.study.codings.values()], "S")
        for option in ("spikeslab_factors", "spikeslab_weights", "ard_factors", "ard_weights"):
            file[f"model_options/{option}"] = np.bytes_(str(option == "ard_weights"))
        file["training_stats/elbo"] = fit.trace
