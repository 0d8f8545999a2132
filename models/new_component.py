"""A component of your own: Student's t at fixed degrees of freedom, which the built-in one learns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

import probgm as pg


@dataclass(frozen=True)
class Student(pg.Component):
    df: float = 5.0

    def log_density(self, distance, p):
        xp, half = distance.__array_namespace__(), (self.df + p) / 2
        constant = gammaln(half) - gammaln(self.df / 2) - p / 2 * np.log(np.pi * self.df)
        return constant - half * xp.log1p(distance / self.df)

    def scale_weights(self, distance, p):  # optional: it gives EM in closed form
        return (self.df + p) / (self.df + distance)


if __name__ == "__main__":
    truth = pg.simulate_mixture((400, 300), 10, shift=2.0, shared=0)
    centres = truth.means[truth.labels]
    scales = np.random.default_rng(0).chisquare(5, (700, 1)) / 5
    x = centres + (truth.data - centres) / np.sqrt(scales)
    print(pg.MixtureGGM(components=Student()).fit(x).summary())
