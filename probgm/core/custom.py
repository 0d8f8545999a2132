"""`CustomFit`: the posterior of a user's own model, as draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from probgm.core.fit import Fit, Run, data_needed
from probgm.core.prediction import Prediction
from probgm.errors import InputError, listed
from probgm.inference.diagnostics import Finding, draw_findings
from probgm.inference.draws import Draws
from probgm.inference.export import Export
from probgm.inference.intervals import draw_intervals
from probgm.inference.methods import ClosedForm
from probgm.storage.settings import StandIn


class Sites(NamedTuple):
    """The names of a declaration's sites, by their role."""

    latent: tuple[str, ...]
    local: tuple[str, ...]  # the latent and deterministic sites that have a value for each sample
    dims: Mapping[str, tuple[str, ...]]  # the model's, which a loaded fit needs without the model's code

    @classmethod
    def of(cls, model: Any, data: xr.Dataset, found: Any) -> Sites:
        """`found` is the declaration's `outline` on these data."""
        from probgm.inference.programs import outline

        drawn, local = found.shapes, []
        if "sample" in data.dims:
            more = outline(partial(model.declare, _with_rows_twice(data))).shapes
            local = [name for name, shape in drawn.items() if more.get(name) != shape]
        for name, dims in model.dims.items():
            sizes = tuple(
                data.sizes.get(dim, size) for dim, size in zip(dims, drawn.get(name, ()), strict=False)
            )
            if name in drawn and (sizes != drawn[name] or len(dims) != len(sizes)):
                raise InputError(
                    f"The site {name!r} has shape {drawn[name]}, which its dims {dims} do not match.",
                    f"Give one for each axis. The data have {dict(data.sizes)}.",
                )
        return cls(tuple(found.latent), tuple(local), dict(model.dims))


@dataclass(frozen=True, eq=False, repr=False)
class CustomFit(Fit[Any]):
    """The posterior of a `pg.Model` of your own, or of a function given to `pg.infer`.

    Draws are as the method gave them, with no alignment.

    Attributes
    ----------
    data : xarray.Dataset
        What the model's `prepare` returned. A fit that was saved without its data lacks the variables that
        have the dimension `sample`. After `pg.infer` it is empty.
    params : dict of ndarray
        The fitted values of the model's `numpyro.param` sites.
    has_data : bool
        Whether the fit holds its training data.
    sites
        Internal: the names of the sites, by their role.
    """

    data: xr.Dataset
    sites: Sites
    params: Mapping[str, np.ndarray] = field(default_factory=dict)
    has_data: bool = True
    kind = "custom"

    @classmethod
    def from_draws(
        cls, model: Any, data: xr.Dataset, draws: Mapping[str, Any], converged: bool = True
    ) -> CustomFit:
        """A fit from a solver of your own, for a model's `solve` to return.

        Parameters
        ----------
        model : Model
            The model.
        data : xarray.Dataset
            What its `prepare` returned.
        draws : dict of ndarray of shape (draws, ...)
            Independent draws of every latent site. The deterministic sites are computed from them.
        converged : bool, default True
            Whether the solver did.

        Returns
        -------
        CustomFit
            With the method "closed_form".
        """
        from probgm.inference.predictive import with_deterministic
        from probgm.inference.programs import outline

        sites = Sites.of(model, data, outline(partial(model.declare, data)))
        if lacking := [name for name in sites.latent if name not in draws]:
            raise InputError(f"There are no draws of {listed(lacking)}.", "Give some for each latent site.")
        latent = {name: np.asarray(draws[name], float)[None] for name in sites.latent}
        values = with_deterministic(partial(model.declare, data), latent)
        run = Run(ClosedForm(), np.empty(0), converged)
        return cls(model, data, sites, run=run, draws=Draws(values, "the model's own solver."))

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """dict of ndarray of shape (draws, ...): each latent and deterministic site, chain after chain."""
        return {name: self._draws.pooled(name) for name in self._draws.values}

    @property
    def reported(self) -> tuple[str, ...]:
        """tuple of str: the sites that tables show and convergence is judged on: those in `dims`, or all."""
        return tuple(name for name in self.sites.dims if name in self._draws.values) or (*self._draws.values,)

    @property
    def quantities(self) -> tuple[str, ...]:
        """tuple of str: every latent and deterministic site, the `reported` ones first."""
        return tuple(dict.fromkeys([*self.reported, *self._draws.values]))

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """dict of ndarray: the last draw of each latent site, and `params`, to start other tools at."""
        return {name: np.array(x[-1, -1]) for name, x in self._latent(self._draws).items()} | {**self.params}

    def intervals(
        self, what: str | None = None, prob: float = 0.9, *, site: str | None = None
    ) -> pd.DataFrame:
        """Central posterior intervals for every entry of one site.

        Parameters
        ----------
        what, site : str, optional
            The site, under either name: one of `quantities`, and by default the first.
        prob : float, default 0.9
            The probability inside each interval.

        Returns
        -------
        DataFrame
            One row for each entry, with `mean`, `sd`, `lower` and `upper` in the site's units. Rows are
            labelled by the site's `dims`, or else as `slopes[0]`.
        """
        if (what := what or site) in self.sites.local and what not in self._draws.values:
            raise data_needed(f"the site {what!r}")
        return super().intervals(what, prob)

    def numpyro_model(self) -> Callable[[], Any]:
        if not self.has_data:
            raise data_needed("the NumPyro model")
        return self._program(self.data)

    def predict(self, data: Any, seed: int = 0, **side: Any) -> Prediction:
        """The posterior predictive of the observed sites, for new samples.

        Latent variables that each sample has of its own are drawn from their prior.

        Parameters
        ----------
        data : table or dict of tables
            As for `fit`, less the tables that are to be predicted.
        seed : int, default 0
            The same seed gives the same result.
        **side
            Side information, as for `fit`.

        Returns
        -------
        Prediction
            For each observed site, samples by features, in the site's units. The moments are those of one
            replicate for each draw, and so have Monte Carlo error.
        """
        from probgm.inference.predictive import predictive_moments

        new = self.model.prepare(data, training=self.data, **self.model._aligned(data, side))
        moments = predictive_moments(self._program(new), self._global_draws(), seed)
        if lacking := [name for name, x in moments[0].items() if np.isnan(x).any()]:
            problem = f"The prediction of {listed(lacking)} is not a number."
            raise InputError(problem, "Give every table that it is predicted from, with no missing values.")
        return Prediction(*(self._frames(part, new) for part in moments))

    def score_samples(self, data: Any, **side: Any) -> pd.Series:
        from probgm.inference.predictive import log_predictive_density

        if local := [name for name in self.sites.latent if name in self.sites.local]:
            raise InputError(
                f"Each sample has its own {listed(local)}, which a new sample's density must sum over.",
                "Sum it out in the declaration.",
            )
        new = self.model.prepare(data, training=self.data, **self.model._aligned(data, side))
        samples = new.indexes["sample"]
        if absent := [str(name) for name, x in new.items() if "sample" in x.dims and x.isnull().all()]:
            raise InputError(f"There are no values in {listed(absent)}.", "A score needs every table.")
        factors, summed = self._data_factors(new)
        if summed:
            problem = f"The factor {listed(summed)} sums over the samples, so each one's density is unknown."
            raise InputError(problem, "Give numpyro.factor a value for each sample.")
        density = log_predictive_density(self._program(new), self._global_draws(), factors, len(samples))
        if not np.isfinite(density).all():
            problem = f"The density of samples {listed(samples[~np.isfinite(density)])} is not finite."
            raise InputError(problem, "Check their values, and mask any missing ones in the declaration.")
        return pd.Series(density, samples, name="log_density")

    def score(self, data: Any, **side: Any) -> float:
        return float(self.score_samples(data, **side).mean())

    def __repr__(self) -> str:
        return f"Posterior of {', '.join(self.reported)}, from {self._draws.approximation}"

    def _intervals(self, what: str, prob: float) -> pd.DataFrame:
        draws, dims = self._draws.pooled(what), self.sites.dims.get(what)
        if not dims:
            index = pd.Index([f"{what}{list(entry) or ''}" for entry in np.ndindex(draws.shape[1:])])
        else:
            labels = [_labels(self.data, *each) for each in zip(dims, draws.shape[1:], strict=True)]
            index = pd.MultiIndex.from_product(labels) if len(labels) > 1 else labels[0]
        return draw_intervals(index, draws, prob)

    def _checks(self) -> list[Finding]:
        return draw_findings(self._draws, {name: self._draws.values[name] for name in self.reported})

    def _export(self, draws: Draws, rng: np.random.Generator) -> Export:
        def renamed(dim: Any) -> str:
            return "observation" if dim == "sample" else dim  # ArviZ has its own `sample`

        dims = {str(name): x.dims for name, x in self.data.items() if name not in draws.values}
        export = Export(
            draws.values,
            {renamed(dim): index for dim, index in self.data.indexes.items()},
            {name: [*map(renamed, each)] for name, each in (dims | {**self.sites.dims}).items()},
        )
        if not self._can_run:
            return export
        from probgm.inference import predictive

        program, (factors, summed) = self.numpyro_model(), self._data_factors(self.data)
        observed = predictive.observed(program, self.parameters)
        # A site may observe only a part of the table of its name.
        cut = [name for name, x in observed.items() if name in self.data and self.data[name].shape != x.shape]
        return export._replace(
            dims={name: each for name, each in export.dims.items() if name not in cut},
            observed=observed,
            log_likelihood=None
            if summed
            else lambda some: predictive.pointwise(program, self._latent(some), factors),
            replicates=lambda some: predictive.replicates(program, self._latent(some), rng),
        )

    def _simulate(self, draw: Mapping[str, np.ndarray], rng: np.random.Generator) -> dict[str, pd.DataFrame]:
        from probgm.inference.predictive import replicates

        values = replicates(self.numpyro_model(), {n: draw[n][None, None] for n in self.sites.latent}, rng)
        return self._frames({name: x[0, 0] for name, x in values.items()}, self.data)

    @property
    def _draws(self) -> Draws:
        assert self.draws is not None
        return self.draws

    @property
    def _can_run(self) -> bool:
        """Whether the declaration can be run on the training data. A loaded fit may lack either."""
        return self.has_data and not isinstance(getattr(self.model, "program", self.model), StandIn)

    def _latent(self, draws: Draws) -> dict[str, np.ndarray]:
        return {name: draws.values[name] for name in self.sites.latent}

    def _global_draws(self) -> dict[str, np.ndarray]:
        return {name: self._draws.pooled(name) for name in self.sites.latent if name not in self.sites.local}

    def _data_factors(self, data: xr.Dataset) -> tuple[list[str], list[str]]:
        """The `numpyro.factor` sites that are likelihood: those by sample, and those summed over samples."""
        from probgm.inference.predictive import log_factors

        point = {name: x[-1] for name, x in self._global_draws().items()}
        if "sample" not in data.dims or not (some := log_factors(self._program(data), point)):
            return [], []
        more = log_factors(self._program(_with_rows_twice(data)), point)
        by_sample = [name for name, x in some.items() if x.shape != more[name].shape]
        return by_sample, [
            name for name, x in some.items() if name not in by_sample and (x != more[name]).any()
        ]

    def _program(self, data: xr.Dataset) -> Callable[[], Any]:
        from probgm.inference.predictive import at_params

        return at_params(partial(self.model.declare, data), self.params)

    def _frames(self, sites: Mapping[str, np.ndarray], data: xr.Dataset) -> dict[str, pd.DataFrame]:
        """Observed sites' values, labelled by their `dims` or as the table of the same name."""
        frames = {}
        for name, values in sites.items():
            frame = frames[name] = pd.DataFrame(values.reshape(len(np.atleast_1d(values)), -1))
            dims = self.sites.dims.get(name) or (
                data[name].dims if name in data and data[name].shape == values.shape else ("sample",)
            )
            for axis, dim in enumerate(dims[:2]):
                frames[name] = frames[name].set_axis(_labels(data, dim, frame.shape[axis]), axis=axis)
        return frames


def _labels(data: xr.Dataset, dim: Any, size: int) -> pd.Index:
    known = data.indexes.get(dim)
    return pd.RangeIndex(size, name=dim) if known is None or len(known) != size else known.rename(dim)


def _with_rows_twice(data: xr.Dataset) -> xr.Dataset:
    return data.isel(sample=2 * [*range(data.sizes["sample"])])
