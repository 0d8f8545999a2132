"""Views of the same samples, with known factors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probgm.errors import InputError, check_choice, check_count, check_positive
from probgm.likelihoods.base import Likelihood
from probgm.likelihoods.family import Family
from probgm.likelihoods.named import resolve_likelihood
from probgm.priors.base import Prior, ViewInfo
from probgm.priors.factors import FactorPrior, IndependentFactors, SampleInfo
from probgm.priors.noise import GammaNoise, standard_draws

_DEPTH = 10  # of every sample in a count view


@dataclass(frozen=True, eq=False)
class SimulatedFactors:
    """Simulated views, and the truth behind them.

    Attributes
    ----------
    views : dict of DataFrame
        By view, samples by features, with NaN for missing.
    factors : DataFrame
        Samples by factors, of unit variance.
    loadings : dict of DataFrame
        By view, features by factors, in the units of the signal.
    active : DataFrame of bool
        Views by factors.
    """

    views: dict[str, pd.DataFrame]
    factors: pd.DataFrame
    loadings: dict[str, pd.DataFrame]
    active: pd.DataFrame


def simulate_factors(
    n_samples: int = 100,
    n_features: Sequence[int] | Mapping[str, int] = (20, 15),
    *,
    shared: int = 3,
    private: int = 2,
    active: Any = None,
    waves: int = 2,
    loading_sd: float = 1.0,
    noise_variance: float = 3.0,
    likelihoods: Mapping[str, str | Likelihood] | None = None,
    missing: float = 0.0,
    seed: int = 0,
    prior: Prior | None = None,
    factor_prior: FactorPrior = IndependentFactors(),  # noqa: B008 (parts are immutable)
    noise: GammaNoise = GammaNoise(),  # noqa: B008
) -> SimulatedFactors:
    """Draw views from the model. The defaults are the two-view simulation of Remes (2012).

    Parameters
    ----------
    n_samples : int, default 100
        How many samples there are.
    n_features : list or dict of int, default (20, 15)
        Each view's width, in a list or by the view's name.
    shared : int, default 3
        The factors that are in every view.
    private : int, default 2
        The factors that each view has to itself.
    active : array of bool of shape (views, factors), optional
        True where a factor is in a view. It replaces `shared` and `private`.
    waves : int, default 2
        How many of the first factors are sinusoids over the samples; the others are normal.
    loading_sd : float, default 1
        The size of an active loading.
    noise_variance : float, default 3
        Of the Gaussian views.
    likelihoods : dict of str or Likelihood, optional
        For the other views, by name. W z is then the signal, and a count view has a depth of 10.
    missing : float, default 0
        The chance that a cell is missing.
    seed : int, default 0
        The same seed gives the same data.
    prior, factor_prior, noise : Prior, FactorPrior and GammaNoise, optional
        Parts to draw the loadings, factors and noise from, in place of normals.

    Returns
    -------
    SimulatedFactors
        The `views`, and the true `factors`, `loadings` and `active`.

    Examples
    --------
    >>> pg.simulate_factors(50, {"mrna": 8, "protein": 4}).views["protein"].shape
    (50, 4)
    """
    widths = (
        n_features
        if isinstance(n_features, Mapping)
        else {f"view{m + 1}": d for m, d in enumerate(n_features)}
    )
    for name, count, least in [("n_samples", n_samples, 1), ("seed", seed, 0), ("waves", waves, 0)]:
        check_count(name, count, least)
    for width in widths.values():
        check_count("each of n_features", width)
    check_positive("loading_sd", loading_sd)
    check_positive("noise_variance", noise_variance)
    if not 0 <= missing < 1:
        raise InputError(f"missing must be a fraction below 1, not {missing!r}.")
    for view in likelihoods or {}:
        check_choice("A view in likelihoods", view, widths)
    pattern = _pattern(len(widths), shared, private, active)

    rng, k = np.random.default_rng(seed), pattern.shape[1]
    factors = rng.standard_normal((n_samples, k))
    for wave in range(min(waves, k)):
        phase = np.arange(n_samples) * 4 * np.pi * (1 + wave // 2) / n_samples + wave % 2 * np.pi / 2
        factors[:, wave] = np.sqrt(2) * np.sin(phase)
    samples = pd.Index([f"s{i + 1}" for i in range(n_samples)], name="sample")
    names = pd.Index([f"true{j + 1}" for j in range(k)], name="factor")
    infos = [
        ViewInfo(view, width, k, 1.0, features=pd.Index([f"{view}_{d + 1}" for d in range(width)]))
        for view, width in widths.items()
    ]
    views, loadings, drawn = {}, {}, {}
    if prior is not None or not factor_prior.is_normal:
        from probgm.gfa.declaration import prior_draw

        drawn = prior_draw(prior, infos, factor_prior, SampleInfo(n_samples, k, samples), seed)
        factors = drawn.get("z", factors)
    for (view, width, *_, features), on in zip(infos, pattern, strict=True):
        weights = loading_sd * drawn.get(f"{view}.w", rng.standard_normal((width, k))) * on
        family = resolve_likelihood((likelihoods or {}).get(view, "gaussian"), view).family()
        values = _observe(factors @ weights.T, family, noise, noise_variance, rng)
        if missing:
            values[rng.random(values.shape) < missing] = np.nan
        views[view] = pd.DataFrame(values, samples, features, copy=False)
        loadings[view] = pd.DataFrame(weights, features, names)
    by_view = pd.DataFrame(pattern, pd.Index(list(widths), name="view"), names)
    return SimulatedFactors(views, pd.DataFrame(factors, samples, names), loadings, by_view)


def _pattern(n_views: int, shared: int, private: int, active: Any) -> np.ndarray:
    if active is None:
        check_count("shared", shared, least=0)
        check_count("private", private, least=0)
        return np.hstack(
            [np.ones((n_views, shared), bool), np.eye(n_views, dtype=bool).repeat(private, axis=1)]
        )
    if np.ndim(active) != 2 or len(active) != n_views:
        raise InputError(
            f"active must have a row for each of the {n_views} views, and a column for each factor."
        )
    return np.array(active, bool)


def _observe(
    signal: np.ndarray, family: Family, noise: GammaNoise, noise_variance: float, rng: np.random.Generator
) -> np.ndarray:
    if not family.conjugate:
        return family.draw(signal + math.log(_DEPTH) * family.takes_offsets, rng)
    signal += np.sqrt(noise_variance) * standard_draws(noise, signal.shape, rng)
    return signal
