"""Views of the same samples, with known factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from probgm.errors import InputError, check_choice, check_count, check_positive
from probgm.gfa.data.coding import LIKELIHOODS


@dataclass(frozen=True, eq=False)
class SimulatedFactors:
    views: dict[str, pd.DataFrame]  # samples by features, with NaN for missing
    factors: pd.DataFrame  # samples by factors
    loadings: dict[str, pd.DataFrame]  # features by factors
    active: pd.DataFrame  # views by factors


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
    likelihoods: Mapping[str, str] | None = None,
    missing: float = 0.0,
    seed: int = 0,
) -> SimulatedFactors:
    """Draw views from the model. The defaults are the two-view simulation of Remes (2012).

    Args:
        n_samples: How many samples there are.
        n_features: Each view's width, in a list or by the view's name.
        shared: The factors that are in every view.
        private: The factors that each view has to itself.
        active: Views by factors, true where a factor is in a view. It replaces `shared` and `private`.
        waves: How many of the first factors are sinusoids over the samples; the others are normal.
        loading_sd: The size of an active loading.
        noise_variance: Of the Gaussian views.
        likelihoods: "bernoulli" or "poisson" for other views, by name. W z is then a logit, or the log of
            a multiple of ten counts.
        missing: The chance that a cell is missing.
        seed: The same seed gives the same data.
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
    for view, kind in (likelihoods or {}).items():
        check_choice("A view in likelihoods", view, widths)
        check_choice(f"The likelihood of view {view!r}", kind, LIKELIHOODS)
    pattern = _pattern(len(widths), shared, private, active)

    rng, k = np.random.default_rng(seed), pattern.shape[1]
    factors = rng.standard_normal((n_samples, k))
    for wave in range(min(waves, k)):
        phase = np.arange(n_samples) * 4 * np.pi * (1 + wave // 2) / n_samples + wave % 2 * np.pi / 2
        factors[:, wave] = np.sqrt(2) * np.sin(phase)
    samples = pd.Index([f"s{i + 1}" for i in range(n_samples)], name="sample")
    names = pd.Index([f"true{j + 1}" for j in range(k)], name="factor")
    views, loadings = {}, {}
    for (view, width), on in zip(widths.items(), pattern, strict=True):
        weights = loading_sd * rng.standard_normal((width, k)) * on
        values = _observe(factors @ weights.T, (likelihoods or {}).get(view, "gaussian"), noise_variance, rng)
        if missing:
            values[rng.random(values.shape) < missing] = np.nan
        features = [f"{view}_{d + 1}" for d in range(width)]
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
    signal: np.ndarray, likelihood: str, noise_variance: float, rng: np.random.Generator
) -> np.ndarray:
    if likelihood == "bernoulli":
        return (rng.random(signal.shape) < expit(signal)).astype(float)
    if likelihood == "poisson":
        return rng.poisson(10 * np.exp(signal)).astype(float)
    signal += np.sqrt(noise_variance) * rng.standard_normal(signal.shape)
    return signal
