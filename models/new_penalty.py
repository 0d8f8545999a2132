"""A penalty of your own: the exponential penalty, which starts as the lasso and levels off smoothly."""

from dataclasses import dataclass

import probgm as pg


@dataclass(frozen=True)
class Exponential(pg.Penalty):
    reach: float = 1.5  # in lambdas

    def __call__(self, t, strength):
        scale = self.reach * strength
        return -strength * scale * t.__array_namespace__().expm1(-t / scale)


if __name__ == "__main__":
    print(pg.MixtureGGM(penalty=Exponential()).fit(pg.simulate_mixture().data).summary())
