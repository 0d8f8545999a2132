"""The wild rows and cells under the data's own names."""

import numpy as np
import pandas as pd

from probgm.data.views import place_of
from probgm.errors import Message, Remedy, counted, listed
from probgm.gfa.data.reweigh import gaussian_views
from probgm.gfa.data.study import Study
from probgm.inference.diagnostics import Finding
from probgm.priors.noise import GammaNoise

_NAMED_RATIO = 2.0  # of a row's noise sd to the median row's; those that are milder are weighted, not named


def sample_weights(study: Study) -> pd.DataFrame:
    """Samples by Gaussian views: u, or 0 where most of the row's cells are wild."""
    names, columns = study.samples.names, pd.Index(gaussian_views(study), name="view")
    weights = np.ones((len(columns), len(names)))
    for name, wild in study.wild.items():
        own = weights[columns.get_loc(name)]
        own[:] = 1 if wild.weights is None else wild.weights
        own[2 * np.bincount(wild.rows, minlength=len(names)) > len(study.codings[name].reported)] = 0
    return pd.DataFrame(weights.T, names, columns)


def outlier_table(study: Study) -> pd.DataFrame:
    """The rows, the noisiest first, and then the cells of other rows."""
    names, rows, cells = study.samples.names, [], []
    for name, column in sample_weights(study).items() if study.wild else ():
        wild, weights = study.wild[str(name)], column.to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.sqrt(np.median(weights[weights > 0]) / weights)
        at = np.flatnonzero(named := ratios >= _NAMED_RATIO)
        rows += [
            ("row", name, sample, None, ratio) for sample, ratio in zip(names[at], ratios[at], strict=True)
        ]
        apart = ~named[wild.rows]
        pairs = zip(
            names[wild.rows[apart]], study.codings[str(name)].columns[wild.columns[apart]], strict=True
        )
        cells += [("cell", name, sample, feature, np.inf) for sample, feature in pairs]
    rows.sort(key=lambda row: -row[-1])
    table = pd.DataFrame(
        [*rows, *cells], columns=["kind", "view", "sample", "feature", "noise_ratio"], dtype=object
    )
    return table.astype({"noise_ratio": float})


def outlier_notes(study: Study) -> list[str]:
    if not study.wild or (table := outlier_table(study)).empty:
        return []
    rows, cells, problems = table[table["kind"] == "row"], table[table["kind"] == "cell"], []
    if len(rows):
        views = rows["view"].unique()
        where = place_of(views[0]) if len(views) == 1 else f"views {listed(views)}"
        problems.append(
            f"Samples {listed(rows['sample'].unique())} are wild in {where}, with at least {_NAMED_RATIO:g} "
            "times the usual noise, and count for little there."
        )
    if len(cells):
        some = [
            f"sample {listed([sample])} in {listed([feature])} of {place_of(view)}"
            for view, sample, feature in cells[["view", "sample", "feature"]].to_numpy()[:3]
        ]
        more = "; and more" * (len(cells) > len(some))
        problems.append(
            f"The fit treats {counted(len(cells), 'wild cell')} as missing: {'; '.join(some)}{more}."
        )
    return [
        Message(
            " ".join(problems),
            Remedy("Check them in the fit's {outliers}, and write codes for missing as NaN.", outliers=...),
            Remedy("pg.GammaNoise({outliers}) fits every value as it is.", outliers=False),
        )
    ]


def outlier_findings(noise: GammaNoise, study: Study) -> list[Finding]:
    if notes := outlier_notes(study):
        return [Finding("outliers", "caution", notes[0], len(outlier_table(study)))]
    if not noise.contaminated or not gaussian_views(study):
        return []
    mild = sum(len(wild.weighted) for wild in study.wild.values())
    aside = (
        f" {counted(mild, 'row')} of a view had more or less noise than most, and a weight to match."
        * bool(mild)
    )
    return [Finding("outliers", "ok", f"No row or cell is wild.{aside}", 0)]
