"""What a saved factor fit holds. These keys are the file format: changing one needs a new version."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probgm.core.fit import Run
from probgm.data.design import Design
from probgm.errors import InputError, listed
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding, Twin, View
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.labelled import training_samples
from probgm.gfa.result import FactorFit, Selection
from probgm.priors.noise import Tails
from probgm.storage.draws import draws_in, draws_record
from probgm.storage.record import Record, fields_of
from probgm.storage.settings import describe, rebuild

_CODING = ("name", "likelihood", "columns", "mean", "baseline", "scale", "fitted")
_ESTIMATE = ("mean", "variance", "noise", "noise_shape", "residual")
_RUN = ("max_factors", "elbo", "restart_elbos", "recurrence")
_DATA = ("values", "present", "holed", "observed", "offset")


def to_record(fit: FactorFit, include_data: bool) -> Record:
    study, design = fit.study, fit.study.design
    matrix = study.samples.design
    alone = np.einsum("nc,nc->n", matrix, matrix) > (1 - 1e-6) * study.n_samples
    if alone.any() and not include_data:
        raise InputError(
            f"Samples {listed(study.samples.names[alone])} are alone in a group or level, whose means are "
            "then their data. Merge those groups to save the fit without data, or use include_data=True."
        )
    views = [
        {
            "coding": fields_of(coding, _CODING),
            "twins": [tuple(twin) for twin in coding.twins],
            "estimate": fields_of(fit.estimate.views[name], _ESTIMATE),
            "variances": study.variances[name],
            "typical_log_depth": study.typical_log_depths.get(name),
        }
        for name, coding in study.codings.items()
    ]
    return {
        "model": describe(fit.model),
        "method": describe(fit.run.method),
        "run": fields_of(fit.selection, _RUN) | fields_of(fit.run, ("trace", "converged")),
        "notes": fit.notes,
        "total_samples": study.total_samples,
        "data_notes": study.notes,
        "samples": study.samples.names,
        "factors": fit.factors.to_numpy(),
        "factor_sd": fit.factor_sd.to_numpy(),
        "activity": fit.estimate.activity,
        "tails": fit.estimate.tails and tuple(fit.estimate.tails),
        "views": views,
        "design": {
            **fields_of(design, ("groups", "centre", "whitening")),
            "covariates": list(design.covariates.items()),
        },
        "draws": draws_record(fit.draws),
        "data": _data_record(training_samples(study, "include_data=True")) if include_data else None,
    }


def from_record(record: Record, own: Mapping[str, Any]) -> FactorFit:
    views = {view["coding"]["name"]: view for view in record["views"]}
    codings = {
        name: Coding(**view["coding"], twins=tuple(Twin(*twin) for twin in view["twins"]))
        for name, view in views.items()
    }
    study = Study(
        _samples(record, codings),
        Design(**record["design"] | {"covariates": dict(record["design"]["covariates"])}),
        codings,
        {name: view["variances"] for name, view in views.items()},
        {name: depth for name, view in views.items() if (depth := view["typical_log_depth"]) is not None},
        record["data_notes"],
        total_samples=record["total_samples"],
    )
    return FactorFit(
        rebuild(record["model"], own),
        study,
        Estimate(
            {name: ViewEstimate(**view["estimate"]) for name, view in views.items()},
            record["activity"],
            record["tails"] and Tails(*record["tails"]),
        ),
        Selection(*(record["run"][name] for name in _RUN)),
        run=Run(rebuild(record["method"], own), record["run"]["trace"], record["run"]["converged"]),
        notes=record["notes"],
        draws=draws_in(record["draws"]),
        scores=(record["factors"], record["factor_sd"]),
    )


def _data_record(samples: Samples) -> Record:
    views = [
        {
            "cells": fields_of(view, _DATA),
            "log_depths": samples.log_depths[name],
            "aside": samples.aside[name],
        }
        for name, view in samples.views.items()
    ]
    return {"design": samples.design, "views": views}


def _samples(record: Record, codings: Mapping[str, Coding]) -> Samples:
    if record["data"] is None:
        return Samples(record["samples"], {}, np.empty((0, 0)), {}, {})
    views = dict(zip(codings, record["data"]["views"], strict=True))
    return Samples(
        record["samples"],
        {name: View(codings[name].likelihood, **view["cells"]) for name, view in views.items()},
        record["data"]["design"],
        {name: view["log_depths"] for name, view in views.items()},
        {name: view["aside"] for name, view in views.items()},
    )
