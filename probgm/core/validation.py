"""Cross-validation of either model's held-out score."""

from typing import Any

import numpy as np
import pandas as pd

from probgm.data.design import ANY_GROUP
from probgm.data.side import is_by_view, per_sample
from probgm.data.views import align
from probgm.errors import InputError, check_count
from probgm.inference.progress import progress_bar

_BY_SAMPLE = ("groups", "covariates", "offsets", "labels")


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
    """Fit without each fold in turn, and score it. Higher is better.

    Args:
        model: A `GFA` or a `MixtureGGM`.
        data: As for the model's `fit`.
        folds: How many there are; at most one for each block.
        blocks: A label for each sample, such as its fMRI run. A block is never split between folds.
        seed: Deals the samples or blocks into folds, and seeds each fit.
        progress: Show a bar if the work takes a while.
        options: For `fit`. Groups, covariates, offsets and labels are split with the samples. A group that
            is held out whole has no fitted mean, and is scored at the mean of the groups.

    Returns:
        For each fold, its `samples` and their mean log predictive density, `score`.
    """
    check_count("folds", folds, least=2)
    check_count("seed", seed, least=0)
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise InputError(f"Give a model such as pg.GFA() or pg.MixtureGGM(), not {model!r}.")
    aligned = align(data)
    aligned.check_order(blocks=blocks, **{name: options.get(name) for name in _BY_SAMPLE})
    samples = aligned.samples.rename(aligned.samples.name or "sample")
    several = hasattr(model, "max_factors")
    if not several and len(aligned.tables) > 1:
        raise InputError("This model takes one table. Join the views side by side.")
    frames = {
        name: pd.DataFrame(aligned.spread(name, t.values), samples, t.features)
        for name, t in aligned.tables.items()
    }
    side = {
        name: _by_sample(options.pop(name), aligned.samples, name)
        for name in _BY_SAMPLE
        if options.get(name) is not None
    }

    def part(rows: np.ndarray) -> tuple[Any, dict[str, Any]]:
        views = {name: frame[rows] for name, frame in frames.items()}
        given = {name: _take(values, samples, rows) for name, values in side.items()}
        return views if several else next(iter(views.values())), given

    fold_of, scores = _deal(aligned.samples, blocks, folds, np.random.default_rng(seed)), []
    with progress_bar("Folds", progress, fold_of.max() + 1, "fold") as bar:
        for fold in range(fold_of.max() + 1):
            (training, known), (held, given) = part(fold_of != fold), part(fold_of == fold)
            try:
                fit = model.fit(training, seed=seed, progress=False, **known, **options)
                if fit.interrupted:
                    raise KeyboardInterrupt
                given.pop("labels", None)
                if "groups" in given:
                    seen = given["groups"].isin(known["groups"].iloc[:, 0].unique())
                    given["groups"] = given["groups"].astype(object).where(seen, ANY_GROUP)
                scores.append((int((fold_of == fold).sum()), fit.score(held, **given)))
            except InputError as error:
                raise InputError(
                    f"With fold {fold} held out: {error} Other folds or blocks may avoid this."
                ) from None
            bar.update()
    return pd.DataFrame(scores, columns=["samples", "score"]).rename_axis("fold")


def _by_sample(values: Any, samples: pd.Index, name: str) -> Any:
    if name == "offsets" and is_by_view(values):
        return {view: per_sample(depths, samples, name, partial=True) for view, depths in values.items()}
    return per_sample(values, samples, name, partial=name in ("labels", "offsets"))


def _take(values: Any, samples: pd.Index, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {view: _take(depths, samples, rows) for view, depths in values.items()}
    return values.set_axis(samples)[rows]


def _deal(samples: pd.Index, blocks: Any, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each sample's fold."""
    codes = (
        np.arange(len(samples))
        if blocks is None
        else pd.factorize(per_sample(blocks, samples, "blocks").iloc[:, 0])[0]
    )
    if codes.max() < 1:
        raise InputError(
            "Cross-validation needs at least two blocks. Give `blocks` more labels, or leave it out."
        )
    return (rng.permutation(codes.max() + 1) % folds)[codes]
