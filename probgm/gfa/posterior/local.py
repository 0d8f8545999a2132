"""q(z) for any samples, given a fit's estimate: what `transform`, `predict` and `score` stand on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.correlation import coloured, white_moments
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.cavi.factors import ChunkPseudo, Factors, ViewMoments
from probgm.gfa.cavi.loadings import loadings_at
from probgm.gfa.cavi.problem import Block, Chunk, own_features, split_rows
from probgm.gfa.cavi.pseudo import inferred_at, settle
from probgm.gfa.data.coding import View

_LINK_TOLERANCE = 1e-5
_FEW_TERMS = 8
_MANY_FACTORS = 20
_WINSORISING_STEPS = 100


class Local(NamedTuple):
    """The posterior of one chunk's factors."""

    chunk: Chunk
    factors: Factors
    pseudo: ChunkPseudo

    @property
    def variances(self) -> np.ndarray:
        """(rows, K), or (K,) where the rows are alike."""
        return np.einsum("kk...->...k", self.factors.covariance)

    def signal(self, view: ViewEstimate) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of w'z in each cell, from the uncertainty of both."""
        mean, covariance = self.factors.mean, self.factors.covariance
        terms = mean.shape[1] - len(covariance)
        squares, loadings = mean**2, view.mean[:, terms:]
        squares[:, terms:] += self.variances
        variance = squares @ view.variance.T + (0 if view.dropped is None else view.dropped)
        if covariance.ndim == 2:
            variance += np.einsum("dk,dk->d", loadings @ covariance, loadings)
        else:
            packed = stacks.pack(covariance)
            variance += (packed.T * stacks.multiplicity(packed)) @ stacks.outer(loadings.T)
        return mean @ view.mean.T, variance


def for_new_samples(view: ViewEstimate) -> ViewEstimate:
    """The loadings as known, with their uncertainty moved into the noise.

    A training sample has pulled the loadings towards itself, which the mean-field update allows for. A
    new one has not, and this matches the mean and variance of its predictive distribution.
    """
    noise = 1 / (view.noise_variance + view.variance.sum(axis=1))
    return replace(view, variance=np.zeros_like(view.variance), noise=noise)


def infer(
    estimate: Estimate,
    views: Mapping[str, View],
    design: np.ndarray,
    new: bool,
    tolerance: float = _LINK_TOLERANCE,
) -> Iterator[Local]:
    """The factors of the samples in `views`, which may be any of the fit's, a chunk of rows at a time."""
    design = design[:, : estimate.n_terms]
    views = {
        name: replace(v, family=v.family.given(estimate.views[name].variables)) for name, v in views.items()
    }
    known = [for_new_samples(estimate.views[name]) if new else estimate.views[name] for name in views]
    # Many terms would swell each row's matrices, so their effects are taken off Gaussian values first.
    many = estimate.n_terms > _FEW_TERMS and all(view.family.conjugate for view in views.values())
    first = estimate.n_terms if many else 0
    moments = [
        view_moments(view, plain_block(view), own, first, estimate.n_terms)
        for view, own in zip(views.values(), known, strict=True)
    ]
    moments = white_moments(moments, estimate)

    def given(views: Mapping[str, View]) -> Iterator[Local]:
        chunks = split_rows(list(views.values()), design, estimate.n_terms - first + estimate.n_factors)
        if many:
            return (
                _given_effects(chunk, [own.mean[:, :first] for own in known], moments) for chunk in chunks
            )
        return infer_chunks(chunks, moments, tolerance)

    winsorised, last = dict(views), np.array(np.inf)
    for _ in range(0 if estimate.tails is None else _WINSORISING_STEPS):
        factors = np.empty((len(design), estimate.n_terms + estimate.n_factors))
        for local in given(winsorised):
            factors[local.chunk.rows] = coloured(local.factors, estimate).mean
        if np.abs(factors - last).max() < 1e-3:
            break
        winsorised, last = (
            {name: _winsorised(view, estimate, name, factors) for name, view in views.items()},
            factors,
        )
    return (local._replace(factors=coloured(local.factors, estimate)) for local in given(winsorised))


def known_factors(estimate: Estimate, views: Mapping[str, View], design: np.ndarray) -> Iterator[Local]:
    """As `infer`, for the training samples of an estimate that has their factors."""
    assert estimate.factors is not None
    (mean, sd), design = estimate.factors, design[:, : estimate.n_terms]
    for rows in stacks.tiles(len(mean), stacks.tile_length(estimate.n_factors)):
        covariance = np.eye(estimate.n_factors)[..., None] * sd[rows].T ** 2
        chunk = Chunk(list(views.values()), design, rows, len(mean[rows]), uniform=False)
        yield Local(chunk, Factors(np.hstack([design[rows], mean[rows]]), covariance, 0.0), ())


def _winsorised(view: View, estimate: Estimate, name: str, factors: np.ndarray) -> View:
    """Values whose Gaussian influence is that of the real ones under heavy tails (Huber 1981)."""
    if not view.family.conjugate or estimate.tails is None:
        return view
    fitted, sd = factors @ estimate.views[name].mean.T, estimate.views[name].noise ** -0.5
    influence = np.interp((view.values - fitted) / sd, estimate.tails.residuals, estimate.tails.influence)
    return replace(view, values=(fitted + sd * influence) * view.mask())


def infer_chunks(
    chunks: Sequence[Chunk], moments: Sequence[ViewMoments], tolerance: float = _LINK_TOLERANCE
) -> Iterator[Local]:
    for chunk in chunks:
        factors = _settled(chunk, moments, tolerance)
        pseudo = [None] * len(moments) if chunk.conjugate else inferred_at(chunk, moments, factors).pseudo
        yield Local(chunk, factors, pseudo)


def _settled(chunk: Chunk, moments: Sequence[ViewMoments], tolerance: float) -> Factors:
    """Under a link, many factors are found in single precision, and so to about three decimals."""
    if not chunk.conjugate and moments[0].mean.shape[1] > _MANY_FACTORS:
        with suppress(stacks.IllConditionedError):
            factors = settle(replace(chunk).single, [each.single for each in moments], tolerance)
            return factors._replace(covariance=factors.covariance.astype(float))
    return settle(chunk, moments, tolerance)


def _given_effects(chunk: Chunk, effects: Sequence[np.ndarray], moments: Sequence[ViewMoments]) -> Local:
    design, views = chunk.design[chunk.rows], [view and view.take(chunk.rows) for view in chunk.views]
    views = [
        view and replace(view, values=(view.values - design @ own.T) * view.mask())
        for view, own in zip(views, effects, strict=True)
    ]
    bare = replace(chunk, views=views, design=design[:, :0], rows=slice(None))
    [(_, factors, pseudo)] = infer_chunks([bare], moments)
    return Local(chunk, factors._replace(mean=np.hstack([design, factors.mean])), pseudo)


def plain_block(view: View) -> Block:
    """Without the counts and sums of squares, which q(z) does not need."""
    size = view.values.shape[1]
    own = own_features(view.family, size, view.incomplete)
    return Block(view.family, size, own, int(view.present.sum()), 1.0, None, np.ones(size), np.ones(size))


def view_moments(view: View, block: Block, known: ViewEstimate, first: int, terms: int) -> ViewMoments:
    """Without the `first` columns."""
    mean = known.mean[:, first:]
    size, width = mean.shape
    # A vague effect widens every term's variance, and a link would turn that into a shift of the factors.
    variance = known.variance[:, first:] * (np.arange(width) >= terms - first)
    if known.dropped is not None:
        variance[:, 0] = known.dropped
    noise = known.noise if view.family.has_noise else np.ones(size)
    return ViewMoments(block, loadings_at(block, mean, variance), noise)
