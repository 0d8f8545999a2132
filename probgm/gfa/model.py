"""`GFA`: how its data are prepared, declared, solved and refined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probgm.core.fit import Run
from probgm.core.job import Job
from probgm.data.annotated import Layer
from probgm.data.shards import Shards
from probgm.data.views import Aligned, align
from probgm.errors import InputError, Remedy, listed
from probgm.gfa.alternation import closed_form
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import FIRST_BOUND, Solver
from probgm.gfa.data.prepare import prepare
from probgm.gfa.data.study import Study, as_numbers
from probgm.gfa.data.view_info import view_infos
from probgm.gfa.posterior.draws import Variable
from probgm.gfa.posterior.near_duplicates import duplicate_notes, near_duplicates, with_duplicates_completed
from probgm.gfa.posterior.predict import moments_by_piece
from probgm.gfa.posterior.suitability import suitability_notes
from probgm.gfa.posterior.wild_names import outlier_notes
from probgm.gfa.result import FactorFit, Selection
from probgm.gfa.settings import Settings
from probgm.gfa.simulate import SimulatedFactors, simulate_factors
from probgm.inference.methods import SVI, ClosedForm, Method
from probgm.inference.progress import progress_bar
from probgm.priors.ard import ARD
from probgm.priors.factors import CorrelatedFactors, IndependentFactors
from probgm.priors.noise import GammaNoise
from probgm.priors.smooth import WHEN, SmoothFactors


@dataclass(frozen=True)
class GFA(Settings):
    """Group factor analysis: which hidden factors tie several views of the same samples together.

    Parameters
    ----------
    max_factors : int, optional
        The most factors there may be. Without it the bound starts at 10 and doubles until some are left
        unused, up to 160.
    prior : Prior, default ARD()
        On the loadings.
    noise : GammaNoise, default GammaNoise()
        A precision for each feature, or with `per="view"` one for each view. Wild rows and cells are allowed
        for and named, unless it has `outliers=False`.
    likelihoods : dict of str or Likelihood, optional
        For the views that are not Gaussian, by name: "bernoulli", "poisson", "negative_binomial", "ordinal",
        "categorical", "student" or a `pg.Likelihood`.
    scale : bool, default True
        Standardise the Gaussian features. Results are in the original units either way.
    intercept : bool, default True
        Infer the means, and the effects of groups and covariates. False subtracts their least-squares values,
        and takes those as known.
    tolerance : float, default 1e-6
        The fit ends when a sweep gains less than this many nats for each cell, counting a million cells at
        most.
    max_sweeps : int, default 2000
        The most sweeps of one ascent.
    factor_prior : FactorPrior, default CorrelatedFactors()
        On the samples' factors. `IndependentFactors()` holds their correlations at zero.

    Examples
    --------
    >>> views = pg.simulate_factors(200, {"mrna": 50, "protein": 20}).views
    >>> fit = pg.GFA().fit(views)
    >>> fit.n_factors, fit.loadings["mrna"].shape
    (7, (50, 7))
    """

    @classmethod
    def published(cls, max_factors: int | None = None) -> GFA:
        """The model of Virtanen, Klami, Khan and Kaski (2012).

        Parameters
        ----------
        max_factors : int, optional
            As for `GFA`.

        Returns
        -------
        GFA
            With Gamma(1e-14, 1e-14) priors, one noise level a view, no allowance for outliers, independent
            factors, and centred but unscaled data.
        """
        vague = 1e-14
        parts = ARD(vague, vague), GammaNoise(vague, vague, "view", outliers=False)
        return cls(max_factors, *parts, scale=False, intercept=False, factor_prior=IndependentFactors())

    def fit(  # type: ignore[override]
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
        layer: Layer = None,
        highly_variable: bool | None = None,
        method: str | Method | None = None,
        seed: int = 0,
        restarts: int = 1,
        init: FactorFit | None = None,
        progress: bool = True,
        stream: bool | None = None,
        device: Any = None,
        precision: str = "float64",
        sharded: bool = False,
    ) -> FactorFit:
        """Find the factors, and the views in which each is active.

        Ctrl-C returns the best fit so far, marked as unconverged.

        Parameters
        ----------
        views : dict of tables, MuData or file
            Frames, arrays, AnnData or files, each samples by features. Rows are matched by sample name, and
            NaN is a missing value. The next three arguments may name columns of `.obs`.
        groups : Series or array of shape (samples,), optional
            Each sample's batch or run. Every group has its own means.
        covariates : DataFrame or array of shape (samples, covariates), optional
            Known variables, whose effects the factors should not absorb.
        offsets : Series, array of shape (samples,) or dict of them by view, optional
            Each sample's depth or size factor in the count views; not its logarithm.
        times : Series, DataFrame or array, optional
            When each sample was taken, as numbers or dates; or where, as a column for each coordinate.
            Factors are then `SmoothFactors`, and at equal steps the noise may be autocorrelated.
        series : Series or array of shape (samples,), optional
            Each sample's subject, run or trial. Without `times`, its rows are in order at equal steps.
        layer : str or dict of str, optional
            Of an AnnData, the layer to fit in place of X, or "raw"; by view, if they differ. New samples are
            read from it too.
        highly_variable : bool, optional
            Fit only the features that `.var["highly_variable"]` flags. By default, where it exists.
        method : str or Method, optional
            "closed_form"; or "svi", "map", "nuts", "gibbs" or their objects, which go on from there. By
            default it is the first of `methods`.
        seed : int, default 0
            The same seed gives the same result.
        restarts : int, default 1
            Fits to choose the best from. All but the first start at random.
        init : FactorFit, optional
            An earlier fit of the same features, to start from.
        progress : bool, default True
            Show a bar if the work takes a while.
        stream : bool, optional
            Read the rows in pieces, and never copy them whole. By default that is done for large memory maps,
            HDF5 and Zarr arrays and sparse matrices.
        device : {"gpu", "tpu", "cpu"} or jax.Device, optional
            For the closed-form passes over the rows.
        precision : {"float64", "float32"}, default "float64"
            Of the arithmetic on that device.
        sharded : bool, default False
            Every process of a `jax.distributed` job makes this call, with its own rows.

        Returns
        -------
        FactorFit
            The factors, by falling variance explained, with their loadings in the data's units.
        """
        side = {
            "groups": groups,
            "covariates": covariates,
            "offsets": offsets,
            "times": times,
            "series": series,
        }
        reading = {"layer": layer, "highly_variable": highly_variable}
        timed = self.factor_prior.is_normal and (times is not None or series is not None)
        return (replace(self, factor_prior=SmoothFactors()) if timed else self)._drive(
            views, side, method, seed, init, progress, restarts, stream, device, precision, sharded, reading
        )

    def prepare(  # type: ignore[override]
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
        shards: Shards | None = None,
    ) -> Study:
        """Align, check and scale the views.

        Parameters
        ----------
        views, groups, covariates, offsets, times, series
            As for `fit`.
        shards : Shards, optional
            Stream the data if this is given.

        Returns
        -------
        Study
            The data on the modelled scale, for `declare`.
        """
        if isinstance(views, Study):
            return views
        # Only a feature's own precision can grow without bound to explain its duplicate.
        given = views, self._families, groups, covariates, offsets, self.scale, self.noise.per == "feature"
        return prepare(*given, shards, {} if self.noise.contaminated else None, times=times, series=series)

    def declare(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
        summed_out: bool = False,
    ) -> dict[str, Any]:
        """Run the NumPyro program with `max_factors` factors, or 10. Call it inside your own.

        Parameters
        ----------
        views, groups, covariates, offsets, times, series
            As for `fit`. `views` may also be what `prepare` returned.
        summed_out : bool, default False
            Sum the factors out of the likelihood, which every view must then have Gaussian.

        Returns
        -------
        dict
            The latent variables on the standardised scale: `factors` (samples, factors) unless they are
            summed out, and by view `loadings` (features, factors), `effects` (features, terms) and
            `noise_precision` (features,).
        """
        from probgm.gfa.declaration import declare

        study = self.prepare(
            views, groups=groups, covariates=covariates, offsets=offsets, times=times, series=series
        )
        return declare(self, study, self.max_factors or FIRST_BOUND, summed_out)

    def simulate(
        self,
        n_samples: int = 100,
        n_features: Sequence[int] | Mapping[str, int] = (20, 15),
        *,
        seed: int = 0,
        **design: Any,
    ) -> SimulatedFactors:
        """Views with known factors, drawn under this model's parts.

        There are `max_factors` factors if that is given, each in every view. ARD is too vague to draw from,
        so its loadings are standard normal, and so are any if `loading_sd` is given.

        Parameters
        ----------
        n_samples, n_features, seed, **design
            For `pg.simulate_factors`.

        Returns
        -------
        SimulatedFactors
            The `views`, and the true `factors`, `loadings` and `active`.
        """
        count = self.max_factors or len(self.prior.named_factors)
        if count and not design.keys() & {"shared", "private", "active"}:
            design |= {"shared": count, "private": 0}
        own = None if self.prior.conjugate or "loading_sd" in design else self.prior
        parts: dict[str, Any] = {"prior": own, "factor_prior": self.factor_prior, "noise": self.noise}
        return simulate_factors(
            n_samples, n_features, likelihoods=self.likelihoods, seed=seed, **parts, **design
        )

    def check(self, job: Job) -> None:
        method, taken = job.method, {"w", "b", "tau", "y", *["alpha"] * self.prior.conjugate}
        for family in self._families.values():
            if clash := sorted(taken & {*family.variables}):
                problem = f"{family.name} declares {listed(clash)}, which is the name of a site of the model."
                raise InputError(problem, "Rename it.")
        if isinstance(method, SVI) and method.summed_out:
            self._check_summable()
        if isinstance(method, SVI) and method.guide and method.batch_size and not method.summed_out:
            raise InputError(
                "A guide of your own has no factors for the rows outside a minibatch.",
                Remedy("Give pg.SVI {summed_out}.", summed_out=True),
            )
        if isinstance(method, SVI) and method.batch_size and not self.factor_prior.is_normal:
            raise InputError(
                "Minibatches need independent factors.", Remedy("Leave {batch_size} out.", batch_size=...)
            )
        if self.factor_prior.gaussian_process:
            self._check_series(job)
        if job.stream and self._refines(job):
            raise InputError(
                "Only the closed-form fit under a conjugate prior, such as ARD, can read rows in pieces.",
                Remedy("Load the data in one process with {stream}.", stream=False),
                "Or take a subset of the rows.",
            )

    def solve(self, data: Study, job: Job, /) -> FactorFit:
        self.prior.check(view_infos(data, 0))
        fit = self._closed_form(data, job)
        if (dynamics := fit.estimate.dynamics) is not None and dynamics.is_void and not fit.interrupted:
            return replace(self, factor_prior=CorrelatedFactors()).solve(data, job)
        pairs = [] if fit.interrupted else near_duplicates(self, fit.study, fit.estimate)
        if (completed := with_duplicates_completed(fit.study, pairs)) is not None:
            fit = self._closed_form(self.prepare(completed, **job.side), job)
            pairs = near_duplicates(self, fit.study, fit.estimate)
        notes = [*fit.study.notes, *duplicate_notes(fit.study, pairs), *outlier_notes(fit.study)]
        if not fit.interrupted:
            notes += suitability_notes(fit.study, fit.estimate, self.likelihoods)
        if (shards := job.placement.shards).count > 1 and not fit.interrupted:
            means = (mean for _, (mean, _) in moments_by_piece(fit._members, fit.study))
            products = shards.sum(sum((z.T @ z for z in means), np.zeros((fit.n_factors,) * 2)))
            fit = replace(fit, pooled_products=products / fit.study.n_samples)
        for source in fit.study.streamed.sources.values() if fit.study.streamed else ():
            source.marks.sealed = True
        return replace(fit, notes=tuple(notes))

    def refine(self, data: Study, start: FactorFit, job: Job, /) -> FactorFit:
        from probgm.gfa.methods.refine import refine

        assert start.mean_field is not None
        found = refine(self, start.study, start.mean_field, job)
        return replace(
            start,
            estimate=found.estimate,
            selection=Selection.of(found.mean_field)._replace(elbo=found.elbo, recurrence=found.recurrence),
            mean_field=found.mean_field,
            variables=found.variables,
            run=Run(job.method, found.trace, found.converged),
            draws=found.draws,
        )

    def _check_series(self, job: Job) -> None:
        if job.side.get("times") is None and job.side.get("series") is None:
            raise InputError("SmoothFactors needs to know when each sample was taken.", WHEN)
        without = Remedy("Or leave {times} and {series} out.", times=..., series=...)
        if not (self.prior.conjugate and self.noise.conjugate and self.noise.is_gaussian):
            raise InputError("Samples in series need the prior ARD and normal noise.", "Use those.", without)
        if job.stream or job.placement.devices:
            remedy = Remedy("Load them with {stream}, and leave {device} out.", stream=False, device=...)
            raise InputError("Samples in series are fitted in memory, in NumPy.", remedy, without)

    def _for_folds(self, data: Any) -> tuple[GFA, Aligned]:
        aligned, families = align(as_numbers(data, self._families, {})), self._families
        settled = {
            v: families[v].spanning(table.values) for v, table in aligned.tables.items() if v in families
        }
        return replace(self, likelihoods={**self.likelihoods, **settled}), aligned

    def _refines(self, job: Job) -> bool:
        return super()._refines(job) or not self.prior.conjugate

    def _closed_form(self, study: Study, job: Job) -> FactorFit:
        rng, exact = np.random.default_rng(job.seed), self._refines(job)
        with progress_bar("Factors", job.progress and not job.placement.shards.index, unit="sweep") as bar:
            study, found = closed_form(
                self,
                study,
                job,
                lambda study: None if job.init is None else _start_at(self, job.init, study),
                lambda study: Solver(self, study, rng, bar.update, job.placement, exact),
            )
        run = Run(ClosedForm(), found.trace, found.converged, found.interrupted)
        variables = {name: Variable(site, np.eye(0)) for name, site in found.sites.items()}
        return FactorFit(
            self, study, found.reported, Selection.of(found), found, variables=variables, run=run
        )


def _start_at(model: GFA, init: FactorFit, study: Study) -> Estimate:
    """An earlier fit's loadings and noise on this study's scale, with no effects of the design."""
    if not isinstance(init, FactorFit) or set(init.view_names) != set(study.codings):
        raise InputError(f"init must be an earlier factor fit of the views {listed(study.codings)}.")
    count = min(init.n_factors, model.max_factors or init.n_factors)
    terms = study.samples.design.shape[1] * model.intercept
    views, loadings = {}, init.loadings
    sds = {name: view.noise[None] ** -0.5 for name, view in init.estimate.views.items()}
    for name, coding in study.codings.items():
        old, wanted = init.study.codings[name], coding.columns[coding.fitted]
        sd, scale = old.restore(sds, signed=False)[0], coding.scale[coding.fitted]
        if len(unknown := wanted[~wanted.isin(old.columns[sd > 0])]):
            raise InputError(
                f"init has no loadings for {listed(unknown)} of view {name!r}.", "Fit without it."
            )
        mean = loadings[name].loc[wanted].to_numpy()[:, :count] / scale[:, None]
        noise = (scale / sd[old.columns.get_indexer(wanted)]) ** 2
        earlier, mean = init.estimate.views[name], np.pad(mean, ((0, 0), (terms, 0)))
        alike = old.family.declared == coding.family.declared and old.columns[old.fitted].equals(wanted)
        views[name] = replace(earlier, mean=mean, noise=noise, variables=earlier.variables if alike else {})
    return Estimate(views, init.estimate.activity[:, :count])
