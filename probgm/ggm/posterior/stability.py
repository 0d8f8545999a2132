"""How edges and memberships hold up when the samples are drawn again with replacement."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.side import block_codes
from probgm.errors import InputError, Remedy, check_count
from probgm.ggm.components import Component
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.data.labels import MIN_CLASS
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture
from probgm.ggm.posterior.centrality import strength_ranges, strengths
from probgm.ggm.posterior.networks import partial_correlations
from probgm.ggm.selection.candidates import CandidateScorer, Start
from probgm.ggm.selection.factors import FactorRange
from probgm.ggm.selection.solve import Solution
from probgm.inference.progress import progress_bar

_MOST_TRIES = 100  # at a resample that has every known label


@dataclass(frozen=True, eq=False)
class Stability:
    """How a mixture fit holds up under bootstrap resampling.

    Attributes
    ----------
    edges : DataFrame
        One row for each pair that the fit or a resample joins: `group`, `source`, `target`, the fit's
        `partial_correlation`, and the `frequency`, from 0 to 1, with which resamples join it.
    memberships : Series
        By sample, the share of resamples under whose fit it keeps its subgroup.
    groups : Series
        By group, the mean Jaccard index with its match in each resample.
    strengths : DataFrame
        By (group, variable), the ranges that hold nine resamples in ten: `strength_lower`, `strength_upper`,
        `rank_lower` and `rank_upper`.
    """

    edges: pd.DataFrame
    memberships: pd.Series
    groups: pd.Series
    strengths: pd.DataFrame


def stability(
    data: MixtureData,
    component: Component,
    solution: Solution,
    reference: Mixture,
    labels: np.ndarray,
    resamples: int,
    blocks: Any,
    seed: int,
    progress: bool,
) -> Stability:
    """Refit resamples, and match their subgroups with those of `reference`, which gave `labels`."""
    from scipy.optimize import linear_sum_assignment

    check_count("resamples", resamples, least=2)
    check_count("seed", seed, least=0)
    k, rng = len(reference), np.random.default_rng(seed)
    everyone, fitted, blocks = (
        Rows.every(data, component),
        Rows.of(data, component),
        _blocks(data, blocks),
    )
    joined, kept, jaccard = np.zeros(reference.precisions.shape), np.zeros(len(labels)), np.zeros(k)
    sums = np.zeros((resamples, *reference.means.shape))  # a subgroup that is lost has no edges
    with progress_bar("Resamples", progress, resamples, "resample") as bar:
        for resample in range(resamples):
            mixture = _refit(solution, _resample(fitted, blocks, rng))
            found = everyone.responsibilities(mixture).argmax(axis=0)
            table = np.bincount(labels * k + found, minlength=k * k).reshape(k, k)
            match = linear_sum_assignment(table, maximize=True)[1]
            survived = match < len(mixture)
            joined[survived] += mixture.precisions[match[survived]] != 0
            sums[resample, survived] = strengths(mixture.precisions[match[survived]])
            kept += match[labels] == found
            both = table[np.arange(k), match]
            jaccard += both / np.maximum(table.sum(axis=1) + table.sum(axis=0)[match] - both, 1)
            bar.update()
    return Stability(
        _edge_table(reference, data.scaling.variables.to_flat_index(), joined / resamples),
        pd.Series(kept / resamples, data.samples, name="stability"),
        pd.Series(jaccard / resamples, pd.RangeIndex(k, name="group"), name="jaccard"),
        strength_ranges(sums, data.scaling.variables),
    )


def _blocks(data: MixtureData, blocks: Any) -> np.ndarray:
    """Each fitted row's block, numbered from zero."""
    found, numbers = np.unique(block_codes(blocks, data.samples)[data.fitted], return_inverse=True)
    if len(found) < 2:
        remedy = Remedy("Make {blocks} shorter, or leave it out.", blocks=...)
        raise InputError("Resampling needs at least two blocks.", remedy)
    return numbers


def _resample(rows: Rows, blocks: np.ndarray, rng: np.random.Generator) -> Rows:
    count, needed = blocks.max() + 1, np.minimum(_class_sizes(rows, rows.n_classes), MIN_CLASS)
    for _ in range(_MOST_TRIES):
        copies = np.bincount(rng.integers(count, size=count), minlength=count)
        drawn = rows.take(np.arange(len(rows)).repeat(copies[blocks]))
        if (_class_sizes(drawn, rows.n_classes) >= needed).all():
            return drawn
    remedy = Remedy("Make {blocks} shorter, or drop the rare labels.", blocks=...)
    raise InputError("Resamples keep losing a known label.", remedy)


def _class_sizes(rows: Rows, n_classes: int) -> np.ndarray:
    return np.zeros(0) if rows.labels is None else np.bincount(rows.labels + 1, minlength=n_classes + 1)[1:]


def _refit(solution: Solution, rows: Rows) -> Mixture:
    """From the fit's memberships and at its lambdas, but with no edges, so that each is found anew."""
    count = solution.state.mixture.n_factors
    scorer = CandidateScorer(rows, solution.objective, "bic", factor_range=FactorRange(count, count))
    start = Start("resample", rows.expect(solution.state.distinct(solution.objective).mixture)[0])
    start = start._replace(common=solution.objective.common_network)
    return scorer.fit(start, replace(solution.lambdas, fusion=0), patient=True).mixture


def _edge_table(reference: Mixture, names: pd.Index, frequencies: np.ndarray) -> pd.DataFrame:
    fitted = partial_correlations(reference.precisions)
    shown = np.triu((frequencies > 0) | (fitted != 0), 1)
    group, source, target = np.nonzero(shown)
    table = pd.DataFrame(
        {
            "group": group,
            "source": names[source],
            "target": names[target],
            "partial_correlation": fitted[shown],
            "frequency": frequencies[shown],
        }
    )
    order = np.lexsort((-np.abs(fitted[shown]), -frequencies[shown], group))
    return table.iloc[order].reset_index(drop=True).rename_axis("edge")
