"""What a saved factor fit holds. These keys are the file format: changing one needs a new version.

`results` are in the data's units, and the rest on the modelled scale. Each array holds every view.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from probgm.core.fit import Run
from probgm.data.design import Design
from probgm.data.timeline import Timeline
from probgm.errors import InputError, Remedy, listed
from probgm.gfa.cavi.dynamics import Dynamics
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.data.coding import Coding, Duplicate, View
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.data.wild import Wild
from probgm.gfa.output.loose_bounds import as_released
from probgm.gfa.posterior.labelled import training_samples
from probgm.gfa.result import FactorFit, RotatedFit, Selection
from probgm.inference.draws import Draws
from probgm.priors.noise import Tails
from probgm.storage.draws import DRAW, draws_in, draws_record
from probgm.storage.record import Record, Variable, fields_of

_FITTED = "fitted_feature"
# By field, its dimensions and the one along which the views are joined; None where it is not an array.
_CODING = {
    **dict.fromkeys(("columns", "twins")),
    "mean": (("feature",), "feature"),
    "baseline": (("term", "feature"), "feature"),
    "scale": (("feature",), "feature"),
    "fitted": ((_FITTED,), _FITTED),
}
_ESTIMATE = {
    "linked": None,
    "dropped": (("linked_feature",), "linked_feature"),
    "variance": ((_FITTED, "term_or_factor"), _FITTED),
    **dict.fromkeys(("noise", "noise_shape", "residual"), ((_FITTED,), _FITTED)),
}
_OPTIONAL = {"inclusion": ((_FITTED, "factor"), _FITTED)}  # formats 1 and 2 have none
_DATA = {
    "values": (("sample", _FITTED), _FITTED),
    "present": (("view", "sample"), "view"),
    "incomplete": (("incomplete_feature",), "incomplete_feature"),
    "observed": (("sample", "incomplete_feature"), "incomplete_feature"),
}
_BY_FACTOR = ("alpha", "share", "slab")
_LAST_AXIS = dict.fromkeys(("w", *_BY_FACTOR), "factor") | {"b": "term"}  # of the draws


def to_record(fit: FactorFit, include_data: bool) -> Record:
    if isinstance(fit, RotatedFit):  # `results` are what the user sees, and the rest is the fit before it
        record = to_record(fit.source, include_data)
        rotation = Variable(fit.rotation, ("unrotated_factor", "factor"), "the loadings' transform")
        return record | {
            "coords": record["coords"] | {"factor": fit.factor_names},
            "results": _results(fit),
            "unrotated": record["results"] | {"rotation": rotation},
        }
    study, estimate, codings = fit.study, fit.estimate, fit.study.codings
    if not include_data:
        _check_private(study)
    n_terms, widths = estimate.n_terms, [len(coding.columns) for coding in codings.values()]
    effects = {name: view.mean[:, :n_terms] for name, view in estimate.views.items()}
    return {
        "coords": {
            "sample": study.samples.names,
            "factor": fit.factor_names,
            "view": fit.view_names,
            "feature": [name for coding in codings.values() for name in coding.columns.tolist()],
            "feature_view": Variable(np.repeat(fit.view_names.to_numpy(), widths), ("feature",)),
        },
        "results": _results(fit),
        "factor_names": fit.names,
        "samples": study.samples.names,
        "data_notes": study.notes,
        **fields_of(study, "total_samples", "typical_log_depths"),
        "variances": Variable(study.variances, (_FITTED,), along=_FITTED),
        "codings": _joined(codings, _CODING),
        "constants": {
            name: {
                key: x for key, x in coding.family.values.items() if key not in estimate.views[name].variables
            }
            for name, coding in codings.items()
        },
        "design": fields_of(study.design, "groups", "covariates", centre=("column",), whitening=("column",))
        | {"spread": None if study.design.spread is None else Variable(study.design.spread, ("column",))},
        "estimate": {
            "effects": Variable(effects, (_FITTED, "term"), along=_FITTED),
            **_joined(estimate.views, _ESTIMATE),
            **_joined(estimate.views, _OPTIONAL),
            "variables": {
                name: dict(view.variables) for name, view in estimate.views.items() if view.variables
            },
            "factors": estimate.factors
            and tuple(Variable(x, ("sample", "factor")) for x in estimate.factors),
            "correlation": None
            if estimate.correlation is None
            else Variable(estimate.correlation, ("factor", "other_factor"), "of the factors"),
        },
        "tails": estimate.tails
        and fields_of(estimate.tails, "variance", residuals=("knot",), influence=("knot",)),
        "selection": fields_of(
            fit.selection, "max_factors", "elbo", restart_elbos=("restart",), recurrence=("restart", "factor")
        ),
        "timeline": study.timeline
        and fields_of(
            study.timeline,
            "labels",
            "axes",
            "dated",
            "counted",
            points=("sample", "axis"),
            series=("sample",),
        ),
        "dynamics": estimate.dynamics and _dynamics_record(estimate.dynamics, list(codings)),
        "wild": {name: _wild_record(wild, include_data) for name, wild in study.wild.items()},
        "draws": fit.draws and _draws_record(fit.draws, codings),
        "data": _data_record(training_samples(study, "include_data=True")) if include_data else None,
    }


def from_record(record: Record, model: Any, run: Record) -> FactorFit:
    if unrotated := record.get("unrotated"):
        source = from_record(record | {"results": unrotated, "unrotated": None}, model, run)
        return RotatedFit.of(source, unrotated["rotation"])
    results, codings, views = record["results"], {}, {}
    for name, loadings in results["loadings"].items():
        fields = _of_view(name, record["codings"], _CODING)
        fields["twins"] = tuple(Duplicate(*duplicate) for duplicate in fields["twins"])
        variables = {site: np.asarray(x) for site, x in record["estimate"]["variables"].get(name, {}).items()}
        family = model._likelihood(name).family().given({**record["constants"].get(name, {}), **variables})
        coding = codings[name] = Coding(name, family, **fields)
        modelled = loadings[coding.fitted] / coding.scale[coding.fitted, None]
        mean = np.concatenate([record["estimate"]["effects"][name], modelled], axis=1)
        fields = _of_view(name, record["estimate"], _ESTIMATE | _OPTIONAL)
        views[name] = ViewEstimate(mean, **fields, variables=variables)
    study = Study(
        _samples(record, codings),
        Design(**record["design"]),
        codings,
        record["variances"],
        record["typical_log_depths"],
        record["data_notes"],
        total_samples=record["total_samples"],
        wild={name: Wild(**fields) for name, fields in record.get("wild", {}).items()},
        timeline=record.get("timeline") and Timeline(**record["timeline"]),
    )
    fit = FactorFit(
        model,
        study,
        Estimate(
            views,
            results["activity"],
            record["tails"] and Tails(**record["tails"]),
            record["estimate"]["factors"],
            record["estimate"].get("correlation"),
            record.get("dynamics") and _dynamics(record["dynamics"], study),
        ),
        Selection(**record["selection"]),
        run=Run(**run),
        notes=record["notes"],
        draws=record["draws"] and _draws(record["draws"]),
        scores=(results["factors"], results["factor_sd"]),
        names=tuple(record.get("factor_names", ())),
    )
    return replace(fit, saved_variances=_saved_variances(record, fit))


def _saved_variances(record: Record, fit: FactorFit) -> dict[str, np.ndarray] | None:
    """Of the loadings. Formats 1 and 2 lack them, so they are derived."""
    if (sds := record["results"].get("loading_sd")) is None:
        loose = record["loose_bounds"] if fit.draws is None else None
        return as_released(fit.estimate, fit.study, loose) if loose else None
    return {
        name: (sds[name][c.fitted] / c.scale[c.fitted, None]) ** 2 for name, c in fit.study.codings.items()
    }


def _check_private(study: Study) -> None:
    design = study.samples.design
    alone = np.einsum("nc,nc->n", design, design) > (1 - 1e-6) * study.n_samples
    if alone.any():
        raise InputError(
            f"Samples {listed(study.samples.names[alone])} are alone in a group or level, whose means are "
            "then their data.",
            "Merge those groups to save the fit without data.",
            Remedy("Or use {include_data}.", include_data=True),
        )


def _wild_record(wild: Wild, include_data: bool) -> Record:
    """The cells' values are data, and their places are results."""
    weights = None if wild.weights is None else Variable(wild.weights, ("sample",))
    values = wild.values if include_data else np.full(len(wild.values), np.nan)
    return {**fields_of(wild, "rows", "columns", "exempt"), "values": values, "weights": weights}


def _dynamics_record(dynamics: Dynamics, views: list[str]) -> Record:
    by_sample = ("sample", "factor")
    own = fields_of(dynamics, kernels=("factor", "kernel_variable"), precision=by_sample, linear=by_sample)
    return own | {"partials": dict(zip(views, dynamics.partials, strict=True))}


def _dynamics(record: Record, study: Study) -> Dynamics:
    assert study.timeline is not None
    partials = [
        np.reshape(record["partials"][name], (-1, len(c.fitted))) for name, c in study.codings.items()
    ]
    return Dynamics(study.timeline, **{**record, "partials": partials})


def _results(fit: FactorFit) -> Record:
    estimate, codings = fit.estimate, fit.study.codings
    by_sample, by_feature, by_view = ("sample", "factor"), ("feature", "factor"), ("view", "factor")
    empty = np.isnan(np.concatenate([coding.mean for coding in codings.values()]))
    gaussian = [np.full(len(c.mean), c.family.conjugate) for c in codings.values()]

    def in_units(modelled: Mapping[str, np.ndarray], signed: bool = False) -> dict[str, np.ndarray]:
        return {name: coding.restore(modelled, signed).T for name, coding in codings.items()}

    def joined(parts: Mapping[str, np.ndarray], absent: np.ndarray) -> np.ndarray:
        values = np.concatenate(list(parts.values()))
        values[absent] = np.nan
        return values

    loadings = in_units({name: estimate.loadings(name).T for name in codings}, signed=True)
    sds = in_units({name: np.sqrt(x.T) for name, x in fit._loading_variances.items()})
    for name, coding in codings.items():
        loadings[name][np.isnan(coding.mean)] = sds[name][np.isnan(coding.mean)] = np.nan
    noise = in_units({name: view.noise**-0.5 for name, view in estimate.views.items()})
    return {
        "factors": Variable(fit.factors.to_numpy(), by_sample, "posterior mean of the factors"),
        "factor_sd": Variable(fit.factor_sd.to_numpy(), by_sample, "posterior sd of the factors"),
        "loadings": Variable(loadings, by_feature, "posterior mean, in the feature's units", along="feature"),
        "loading_sd": Variable(sds, by_feature, "posterior sd, in the feature's units", along="feature"),
        "noise_variance": Variable(
            joined(noise, empty | ~np.concatenate(gaussian)) ** 2,
            ("feature",),
            "in the feature's units squared",
        ),
        "activity": Variable(estimate.activity, by_view, "typical size of a loading on the modelled scale"),
        "active": Variable(estimate.active, by_view, "whether the loadings stand clear of their uncertainty"),
        "variance_explained": Variable(
            estimate.variance_explained, by_view, "fraction of the view's variance"
        ),
    }


def _joined(views: Mapping[str, Any], fields: Mapping[str, Any]) -> Record:
    """Each field of all the views that have it, as one variable."""
    record: Record = {}
    for field, layout in fields.items():
        parts = {name: x for name, view in views.items() if (x := getattr(view, field)) is not None}
        record[field] = parts if layout is None else Variable(parts, layout[0], along=layout[1])
    return record


def _of_view(name: str, record: Record, fields: Mapping[str, Any]) -> Record:
    return {field: record.get(field, {}).get(name) for field in fields}


def _data_record(samples: Samples) -> Record:
    return {
        **_joined(samples.views, _DATA),
        "design": Variable(samples.design, ("sample", "term")),
        "log_depths": Variable(samples.log_depths, ("view", "sample"), along="view"),
        "aside": Variable(samples.aside, ("sample", "unfitted_feature"), along="unfitted_feature"),
    }


def _samples(record: Record, codings: Mapping[str, Coding]) -> Samples:
    if (data := record["data"]) is None:
        return Samples(record["samples"], {}, np.empty((0, 0)), {}, {})
    views = {
        name: coding.linked(View(coding.family, **_of_view(name, data, _DATA)), data["log_depths"][name])
        for name, coding in codings.items()
    }
    for name, wild in record.get("wild", {}).items():
        views[name] = replace(views[name], weights=wild["weights"])
    return Samples(record["samples"], views, data["design"], data["log_depths"], data["aside"])


def _draws_record(draws: Draws, codings: Mapping[str, Coding]) -> Record:
    """The views' sites of one name, such as `mrna.w` and `protein.w`, share a variable where they can."""
    alike: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for site, x in draws.values.items():
        view, dot, name = site.rpartition(".")
        alike[name if dot and view in codings else "shared."][site] = x
    values: Record = {}
    for name, sites in alike.items():
        shapes, last = [x.shape[2:] for x in sites.values()], _LAST_AXIS.get(name, "")
        widths = [(len(codings[site.rpartition(".")[0]].fitted),) for site in sites if name != "shared."]
        if (
            name not in _BY_FACTOR
            and [shape[:1] for shape in shapes] == widths
            and len({x[1:] for x in shapes}) == 1
        ):
            values[name] = Variable(sites, (*DRAW, _FITTED, *[last] * len(shapes[0][1:])), along=_FITTED)
        elif widths and len(set(shapes)) == 1:
            values[name] = Variable(sites, (*DRAW, "view", *[last] * len(shapes[0])), along="view")
        else:
            values[name] = {site: Variable(x, DRAW) for site, x in sites.items()}
    return draws_record(draws, values) | {"sites": list(draws.values)}


def _draws(record: Record) -> Draws:
    values = {site: x for sites in record["values"].values() for site, x in sites.items()}
    return draws_in(record, {site: values[site] for site in record["sites"]})
