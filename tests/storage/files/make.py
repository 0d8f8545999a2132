"""Save small fits in the format of the installed probgm, with the results that it gives for them.

Run it once for each new format version: `python make.py VERSION`. It uses public calls only.
"""

import datetime
import json
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as dist

import probgm as pg

FOLDER = Path(__file__).parent
N = 36


@dataclass(frozen=True)
class OwnPrior(pg.ScaleMixture):
    rate: float = 0.1

    def precision(self, view):
        return numpyro.sample("alpha", dist.Gamma(1.0, self.rate))


@dataclass(frozen=True)
class OwnNoise(pg.GammaNoise):
    def distribution(self, mean, sd):
        return dist.StudentT(4.0, mean, sd)


@dataclass(frozen=True)
class OwnPenalty(pg.Penalty):
    def __call__(self, t, strength):
        return strength * t


def scatter(seed, *shape):
    """Values like a standard normal's that do not depend on NumPy's generators."""
    steps = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    return sum(((steps + seed) ** 2 * root**0.5) % 1 - 0.5 for root in (2, 3, 5)) * 2


def factor_data():
    signal = scatter(0, N, 1) * [1.5, -1, 1, 2, -1.5]
    plain = {
        "a": pd.DataFrame((signal + 0.4 * scatter(100, N, 5)) * [1, 10, 0.1, 3, 1] + 2).add_prefix("a"),
        "b": pd.DataFrame(signal[:, :4] + 0.4 * scatter(500, N, 4)).add_prefix("b"),
    }
    days = pd.date_range("2020-01-01", periods=N, name="day")
    odd = [7, "größe/1", (1, "x"), datetime.date(2020, 1, 2), 2.5]
    levels = plain["a"].mask(scatter(900, N, 5) > 1.5).set_axis(pd.Index(odd, tupleize_cols=False), axis=1)
    views = {
        "levels/Ω": levels.assign(flat=1.0, copy=-2 * levels[7], empty=np.nan),
        "binary": (signal + scatter(1300, N, 5) > 0).astype(float),
        "counts": np.exp(1.5 + 0.5 * signal + 0.3 * scatter(1700, N, 5)).round(),
    }
    side = {
        "groups": pd.Series(pd.cut(np.arange(N) % 2, 2), days),
        "covariates": pd.DataFrame({"age": scatter(2100, N), 7: ["x", "y", "z"] * (N // 3)}, days),
        "offsets": {"counts": pd.Series(np.linspace(1, 2, N), days)},
    }
    return plain, {name: pd.DataFrame(x).set_axis(days) for name, x in views.items()}, side


def cases(version):
    """By name: the model, its data, the arguments of `fit`, and whether the data are saved."""
    plain, mixed, side = factor_data()
    linked = pg.GFA(2, likelihoods={"binary": "bernoulli", "counts": "poisson"})
    member = np.arange(80) % 5 < 2
    x = scatter(0, 80, 3) @ [[1, 0.7, 0], [0, 1, 0.7], [0, 0, 1]] + 6 * member[:, None]
    x = pd.DataFrame(x * [1, 10, 0.1], pd.period_range("2001-01", periods=80, freq="M"), ["u", 7, "ü/v"])
    holed = x.mask(scatter(700, 80, 3) > 1.6).assign(flat=1.0)
    known = pd.Series(np.where(member, "Ω", "z"), x.index)
    two = {"max_groups": 2, "lambdas": (0.02, 0.02, 0)}
    chains = {"draws": 6, "warmup": 20, "chains": 2}
    by_svi = {  # their many draws make large files, which from format 3 are laid out as a sampler's are
        "gfa-svi": (pg.GFA(1, noise=OwnNoise(2.0)), plain, {"method": pg.SVI(steps=50)}, False),
        "ggm-svi": (pg.MixtureGGM(**two), x, {"method": pg.SVI(steps=50)}, False),
    }
    return {
        "gfa-mixed": (linked, mixed, side | {"restarts": 2}, False),
        "gfa-mixed-data": (linked, mixed, side, True),
        "gfa-gibbs": (pg.GFA(2), plain, {"method": pg.Gibbs(**chains)}, True),
        "gfa-nuts": (pg.GFA(1), plain, {"method": pg.NUTS(**chains, max_tree_depth=4)}, False),
        "gfa-map": (pg.GFA(1, prior=OwnPrior()), plain, {"method": pg.MAP(steps=50)}, False),
        "ggm-labels": (pg.MixtureGGM(3), holed, {"labels": known[::3]}, True),
        "ggm-rank": (
            pg.MixtureGGM(2, pg.SCAD(), pg.Grid([0.02], [0.02, 0.1]), transform="rank"),
            x,
            {},
            False,
        ),
        "ggm-penalty": (pg.MixtureGGM(penalty=OwnPenalty(), base_priors=False, **two), holed, {}, False),
        "ggm-nuts": (pg.MixtureGGM(**two), x, {"method": pg.NUTS(**chains, max_tree_depth=4)}, False),
        "ggm-map": (pg.MixtureGGM(**two), x, {"method": pg.MAP(steps=50)}, True),
    } | (cases_since_3(plain, pg.NUTS(**chains, max_tree_depth=4)) if version >= 3 else by_svi)


def cases_since_3(plain, method):
    @dataclass(frozen=True)
    class OwnLikelihood(pg.Likelihood):
        def distribution(self, signal):
            return dist.Normal(signal, numpyro.sample("sd", dist.LogNormal()))

    @dataclass(frozen=True)
    class OwnFactorPrior(pg.FactorPrior):
        def factors(self, samples):
            return dist.StudentT(4, 0, 0.5**0.5)

    @dataclass(frozen=True)
    class OwnModel(pg.Model):
        dims = {"mean": ("feature_b",)}  # noqa: RUF012

        def declare(self, data):
            mean = numpyro.sample("mean", dist.Normal().expand([4]).to_event())
            with numpyro.plate("sample", data.sizes["sample"]):
                numpyro.sample("b", dist.Normal(mean).to_event(1), obs=data["b"].values)

    parts = pg.GFA(1, likelihoods={"b": OwnLikelihood()}, factor_prior=OwnFactorPrior())
    return {
        "gfa-parts": (parts, plain, {"method": method}, False),
        "gfa-noise": (pg.GFA(1, noise=OwnNoise(2.0)), plain, {"method": method}, False),
        "custom": (OwnModel(), plain, {"method": method}, True),
    }


def needed(model):
    """The arguments of `pg.load` without which `results` cannot score."""
    if isinstance(model, pg.GFA | pg.MixtureGGM):
        own = {view: x for view, x in getattr(model, "likelihoods", {}).items() if not isinstance(x, str)}
        return {"likelihoods": own} if own else {}
    return {"model": model}


def results(fit, data, options, has_data):
    """By name, the labels of each result and a few sums that any change in it would move."""
    side = {name: x for name, x in options.items() if name in ("groups", "covariates", "offsets")}
    tables = fit.tables() | {"scores": fit.score_samples(data, **side), "trace": pd.Series(fit.trace)}
    if isinstance(fit, pg.FactorFit):
        tables |= {f"{what} intervals": fit.intervals(what) for what in ("loadings", "noise")}
        tables |= {"predicted": fit.predict(data, **side).intervals(), "recurrence": fit.recurrence}
        tables |= {"imputed": fit.impute().intervals(), **fit.training_views()} if has_data else {}
    elif isinstance(fit, pg.MixtureFit):
        tables |= {"means intervals": fit.intervals("means"), "predicted": fit.predict_proba(data)}
        tables |= {"path": fit.path, "precisions": fit.precisions.to_series()}
        tables |= {"stability": fit.stability(2, progress=False).edges} if has_data else {}
    found = {}
    for name, table in tables.items():
        frame = pd.DataFrame(table)
        values = np.nan_to_num(frame.select_dtypes(["number", "bool"]).to_numpy(float), posinf=0).ravel()
        ends = [*frame.index[:1], *frame.index[-1:], *frame.columns]
        sums = [np.abs(values).sum(), values @ np.cos(np.arange(len(values)))]
        found[name] = {"labels": ", ".join(map(str, ends)), "sums": sums}
    return found


def from_the_command(path):
    with tempfile.TemporaryDirectory() as folder:
        for name, view in factor_data()[0].items():
            np.exp(view / view.std()).rename("s{}".format).to_csv(Path(folder, f"{name}.csv"))
        command = [sys.executable, "-m", "probgm", "gfa", "a.csv", "b.csv", "--log-view", "a", "-o", "out"]
        subprocess.run(command, cwd=folder, check=True)
        path.write_bytes(Path(folder, "out", "fit.nc").read_bytes())


if __name__ == "__main__":
    warnings.simplefilter("ignore", pg.FitWarning)
    version, expected = int(sys.argv[1]), {}
    for name, (model, data, options, has_data) in cases(version).items():
        path = FOLDER / f"{name}-{version}.nc"
        model.fit(data, progress=False, **options).save(path, include_data=has_data)
        expected[name] = results(
            pg.load(path, **needed(model) if version >= 3 else {}), data, options, has_data
        )
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items())
    (FOLDER / f"results-{version}.json").write_text(f"{{\n{lines}\n}}\n")
    from_the_command(FOLDER / f"command-{version}.nc")
