"""The intercept, sample groups and covariates as one design matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.memory import require_memory
from probgm.data.shards import Shards
from probgm.data.side import per_sample
from probgm.data.table import positions_in
from probgm.errors import InputError, Remedy, listed

MAX_TERMS = 500
ANY_GROUP = object()  # a label that stands for the training groups' mean


@dataclass(frozen=True, eq=False)
class Design:
    """Turns samples' groups and covariates into columns that are orthonormal on the training samples.

    So X'X = N I there, the first column is 1, and the fit does not depend on the covariates' units.
    """

    groups: pd.Index | None
    covariates: dict[Any, pd.Index | None]  # a categorical covariate's levels; None for a number
    centre: np.ndarray
    whitening: np.ndarray
    spread: np.ndarray | None = None  # each term's sd; older files lack it

    @classmethod
    def learn(cls, samples: pd.Index, groups: Any, covariates: Any, shards: Shards) -> Design:
        """From the training samples of every process."""
        n_samples = int(shards.sum(len(samples)))
        levels = None if groups is None else _levels(_group_column(groups, samples), shards)
        kinds = {}
        if covariates is not None:
            frame = per_sample(covariates, samples, "covariates").infer_objects()
            if frame.columns.has_duplicates:
                raise InputError(
                    f"Covariate names are repeated: {listed(frame.columns)}.", "Make them unique."
                )
            kinds = {
                name: None if c.dtype.kind in "biuf" else _levels(c, shards) for name, c in frame.items()
            }
        count = sum(1 if kind is None else len(kind) for kind in kinds.values())
        count += 0 if levels is None else len(levels)
        if count > min(MAX_TERMS, n_samples - 2):
            raise InputError(
                f"Groups and covariates make {count} terms for {n_samples} samples; the limit is "
                f"{min(MAX_TERMS, n_samples - 2)}.",
                "Merge small groups, and leave out identifiers.",
            )
        require_memory(
            24.0 * len(samples) * count,
            f"A design of {count} terms",
            "Merge small groups, or shard the rows.",
        )
        terms = cls(levels, kinds, np.empty(0), np.empty(0))._terms(samples, groups, covariates)
        centre = shards.sum(terms.sum(axis=0)) / n_samples
        spread = np.sqrt(shards.sum(((terms - centre) ** 2).sum(axis=0)) / n_samples)
        spread = np.where(spread > 1e-13 * np.abs(centre), spread, np.inf)
        standard = (terms - centre) / spread
        variances, axes = np.linalg.eigh(shards.sum(standard.T @ standard) / n_samples)
        kept = variances > 1e-10  # a term that others determine adds nothing
        return cls(levels, kinds, centre, axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None], spread)

    def matrix(self, samples: pd.Index, groups: Any = None, covariates: Any = None) -> np.ndarray:
        """The (samples, terms) design matrix of training or new samples."""
        whitened = (self._terms(samples, groups, covariates) - self.centre) @ self.whitening
        return np.column_stack([np.ones(len(samples)), whitened])

    def _terms(self, samples: pd.Index, groups: Any, covariates: Any) -> np.ndarray:
        for name, fitted, given in (
            ("groups", self.groups is not None, groups),
            ("covariates", bool(self.covariates), covariates),
        ):
            field, setting = "{" + name + "}", {name: ...}
            if fitted and given is None:
                raise InputError(
                    f"The fit used {name}, so new samples need theirs.", Remedy(f"Pass {field}.", **setting)
                )
            if not fitted and given is not None:
                raise InputError(
                    f"The fit used no {name}.",
                    Remedy(f"Leave {field} out, or fit again with them.", **setting),
                )
        columns = [np.empty((len(samples), 0))]
        if self.groups is not None:
            labels = _group_column(groups, samples)
            unknown = np.array([label is ANY_GROUP for label in labels])
            columns.append(_indicators(labels.mask(unknown, self.groups[0]), self.groups, "groups"))
            if unknown.any():
                columns[-1][unknown] = self.centre[: len(self.groups)]
        if self.covariates:
            frame = per_sample(covariates, samples, "covariates")
            columns += [_covariate(frame, name, levels) for name, levels in self.covariates.items()]
        return np.column_stack(columns)


def _levels(labels: pd.Series, shards: Shards) -> pd.Index:
    """The distinct labels of every process, in order of first appearance."""
    levels = pd.Index(labels.unique())
    if shards.count == 1:
        return levels
    if not all(isinstance(level, str | int | float) for level in levels.tolist()):
        raise InputError(
            f"Labels such as {listed(levels, 2)} cannot be used with sharded rows.",
            "Give them as text or numbers.",
        )
    return pd.Index([level for own in shards.gather_json(levels.tolist()) for level in own]).unique()


def _group_column(groups: Any, samples: pd.Index) -> pd.Series:
    frame = per_sample(groups, samples, "groups")
    if frame.shape[1] != 1:
        raise InputError(
            f"The groups have {frame.shape[1]} columns.",
            Remedy("Give {groups} as one label for each sample.", groups=...),
        )
    return frame.iloc[:, 0]


def _covariate(frame: pd.DataFrame, name: Any, levels: pd.Index | None) -> np.ndarray:
    place = f"covariate {listed([name])}"
    if name not in frame.columns:
        raise InputError(f"The fit used {place}, which is absent.", "Add it.")
    if levels is not None:
        return _indicators(frame[name], levels, place)
    values = pd.to_numeric(frame[name], errors="coerce").to_numpy(float)
    if not np.isfinite(values).all():
        raise InputError(
            f"Samples {listed(frame.index[~np.isfinite(values)])} have no finite number in {place}.",
            "Give each one.",
        )
    return values


def _indicators(labels: pd.Series, levels: pd.Index, place: str) -> np.ndarray:
    codes = levels.get_indexer(labels)
    if (codes < 0).any():  # a file's batch "1" is a frame's batch 1
        codes = positions_in(levels, pd.Index(labels))
    if (codes < 0).any():
        raise InputError(
            f"The fit has not seen {listed(labels[codes < 0].unique())} in {place}.",
            f"Use one of {listed(levels)}, or fit again with these samples.",
        )
    return np.eye(len(levels))[codes]
