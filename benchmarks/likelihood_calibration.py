"""How often the closed form's 90% intervals hold the truth, under each built-in likelihood.

"alone" is 500 samples of 100 features with three factors. "beside" is 150 samples of 20 features, with a
Gaussian view of 15 that has the same two factors. Features' levels run from rare to common, and "rare" is the
rarest quarter: under 5% of ones, or a mean count under 0.15. A class label is always beside a Gaussian view.
"""

import numpy as np
import pandas as pd
from measures import parser
from scipy.linalg import orthogonal_procrustes
from scipy.special import expit, softmax
from scores import covered

import probgm as pg

DESIGNS = {"alone": (500, 100, 3, 0), "beside": (150, 20, 2, 15)}  # samples, features, factors, Gaussian ones
CUTPOINTS = np.array([-2.5, -0.8, 0.4, 2])
# The lowest and the highest level, and the loadings' sd.
SIGNALS = {
    "bernoulli": (-4, 0, 0.8),
    "poisson": (-3, 1.5, 0.5),
    "negative_binomial": (-3, 1.5, 0.5),
    "ordinal": (-4, 0, 0.8),
    "categorical": (-2, 0, 1.0),
    "student": (0, 0, 0.8),
}


def observe(likelihood: str, signal: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The values and their expectations."""
    match likelihood:
        case "bernoulli":
            return rng.random(signal.shape) < expit(signal), expit(signal)
        case "poisson":
            return rng.poisson(np.exp(signal)), np.exp(signal)
        case "negative_binomial":
            size = np.exp(rng.uniform(0, 3, signal.shape[1]))
            return rng.negative_binomial(size, size / (size + np.exp(signal))), np.exp(signal)
        case "ordinal":
            answers = 1 + np.digitize(rng.logistic(signal), CUTPOINTS)
            return answers, 1 + expit(signal[..., None] - CUTPOINTS).sum(axis=2)
        case "categorical":
            return rng.multinomial(1, softmax(signal, axis=1)), softmax(signal, axis=1)
    return signal + rng.standard_t(3, signal.shape), signal


def coverage(likelihood: str, design: str, seed: int) -> dict[str, float]:
    rng, (n, d, k, gaussian) = np.random.default_rng(seed), DESIGNS[design]
    if likelihood == "categorical":
        d, gaussian = d // 20 + 2, 30
    *ends, sd = SIGNALS[likelihood]
    factors, loadings = rng.normal(size=(n, k)), rng.normal(0, sd, (d, k))
    if likelihood == "categorical":
        loadings -= loadings.mean(axis=0)  # the softmax is blind to their mean
    values, expected = observe(likelihood, np.linspace(*ends, d) + factors @ loadings.T, rng)
    views, everything = {"y": 1.0 * values}, [loadings]
    if gaussian:
        everything.append(rng.normal(size=(gaussian, k)))
        views["x"] = factors @ everything[1].T + rng.normal(size=(n, gaussian))
    fit = pg.GFA(likelihoods={"y": likelihood}).fit(views, progress=False)
    signal = covered(fit.intervals("signal").loc["y"], expected).reshape(n, d)
    result = {
        "right number": fit.n_factors == k,
        "signal": signal.mean(),
        "rare": signal[:, : -(-d // 4)].mean(),
    }
    if fit.n_factors == k:
        turn = orthogonal_procrustes(np.vstack(everything), pd.concat(fit.loadings).to_numpy())[0]
        held = covered(fit.intervals("loadings").loc["y"], loadings @ turn).reshape(d, k)
        result |= {"loadings": held.mean(), "rare loadings": held[: -(-d // 4)].mean()}
        result["factors"] = covered(fit.intervals("factors"), factors @ turn).mean()
    return result


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", type=int, default=40)
    arguments.add_argument("--first-seed", type=int, default=1000)
    arguments.add_argument("--likelihoods", nargs="+", default=list(SIGNALS), choices=SIGNALS)
    given = arguments.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.sets)
    for likelihood in given.likelihoods:
        for design in DESIGNS:
            runs = 100 * pd.DataFrame([coverage(likelihood, design, seed) for seed in seeds]).astype(float)
            cells = [f"{what} {runs[what].mean():.1f} ± {runs[what].sem():.1f}" for what in runs]
            print(f"{likelihood}, {design}: {', '.join(cells)}", flush=True)
