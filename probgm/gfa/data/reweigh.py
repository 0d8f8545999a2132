"""A study again, with other rows weighted and other cells left out, and with its scales learned anew."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgm.data.shards import Shards
from probgm.gfa.data.coding import Coding, Tally, View
from probgm.gfa.data.study import Samples, StreamedRows, Study
from probgm.gfa.data.wild import Wild
from probgm.priors.contamination import Contamination


def reweighed(study: Study, wild: Mapping[str, Wild], standardise: bool, shards: Shards) -> Study:
    """`wild` has every Gaussian view. Their means and variances become those of its weights and cells."""
    study = _marked(study, wild)
    sums = shards.sum_over([_sums(views[name]) for name in wild] for _, views in study.pieces())
    shifts = {name: np.zeros(len(x)) for name, x in study.variances.items()}
    ratios = {name: np.ones(len(x)) for name, x in study.variances.items()}
    variances, tallies = dict(study.variances), {}
    for name, (n_present, counts, weights, totals, squares, _) in zip(wild, sums, strict=True):
        shifts[name] = totals / weights
        variances[name] = (squares - totals * shifts[name]) / counts
        if standardise:
            ratios[name], variances[name] = np.sqrt(variances[name]), np.ones(len(counts))
        tallies[name] = Tally.of(study.codings[name].family, counts, int(n_present))
    codings = study.codings | {name: _recoded(study.codings[name], shifts, ratios) for name in wild}
    prior, density = contamination(study, shards), 0.0
    for name, own in wild.items():
        density += prior.cell_density(*own.cauchy(codings[name], variances[name])).sum()
    density = float(shards.sum(density) + prior.rows_density + sum(own[-1] for own in sums) / 2)
    study = replace(study, codings=codings, variances=variances, wild_density=density)
    if study.streamed is not None:
        return replace(study, streamed=replace(study.streamed, tallies=study.streamed.tallies | tallies))
    for name in wild:  # `_marked` made these copies
        view = study.samples.views[name]
        np.subtract(view.values, shifts[name], out=view.values, where=view.mask())
        np.divide(view.values, ratios[name], out=view.values)
    return study


def as_given(study: Study) -> Samples:
    """The training samples, with their wild cells put back."""
    if not any(len(own.rows) for own in study.wild.values()) or not study.samples.views:
        return study.samples
    return _marked(study, dict.fromkeys(study.wild, Wild())).samples


def modelled_cells(study: Study, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, fitted features and modelled values of one view's wild cells."""
    coding = study.codings[name]
    rows, features, values = study.wild.get(name, Wild()).fitted_cells(coding)
    return (
        rows,
        features,
        (values - baselines(study, name, rows, features)) / coding.scale[coding.fitted[features]],
    )


def baselines(study: Study, name: str, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    coding = study.codings[name]
    return np.einsum("nc,cn->n", study.samples.design[rows], coding.baseline[:, coding.fitted[features]])


def _marked(study: Study, wild: Mapping[str, Wild]) -> Study:
    """With the new weights and wild cells, on the old scales."""
    if study.streamed is not None:
        sources, tallies = dict(study.streamed.sources), dict(study.streamed.tallies)
        for name, own in wild.items():
            sources[name] = sources[name].without(own.rows, own.columns)
            # Until they are counted again, any feature may be incomplete.
            tallies[name] = tallies[name]._replace(incomplete=np.arange(len(tallies[name].counts)))
        return replace(study, wild=wild, streamed=StreamedRows(sources, tallies))
    views = dict(study.samples.views)
    for name, own in wild.items():
        values, observed = views[name].values.copy(), views[name].mask().copy()
        rows, features, given = modelled_cells(study, name)
        values[rows, features], observed[rows, features] = given, True
        rows, features, _ = own.fitted_cells(study.codings[name])
        values[rows, features], observed[rows, features] = 0, False
        views[name] = replace(View.of(views[name].family, values, observed), weights=own.weights)
    return replace(study, wild=wild, samples=replace(study.samples, views=views))


def _sums(view: View) -> tuple[np.ndarray, ...]:
    """The rows present; each feature's sums of 1, u, u y and u y^2 over its cells; all cells' log u."""
    weights = np.ones(len(view.values)) if view.weights is None else view.weights
    totals = np.full(view.values.shape[1], weights @ view.present)
    cells = view.present * (len(totals) - len(view.incomplete)) + view.observed.sum(axis=1)
    totals[view.incomplete] = weights @ view.observed
    moments = totals, weights @ view.values, weights @ view.values**2
    return view.present.sum(), view.counts(), *moments, cells @ np.log(weights)


def _recoded(coding: Coding, shifts: Mapping[str, np.ndarray], ratios: Mapping[str, np.ndarray]) -> Coding:
    """For the modelled values (y - shift) / ratio. A copy follows the column that it repeats."""
    shift, scale, baseline = coding.restore(shifts), coding.scale.copy(), coding.baseline.copy()
    scale[coding.fitted] *= ratios[coding.name]
    for twin in coding.twins:
        scale[twin.column] *= ratios[twin.view][twin.source]
    baseline[0] += shift
    return replace(coding, mean=coding.mean + shift, baseline=baseline, scale=scale)


def gaussian_views(study: Study) -> list[str]:
    return [name for name, coding in study.codings.items() if coding.family.conjugate]


def contamination(study: Study, shards: Shards | None = None, new: bool = False) -> Contamination:
    """The prior of the training rows and cells, or of `new` ones given how many of those are wild."""
    widths, wild = [len(study.variances[name]) for name in gaussian_views(study)], study.wild.values()
    rows, cells = (shards or Shards()).sum(
        (sum(len(w.weighted) for w in wild), sum(len(w.rows) for w in wild))
    )
    return Contamination(study.n_samples * len(widths), study.n_samples * sum(widths), rows, new * cells)
