"""Cross-validation of any model's held-out score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from probgm.data.annotated import from_obs, obs_of
from probgm.data.side import lined_up, per_sample
from probgm.data.timeline import Timeline
from probgm.data.views import is_several, received
from probgm.errors import InputError, Message, Remedy, check_count
from probgm.inference.progress import progress_bar


@runtime_checkable
class _Model(Protocol):
    side_information: tuple[str, ...]

    def fit(self, data: Any, /, **options: Any) -> Any: ...

    def _for_folds(self, data: Any) -> Any: ...


def cross_validate(
    model: Any,
    data: Any,
    folds: int = 5,
    *,
    blocks: Any = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Fit without each fold in turn, and score it.

    Parameters
    ----------
    model : Model
        Any model, such as `pg.GFA()`.
    data : table or dict of tables
        As for the model's `fit`.
    folds : int, default 5
        How many there are; at most one for each block.
    blocks : Series or array of shape (samples,), optional
        A label for each sample, such as its fMRI run. A block is never split between folds. By default they
        are the `series` or, of one series in time, its stretches.
    seed : int, default 0
        Deals the samples or blocks into folds, and seeds each fit.
    progress : bool, default True
        Show a bar if the work takes a while.
    **options
        For `fit`. Side information, such as groups, covariates, offsets and labels, is split with the
        samples. A group that is held out whole is scored at the mean of the groups.

    Returns
    -------
    DataFrame
        For each fold, its number of `samples`, and their mean log predictive density in nats, `score`. Higher
        is better.

    Examples
    --------
    >>> pg.cross_validate(pg.GFA(), pg.simulate_factors().views, folds=2)["samples"].tolist()
    [50, 50]
    """
    check_count("folds", folds, least=2)
    check_count("seed", seed, least=0)
    if isinstance(model, type) or not isinstance(model, _Model):
        raise InputError(f"{model!r} is not a model.", "Give a model: an instance of a pg.Model.")
    split = Split.of(model, data, blocks, options)
    blocks = split.timeline.blocks(folds) if split.blocks is None and split.timeline else split.blocks
    fold_of = _deal(split.samples, blocks, folds, np.random.default_rng(seed))
    scores = [(int(rows.sum()), score) for rows, score in split.scores(fold_of, "score", seed, progress)]
    return pd.DataFrame(scores, columns=["samples", "score"]).rename_axis("fold")


@dataclass(frozen=True, eq=False)
class Split:
    """A model with its data and side information, lined up so that rows can be held out."""

    model: Any
    samples: pd.Index
    frames: dict[str, pd.DataFrame]
    several: bool
    side: dict[str, Any]
    blocks: Any
    options: dict[str, Any]
    timeline: Timeline | None

    @classmethod
    def of(cls, model: Any, data: Any, blocks: Any, options: Mapping[str, Any]) -> Split:
        rest = dict(options)
        data = received(data, rest.pop("layer", None), rest.pop("highly_variable", None))
        named, obs = [name for name in model.side_information if rest.get(name) is not None], obs_of(data)
        given, blocks = {name: from_obs(rest.pop(name), obs) for name in named}, from_obs(blocks, obs)
        model, aligned = model._for_folds(data)
        aligned.check_order(blocks=blocks, **given)
        frames = {
            name: pd.DataFrame(aligned.spread(name, t.values), aligned.samples, t.features)
            for name, t in aligned.tables.items()
        }
        side = {name: lined_up(values, aligned.samples, name) for name, values in given.items()}
        if (timeline := Timeline.of(aligned.samples, side.get("times"), side.get("series"))) is not None:
            side.setdefault("times", pd.Series(timeline.points[:, 0]))  # or a fold would close its gaps
        return cls(model, aligned.samples, frames, is_several(data), side, blocks, rest, timeline)

    def scores(
        self, fold_of: np.ndarray, call: str, seed: int, progress: bool
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Each fold's rows, and their `score` or `score_samples` under a fit without them. -1 is no fold."""
        with progress_bar("Folds", progress, fold_of.max() + 1, "fold") as bar:
            for fold in range(fold_of.max() + 1):
                (training, known), (held, side) = self._part(fold_of != fold), self._part(fold_of == fold)
                try:
                    fit = self.model.fit(training, seed=seed, progress=False, **known, **self.options)
                    if fit.interrupted:
                        raise KeyboardInterrupt
                    yield fold_of == fold, getattr(fit, call)(held, **fit._held_out(side))
                except InputError as error:
                    problem = Message(f"With fold {fold} held out: {error.problem}", *error.remedies)
                    raise InputError(problem, "Other folds or blocks may avoid this.") from None
                bar.update()

    def _part(self, rows: np.ndarray) -> tuple[Any, dict[str, Any]]:
        samples = self.samples.rename(self.samples.name or "sample")
        tables = _take(self.frames, samples, rows)
        return tables if self.several else next(iter(tables.values())), _take(self.side, samples, rows)


def _take(values: Any, samples: pd.Index, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {name: _take(each, samples, rows) for name, each in values.items()}
    return values.set_axis(samples)[rows]


def _deal(samples: pd.Index, blocks: Any, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each sample's fold."""
    codes = (
        np.arange(len(samples))
        if blocks is None
        else pd.factorize(per_sample(blocks, samples, "blocks").iloc[:, 0])[0]
    )
    if codes.max() < 1:
        remedy = Remedy("Give {blocks} more labels, or leave it out.", blocks=...)
        raise InputError("Cross-validation needs at least two blocks.", remedy)
    return (rng.permutation(codes.max() + 1) % folds)[codes]
