"""The log predictive density of new samples, with their factors summed out."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import logsumexp

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.estimate import Estimate, ViewEstimate
from probgm.gfa.cavi.factors import Pseudo
from probgm.gfa.data.coding import Coding, View
from probgm.gfa.data.study import Samples
from probgm.gfa.posterior.local import Local, for_new_samples, infer
from probgm.likelihoods.quadrature import balanced_normals
from probgm.priors.noise import Tails

_TILE_CELLS = 1 << 16  # a tile of residuals stays in the processor's cache
_IMPORTANCE_PAIRS = 32


def log_density(estimate: Estimate, codings: Mapping[str, Coding], samples: Samples) -> np.ndarray:
    """log p(y | E[z]) - |E[z]|^2 / 2 + log det Cov(z) / 2 for each sample, which is exact for Gaussian views.

    With others it is a lower bound.
    """
    estimate, density = estimate.for_new_samples, np.empty(len(samples.names))
    known = {name: for_new_samples(estimate.views[name]) for name in samples.views}
    for local in infer(estimate, samples.views, samples.design, new=True):
        factors = local.factors.mean[:, estimate.n_terms :]
        total = (local.factors.log_det - np.einsum("nk,nk->n", factors, factors)) / 2
        for name, view, cells in zip(known, local.chunk.views, local.pseudo, strict=True):
            scale = codings[name].scale[codings[name].fitted]
            if view is not None and cells is not None:
                total += _linked_cells(view, known[name], local, cells, scale)
            elif view is not None:
                total += _normal_cells(view, known[name], local, scale)
        if estimate.tails is not None:
            total += _tail_correction(estimate.tails, samples.views, known, local)
        density[local.chunk.rows] = total
    return density


def _linked_cells(
    view: View, known: ViewEstimate, local: Local, cells: Pseudo, scale: np.ndarray
) -> np.ndarray:
    """The pseudo-observations' quadratic form at E[z]."""
    spread = np.einsum("nd,nd->n", cells.weights, local.signal(known)[1]) / 2
    return cells.bound + spread - view.mask(local.chunk.rows) @ np.log(scale)


def _normal_cells(view: View, known: ViewEstimate, local: Local, scale: np.ndarray) -> np.ndarray:
    rows, factors = local.chunk.rows, local.factors.mean
    values = view.values[rows]
    normalisers, total = np.log(known.noise / (2 * math.pi * scale**2)), np.empty(len(values))
    mask = None if local.chunk.uniform else view.mask(rows)
    for tile in stacks.tiles(len(values), max(16, _TILE_CELLS // len(scale))):
        squares = factors[tile] @ known.mean.T
        squares -= values[tile]
        squares *= squares
        if view.weights is not None:
            squares *= view.weights[rows][tile, None]
        if mask is None:
            total[tile] = normalisers.sum() - squares @ known.noise
        else:
            seen = mask[tile].astype(float)
            total[tile] = seen @ normalisers - np.multiply(squares, seen, out=squares) @ known.noise
    return total / 2


def _tail_correction(
    tails: Tails, views: Mapping[str, View], known: Mapping[str, ViewEstimate], local: Local
) -> np.ndarray:
    """log E[p(y | z) / N(winsorised y | z)] under the winsorised values' posterior, by importance sampling.

    The proposal is widened to the noise's Fisher information. Its draws are fixed, so fits compare smoothly.
    """
    rows, (mean, covariance, *_) = local.chunk.rows, local.factors
    size, widening, table = len(covariance), min(tails.information, 1) ** -0.5, tails.log_densities
    noise = balanced_normals(_IMPORTANCE_PAIRS, size)
    steps = widening * np.linalg.cholesky(covariance.T) @ noise.T  # (K, draws), or that for each row
    ratios = np.zeros((len(mean), len(noise)))
    ratios += size * math.log(widening) - (widening**2 - 1) * (noise**2).sum(axis=1) / 2
    for (name, view), winsorised in zip(views.items(), local.chunk.views, strict=True):
        if winsorised is None or not view.family.conjugate:
            continue
        root, mask = np.sqrt(known[name].noise), view.mask(rows)
        loadings = known[name].mean * root[:, None]
        real, clipped = (each.values[rows] * root - mean @ loadings.T for each in (view, winsorised))
        for draw in range(len(noise)):
            shift = steps[..., draw] @ loadings[:, mean.shape[1] - size :].T
            normal = -((clipped - shift) ** 2 + math.log(2 * math.pi)) / 2
            ratios[:, draw] += (np.interp(real - shift, tails.residuals, table) - normal).sum(
                axis=1, where=mask
            )
    return logsumexp(ratios, axis=1) - math.log(len(noise))
