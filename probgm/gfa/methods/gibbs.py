"""The blocked Gibbs sampler. Its conditionals are the mean-field updates, given draws in place of moments.

Alone they mix slowly, as the loadings and the factors pin each other down. Further moves along the directions
that they cannot take remove that (Liu and Sabatti 2000).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

import numpy as np
from scipy.linalg import lapack

from probgm.gfa.cavi import stacks
from probgm.gfa.cavi.estimate import with_terms
from probgm.gfa.cavi.factors import Factors, ViewMoments
from probgm.gfa.cavi.loadings import Loadings, ViewStatistics, loadings_at, update_loadings
from probgm.gfa.cavi.problem import Block, Problem
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.cavi.statistics import pass_over_rows
from probgm.gfa.cavi.sweep import update_noise
from probgm.gfa.methods.start import Outcome, Start
from probgm.gfa.posterior.draws import aligned
from probgm.gfa.posterior.local import infer_chunks
from probgm.gfa.posterior.uncertainty import leverages
from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import Gibbs
from probgm.inference.progress import progress_bar

_START_SPREAD = 3.0  # standard errors, so that chains that agree have had to move
_STUCK = 0.3  # the leverage from which a feature's noise mixes slowly
_PROPOSALS = 12
_FREEING_EVERY = 3  # steps between the moves for stuck noise and scales; more often mixes no better
_OVERSHOOT = 0.7  # loadings land beyond their conditional mean, which keeps that distribution (Adler 1981)


def by_gibbs(start: Start, method: Gibbs) -> Outcome:
    check_memory(method.chains * method.draws, 2 * start.size)
    steps = method.chains * (method.warmup + method.draws * method.thin)
    with progress_bar("Gibbs", start.progress, steps) as bar:
        draws = _run(start.mean_field, method, np.random.default_rng(start.seed), bar.update)
    draws = aligned(draws, start.mean_field)
    return start.sampled(draws, -draws.stats["misfit"] / 2)


def _run(start: MeanField, method: Gibbs, rng: np.random.Generator, on_step: Callable[[], object]) -> Draws:
    names, terms = list(start.estimate.views), start.problem.n_terms
    values: dict[str, np.ndarray] = {}
    misfit = np.empty((method.chains, method.draws))
    for chain in range(method.chains):
        kept = islice(_chain(start, rng, on_step), method.warmup, None, method.thin)
        for index in range(method.draws):
            columns, noise, precisions, misfit[chain, index] = next(kept)
            for name, w, tau, alpha in zip(names, columns, noise, precisions, strict=True):
                for site, value in (("w", w[:, terms:]), ("b", w[:, :terms]), ("tau", tau), ("alpha", alpha)):
                    if not chain and not index:
                        values[f"{name}.{site}"] = np.empty((*misfit.shape, *value.shape))
                    values[f"{name}.{site}"][chain, index] = value
    return Draws(values, f"{method.chains} chains of the blocked Gibbs sampler.", {"misfit": misfit})


def _chain(
    start: MeanField, rng: np.random.Generator, on_step: Callable[[], object]
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray], np.ndarray, float]]:
    """Each step's effects and loadings, tau, alpha and misfit.

    z_n ~ N(S W' tau y_n, S) with S^-1 = C^-1 + W' tau W; w_d ~ N(tau_d V Z' y_d, V) with V^-1 = diag(alpha)
    + tau_d Z'Z; tau_d ~ Gamma(shape + N / 2, rate + |y_d - Z w_d|^2 / 2); and alpha_k likewise from
    |w_k|^2. The factors are drawn as z = R u, where u has the prior N(0, I).
    """
    problem, blocks, terms = start.problem, start.problem.blocks, start.problem.n_terms
    columns = [
        _draw_loadings(*part, rng, _START_SPREAD) for part in zip(blocks, start.state.loadings, strict=True)
    ]
    noise, precisions = list(start.state.noise), start.state.precisions
    leverage = np.concatenate(list(leverages(start.estimate)[0].values()))
    features = [(m, d) for m, block in enumerate(blocks) for d in range(block.size)]
    stuck = np.cumsum((leverage > _STUCK) / (1 - leverage) ** 4) * (not blocks[0].pooled)
    root = with_terms(start.estimate.factor_root, terms)
    factor_precision = np.linalg.inv(start.estimate.factor_covariance)
    for freeing in cycle([True] + [False] * (_FREEING_EVERY - 1)):
        moments = [
            ViewMoments(b, loadings_at(b, w @ root), tau)
            for b, w, tau in zip(blocks, columns, noise, strict=True)
        ]
        if freeing and stuck[-1]:
            m, d = features[np.searchsorted(stuck, stuck[-1] * rng.random(), side="right")]
            noise[m] = noise[m].copy()
            noise[m][d] = _draw_without_factors(problem, moments, m, d, rng)
            moments[m] = ViewMoments(blocks[m], moments[m].loadings, noise[m])
        statistics = pass_over_rows(
            problem.chunks, moments, draw=lambda factors: _draw_factors(factors, root, rng)
        )
        priors, misfit = np.hstack([problem.term_precisions, precisions]), 0.0
        for m, (block, view) in enumerate(zip(blocks, statistics.views, strict=True)):
            assert block.noise is not None
            given = update_loadings(block, view, priors[m], noise[m])[0]
            fresh = _draw_loadings(block, given, rng, math.sqrt(1 - _OVERSHOOT**2))
            columns[m] = fresh - _OVERSHOOT * (columns[m] - given.mean)
            shape = block.noise.shape + block.counts / 2
            residuals = _residuals(block, view, columns[m])
            noise[m] = update_noise(block, residuals, np.zeros(1)) * rng.standard_gamma(shape) / shape
            misfit += noise[m] @ residuals
        if precisions.size:
            posterior = problem.prior.posterior(
                np.array([np.einsum("dk,dk->k", w, w)[terms:] for w in columns])
            )
            precisions = rng.standard_gamma(posterior.shape, precisions.shape) / posterior.rate
            if freeing:
                stretches = _stretch(problem, statistics.views, columns, noise, precisions, rng)
                columns = [w * stretch for w, stretch in zip(columns, stretches, strict=True)]
                precisions = precisions / stretches[:, terms:] ** 2
            transform, precisions = _change_basis(
                problem, statistics.second, factor_precision, columns, precisions, rng
            )
            columns = [w @ transform for w in columns]
        on_step()
        yield columns, noise, precisions, misfit


def _draw_without_factors(
    problem: Problem, moments: Sequence[ViewMoments], m: int, d: int, rng: np.random.Generator
) -> float:
    """One feature's tau with the factors summed out, chosen among several proposals (Tjelmeland 2004).

    A feature with little noise fixes a factor, whose draws then confirm that its noise is little.
    """
    block, loadings, tau = moments[m].block, moments[m].loadings.mean[d], moments[m].noise[d]
    assert block.noise is not None
    logs = math.log(tau) + 0.7 * (rng.standard_normal() + rng.standard_normal(_PROPOSALS))
    logs[0], w = math.log(tau), loadings[problem.n_terms :]
    scores = block.noise.shape * logs - block.noise.rate[d] * np.exp(logs)
    for chunk, factors, _ in infer_chunks(problem.chunks, moments):
        if (view := chunk.views[m]) is None:
            continue
        # What the row's other cells predict for this one, by leaving it out.
        errors, spread = view.values[chunk.rows, d] - factors.mean @ loadings, factors.covariance.T @ w @ w
        if chunk.uniform:
            count, squares, spread = len(errors), np.array([errors @ errors]), np.array([spread])
        else:
            seen = (
                view.observed[chunk.rows, np.searchsorted(view.incomplete, d)]
                if d in view.incomplete
                else view.present[chunk.rows]
            )
            squares, spread = chunk.weigh(view, np.column_stack([errors**2, spread]))[seen].T
            count = 1
        kept = 1 - tau * spread
        variances = spread / kept + np.exp(-logs)[:, None]
        scores -= (count * np.log(variances) + squares / kept**2 / variances).sum(axis=1) / 2
    return math.exp(logs[np.argmax(scores + rng.gumbel(size=_PROPOSALS))])


def _draw_factors(factors: Factors, basis: np.ndarray, rng: np.random.Generator) -> Factors:
    size, mean = len(factors.covariance), factors.mean
    root, noise = np.linalg.cholesky(factors.covariance.T), rng.standard_normal((len(mean), size))
    mean[:, mean.shape[1] - size :] += (
        noise @ root.T if root.ndim == 2 else np.einsum("njk,nk->nj", root, noise)
    )
    return Factors(mean @ basis, np.zeros_like(factors.covariance), 0.0)


def _draw_loadings(
    block: Block, loadings: Loadings, rng: np.random.Generator, spread: float = 1.0
) -> np.ndarray:
    noise = spread * rng.standard_normal(loadings.mean.shape)
    deviations = (noise * np.sqrt(loadings.spectrum)) @ loadings.basis.T
    if len(block.own):
        roots = np.linalg.cholesky(stacks.unpack(loadings.covariances(block, block.own)).T)
        deviations[block.own] = np.einsum("djk,dk->dj", roots, noise[block.own])
    return loadings.mean + deviations


def _residuals(block: Block, view: ViewStatistics, columns: np.ndarray) -> np.ndarray:
    """Each noise group's sum of squared residuals."""
    fitted = np.einsum("dl,dl->d", columns @ view.second, columns)
    if len(block.own):
        fitted[block.own] = stacks.multiplicity(view.own_second) @ (
            view.own_second * stacks.outer(columns[block.own].T)
        )
    return view.squares + block.by_group(fitted - 2 * np.einsum("dl,dl->d", columns, view.cross))


def _stretch(
    problem: Problem,
    views: Sequence[ViewStatistics],
    columns: Sequence[np.ndarray],
    noise: Sequence[np.ndarray],
    precisions: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(views, L) c for w -> c w and alpha -> alpha / c^2, by Metropolis.

    It frees a column that is nearly off. The log likelihood is c'linear - c' quadratic c / 2.
    """
    linear, quadratic = [], []
    for block, view, w, tau in zip(problem.blocks, views, columns, noise, strict=True):
        linear.append(np.einsum("dl,dl->l", w * tau[:, None], view.cross))
        quadratic.append(loadings_at(block, w).shared_second(block, tau) * view.second)
        if len(block.own):
            quadratic[-1] += stacks.unpack(
                (stacks.outer(w[block.own].T) * view.own_second) @ block.at_own(tau)
            )
    curvature, terms, hyperprior = np.array(quadratic), problem.n_terms, problem.prior.hyperprior
    slope = np.array(linear) - curvature.sum(axis=2)
    logs = rng.standard_normal(precisions.shape)
    steps = np.expm1(logs)
    # The gain that the likelihood must reach, given the prior's and the uniform draw.
    needed = 2 * hyperprior.shape * logs + hyperprior.rate * precisions * np.expm1(-2 * logs)
    needed += steps**2 * np.einsum("mll->ml", curvature)[:, terms:] / 2 - rng.exponential(size=logs.shape)
    stretches = np.ones_like(slope)
    for k in range(precisions.shape[1]):
        step = steps[:, k] * (steps[:, k] * slope[:, terms + k] > needed[:, k])
        stretches[:, terms + k] += step
        slope -= curvature[:, terms + k] * step[:, None]
    return stretches


def _change_basis(
    problem: Problem,
    factor_second: np.ndarray,
    factor_precision: np.ndarray,
    columns: Sequence[np.ndarray],
    precisions: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """T for W -> W T with W z unchanged, drawn exactly, and the new alpha.

    Each column in turn gains a multiple a of the other factors' loadings, and only the two normal priors
    see that, so a is normal. Then each factor is rescaled, alpha with it.
    """
    terms, size = problem.n_terms, len(factor_second)
    priors = np.hstack([problem.term_precisions, precisions])
    # For each column, W'W as its prior weighs the views.
    weighted = (priors.T @ np.array([(w.T @ w).ravel() for w in columns])).reshape(size, size, size)
    transform, second, identity = np.eye(size), factor_second.copy(), np.eye(size - terms)
    noise = rng.standard_normal((size, size - terms))
    factors = transform[:, terms:]
    for column in range(size):
        gram = factors.T.dot(weighted[column]).dot(transform)  # at this size `dot` is twice as quick as @
        precision = gram[:, terms:] + second[column, column] * factor_precision
        linear = factor_precision.dot(second[terms:, column]) - gram[:, column]
        if (own := column - terms) >= 0:  # a column gains nothing of itself
            precision[own] = precision[:, own] = identity[own]
            linear[own] = noise[column, own] = 0
        root = lapack.dpotrf(precision, lower=True)[0]
        gain = lapack.dpotrs(root, linear + root.dot(noise[column]), lower=True)[0]
        transform[:, column] += factors.dot(gain)
        second[terms:] -= gain[:, None] * second[column]
        second[:, terms:] -= second[:, column, None] * gain
    hyperprior = problem.prior.hyperprior
    quadratic = factor_precision * second[terms:, terms:]
    rates = quadratic.diagonal() / 2 + (hyperprior.rate * precisions).sum(axis=0)
    np.fill_diagonal(quadratic, 0)
    scales = _draw_scales(problem.n_samples / 2 + len(columns) * hyperprior.shape, rates, quadratic, rng)
    transform[:, terms:] /= scales
    return transform, precisions * scales**2


def _draw_scales(
    shape: float, rates: np.ndarray, coupling: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """t for z -> t z, from t = 1, where log p(log t) = sum(2 shape log t - rates t^2) - t' coupling t / 2.

    Each t_k^2 is proposed from the Gamma with the same mode. Without coupling that is exact.
    """
    gammas = rng.standard_gamma(shape, len(rates))
    if not coupling.any():
        return np.sqrt(gammas / rates)
    scales, slacks = np.ones(len(rates)), rng.exponential(size=len(rates))
    for k, rate in enumerate(rates.tolist()):
        pull = float(coupling[k].dot(scales))
        mode = (math.sqrt(pull**2 + 16 * rate * shape) - pull) / (4 * rate)
        proposed = mode * math.sqrt(gammas[k] / shape)
        if pull * (proposed - 1 - (proposed**2 - 1) / (2 * mode)) < slacks[k]:
            scales[k] = proposed
    return scales
