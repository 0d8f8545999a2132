"""A model of your own: reduced-rank regression, with an ARD prior that switches spare ranks off.

It writes only its preparation, its declaration, a table and a plot. The methods, intervals, diagnosis, ArviZ,
predictions, cross-validation, report and file come from `pg.Model`.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import probgm as pg


@dataclass(frozen=True)
class ReducedRank(pg.Model):
    """y = intercept + x U V' + noise. U is orthonormal, and column k of V has the precision alpha_k."""

    max_rank: int = 3
    # U and V are identified only up to sign, even with V triangular, so they are not reported.
    dims: ClassVar = {"coefficients": ("feature_x", "feature_y"), "noise_sd": ("feature_y",)}

    def prepare(self, data, training=None):
        tables = super().prepare(data, training)
        if training is not None:
            return tables.merge(training[["x_mean", "x_sd", "y_mean", "y_sd"]])
        if any(table.isnull().any() or not table.std("sample").all() for table in tables.values()):
            raise pg.InputError("A column is constant or has missing values.", "Leave it out.")
        moments = {f"{name}_mean": tables[name].mean("sample") for name in "xy"}
        return tables.assign(moments | {f"{name}_sd": tables[name].std("sample") for name in "xy"})

    def declare(self, data):
        x, y_sd = ((data.x - data.x_mean) / data.x_sd).values, data.y_sd.values
        (n, p), q, k = x.shape, len(y_sd), self.max_rank
        alpha = numpyro.sample("alpha", dist.Gamma(2, 0.1).expand([k]).to_event())
        raw = numpyro.sample("raw", dist.Normal().expand([p, k]).to_event())
        numpyro.factor("size", -((raw.T @ raw - p * np.eye(k)) ** 2).sum() / p)  # U is only its direction
        u = raw @ jnp.linalg.inv(jnp.linalg.cholesky(raw.T @ raw)).T
        v = jnp.tril(numpyro.sample("v", dist.Normal(0, alpha**-0.5).expand([q, k]).to_event()))
        shift = numpyro.sample("shift", dist.Normal().expand([q]).to_event())
        spread = numpyro.sample("spread", dist.HalfNormal().expand([q]).to_event())
        numpyro.deterministic("coefficients", u @ v.T * y_sd / data.x_sd.values[:, None])
        noise_sd = numpyro.deterministic("noise_sd", spread * y_sd)
        with numpyro.plate("sample", n):
            mean = data.y_mean.values + (shift + x @ u @ v.T) * y_sd
            numpyro.sample("y", dist.Normal(mean, noise_sd).to_event(1), obs=data.y.values)

    def tables(self, fit):
        values = np.linalg.svd(np.tril(fit.samples["v"]), compute_uv=False)
        ranks = pd.RangeIndex(1, values.shape[1] + 1, name="rank")
        return {"singular_values": pd.DataFrame({"mean": values.mean(0), "sd": values.std(0)}, ranks)}

    def plots(self, fit):
        table = self.tables(fit)["singular_values"]
        return {"scree": lambda ax: table["mean"].plot.bar(yerr=table["sd"], ax=ax, ylabel="Singular value")}


def simulate(n=150, seed=0):
    """Tables whose true coefficients have rank 2, and those coefficients."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(5, 2, (n, 6))).add_prefix("dose")
    truth = pd.DataFrame(rng.normal(size=(6, 2)) @ rng.normal(size=(2, 5)) / 4, x.columns).add_prefix("gene")
    return {"x": x, "y": x @ truth + rng.normal(size=(n, 5))}, truth


if __name__ == "__main__":
    tables, _ = simulate()
    fit = ReducedRank().fit(tables, method=pg.NUTS(draws=300, warmup=300, chains=2))
    print(fit.intervals("coefficients").round(2), fit.tables()["singular_values"], fit.diagnose(), sep="\n")
    print(fit.predict({"x": tables["x"][:3]}).mean["y"].round(2))
    fit.report("reduced_rank.html")
