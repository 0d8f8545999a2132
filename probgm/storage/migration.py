"""Formats 1 and 2, read as records of format 3. They are frozen, so this module names their models.

Both have a variable `layout` of JSON, and flat variables in which arrays lie end to end. Version 1 differs
only in a mixture's `observed`, and the mixture takes either form.
"""

import hashlib
import math
from typing import Any

import numpy as np

from probgm.storage.record import Record, from_json

_OWN = {  # by argument: the class that a user's object extended, and the method that it wrote
    "prior": ("Prior", "loadings"),
    "noise": ("GammaNoise", "distribution"),
    "penalty": ("Penalty", "__call__"),
    "guide": (None, "__call__"),
}


def read(file: Any) -> tuple[Record, str]:
    """An old file's record, and the checksum of its contents."""
    variables = {name: file[name][...] for name in sorted(file) if not name.endswith("_size")}
    digest = hashlib.sha256()
    for name, values in variables.items():
        digest.update(name.encode())
        digest.update(values.data)

    def fetch(node: Record) -> np.ndarray:
        size = math.prod(node["shape"])
        flat = variables[node["in"]][node["start"] : node["start"] + size] if size else np.empty(0)
        return flat.reshape(node["shape"]).astype(node["type"], copy=False)

    return from_json(variables["layout"].tobytes(), fetch), digest.hexdigest()


def upgraded(old: Record) -> Record:
    """All that `pg.load` reads of format 3."""
    new = {"FactorFit": _factors, "MixtureFit": _mixture}[old["kind"]](old)
    return new | {"extra": old.get("extra", {}), **_take(old, "notes", "data_notes", "samples")}


def _factors(old: Record) -> Record:
    views = {view["coding"]["name"]: view for view in old["views"]}
    codings, estimates = (_by_field(views, part) for part in ("coding", "estimate"))
    terms = next(iter(estimates["mean"].values())).shape[1] - old["activity"].shape[1]
    loadings = {}
    for name, mean in estimates["mean"].items():
        scale, fitted = codings["scale"][name], codings["fitted"][name]
        loadings[name] = np.zeros((len(scale), mean.shape[1] - terms))
        loadings[name][fitted] = mean[:, terms:] * scale[fitted, None]
    estimates["effects"] = {name: mean[:, :terms] for name, mean in estimates["mean"].items()}
    settings = _settings(old["model"], old["method"])
    if "own" in (noise := settings["model"]["arguments"]["noise"]) and old["tails"] is None:
        noise["methods"] = ["precision"]  # it left the distribution Gaussian
    noise["arguments"]["outliers"] = False  # these fits took every value as it was
    settings["model"]["arguments"]["factor_prior"] = {"class": "IndependentFactors", "arguments": {}}
    depths = {name: view["typical_log_depth"] for name, view in views.items()}
    data, draws = old["data"], _draws(old["draws"])
    if data is not None:
        rows = dict(zip(views, data["views"], strict=True))
        data = {"design": data["design"], **_by_field(rows, "cells")}
        data["incomplete"] = data.pop("holed")
        data |= {part: {name: view[part] for name, view in rows.items()} for part in ("log_depths", "aside")}
    arguments, estimates["variables"] = settings["model"]["arguments"], {}
    likelihoods = dict(arguments["likelihoods"]["pairs"])
    loose = {name: None for name, kind in likelihoods.items() if kind == "bernoulli"}
    for name in [name for name, kind in likelihoods.items() if kind == "poisson"]:
        likelihoods[name], loose[name] = "negative_binomial", estimates["noise"][name]
        _as_negative_binomial(name, estimates, draws)
    arguments["likelihoods"] = {"pairs": list(likelihoods.items())}
    return {
        "loose_bounds": loose,
        "kind": "gfa",
        "settings": settings,
        "run": _take(old["run"], "trace", "converged"),
        "results": {"loadings": loadings, **_take(old, "factors", "factor_sd", "activity")},
        "codings": codings | {"twins": {name: view["twins"] for name, view in views.items()}},
        "estimate": estimates | {"dropped": {}, "linked": dict.fromkeys(views, False), "factors": None},
        "constants": {},
        "tails": old["tails"]
        and dict(zip(("residuals", "influence", "variance"), old["tails"], strict=True)),
        "selection": _take(old["run"], "max_factors", "elbo", "restart_elbos", "recurrence"),
        "design": old["design"] | {"covariates": dict(old["design"]["covariates"])},
        "variances": {name: view["variances"] for name, view in views.items()},
        "typical_log_depths": {name: depth for name, depth in depths.items() if depth is not None},
        "total_samples": old["total_samples"],
        "draws": draws and draws | {"sites": list(draws["values"]), "values": {"all": draws["values"]}},
        "data": data,
    }


def _as_negative_binomial(view: str, estimates: Record, draws: Record | None) -> None:
    """ "poisson" had normal noise in its log rate. This is the count with the same mean and variance."""
    noise, shape = estimates["noise"][view], estimates["noise_shape"][view]
    variance = shape / np.maximum(shape - 1, 0.5) / noise
    first = np.arange(estimates["effects"][view].shape[1]) == 0
    estimates["effects"][view] = estimates["effects"][view] + variance[:, None] / 2 * first
    estimates["variables"][view], estimates["noise"][view] = (
        {"size": 1 / np.expm1(variance)},
        np.ones(len(noise)),
    )
    if draws is not None:
        values = draws["values"]
        variance = np.broadcast_to(1 / values.pop(f"{view}.tau"), values[f"{view}.b"].shape[:-1])
        values[f"{view}.b"] = values[f"{view}.b"] + variance[..., None] / 2 * first
        values[f"{view}.size"] = 1 / np.expm1(variance)


def _mixture(old: Record) -> Record:
    search, scaling, subgroups, last = old["search"], old["scaling"], old["subgroups"], old["refinement"]
    precisions = subgroups["precisions"] / np.outer(scaling["spread"], scaling["spread"])
    scores = scaling.pop("normal_scores")
    method = last["method"] if last else {"class": "ClosedForm", "arguments": {}}
    return {
        "kind": "ggm",
        "settings": _settings(old["model"], method),
        "run": _take(last, "trace", "converged")
        if last
        else _take(search, "trace", "converged", "interrupted"),
        "results": {
            "weights": subgroups["weights"],
            "precisions": precisions,
            **_take(old, "responsibilities"),
        },
        "scaled_means": subgroups["means"],
        "ranks": scores
        and {key: dict(enumerate(x[i] for x in scores)) for i, key in enumerate(("knots", "scores"))},
        "search": search
        | {"path": {key: np.array([row[key] for row in search["path"]]) for key in search["path"][0]}},
        "draws": last and _draws(last["draws"]),
        **_take(old, "scaling", "classes", "fitted", "order", "observed", "unpenalised_moments", "data"),
    }


def _settings(model: Record, method: Record) -> Record:
    for name, setting in (model["arguments"] | method["arguments"]).items():
        if isinstance(setting, dict) and "own" in setting:
            base, written = _OWN[name]
            setting |= {"base": base, "methods": [written], "attributes": {}}
    return {"model": model, "method": method}


def _draws(old: Record | None) -> Record | None:
    if old is None:
        return None
    corrected = "widened to first order" in old["approximation"]
    return old | {"values": dict(old["values"]), "stats": dict(old["stats"]), "corrected": corrected}


def _take(record: Record, *keys: str) -> Record:
    return {key: record[key] for key in keys}


def _by_field(views: Record, part: str) -> Record:
    """From view -> part -> field to field -> view."""
    fields = next(iter(views.values()))[part]
    return {field: {name: view[part][field] for name, view in views.items()} for field in fields}
