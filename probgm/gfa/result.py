"""`FactorFit`: a fitted group factor analysis, in the data's own names and units."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probgm import registry
from probgm.core.fit import Fit
from probgm.core.prediction import Prediction
from probgm.data.annotated import from_obs
from probgm.data.design import ANY_GROUP
from probgm.errors import InputError, Remedy, check_choice, counted
from probgm.gfa.cavi.dynamics import Dynamics
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.reweigh import as_given
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.in_time import Interpolation, InTime
from probgm.gfa.naming import Naming
from probgm.gfa.posterior import basis, checks, labelled, refits, uncertainty, wild_names
from probgm.gfa.posterior.activity import Switching, share_active, switching
from probgm.gfa.posterior.adequacy import adequacy
from probgm.gfa.posterior.canonical import Canonical
from probgm.gfa.posterior.density import log_density
from probgm.gfa.posterior.draws import Variable, as_estimate, as_sites, identified
from probgm.gfa.posterior.export import export, replicate
from probgm.gfa.posterior.in_series import is_timed, joined
from probgm.gfa.posterior.intervals import loading_intervals, noise_intervals
from probgm.gfa.posterior.labelled import training_samples
from probgm.gfa.posterior.outliers import screened
from probgm.gfa.posterior.predict import Moments, factor_moments, predict_views, signal_ends, training_moments
from probgm.gfa.posterior.predictor import Predictor
from probgm.gfa.posterior.sharing import sharing
from probgm.gfa.settings import Settings
from probgm.inference.diagnostics import Finding, draw_findings
from probgm.inference.draws import Draws, check_memory
from probgm.inference.export import Export
from probgm.inference.intervals import normal_intervals
from probgm.inference.methods import MAP, ClosedForm

_MEMBERS = 200  # draws that predictions average over


class Selection(NamedTuple):
    """What the search for the factors came to."""

    max_factors: int
    elbo: float
    restart_elbos: np.ndarray
    recurrence: np.ndarray  # (restarts, K)

    @classmethod
    def of(cls, found: MeanField) -> Selection:
        return cls(found.problem.max_factors, float(found.trace[-1]), found.restart_elbos, found.recurrence)


@dataclass(frozen=True, eq=False, repr=False)
class FactorFit(Naming, InTime, Fit[Settings]):
    """Factors by falling variance explained, and what they do in each view.

    Factors have unit variance. Loadings are in their feature's units or, under a likelihood that is not
    Gaussian, in those of its signal: logits for a binary view and log counts for a count view.

    `tables()` has `factors`, `factor_sd`, `loadings`, `loading_sd`, `noise`, `activity`, `active` and
    `variance_explained`; and `effects` and `inclusion` where the fit has any.

    Attributes
    ----------
    quantities : tuple of str
        `intervals` takes "loadings" by (view, feature, factor), "factors" by (sample, factor), "noise"
        variances by (view, feature), "signal" by (view, sample, feature), and "effects" by (view, feature,
        term).
    names : tuple of str
        Internal: the factors' names, where `select` has left gaps in them.
    study, estimate, selection, mean_field, scores, variables, saved_variances, pooled_products
        Internal: the prepared data, and the posterior on the modelled scale.
    """

    study: Study
    estimate: Estimate
    selection: Selection
    mean_field: MeanField | None = None  # absent from a loaded fit
    scores: Moments | None = None  # the training samples' factors, where they cannot be inferred again
    variables: Mapping[str, Variable] = field(default_factory=dict)  # absent from a loaded fit
    saved_variances: dict[str, np.ndarray] | None = None  # of a loaded fit's loadings
    pooled_products: np.ndarray | None = None  # the mean of E[z] E[z]' over every process's rows, if sharded
    names: tuple[str, ...] = field(default=(), kw_only=True)
    kind = "gfa"
    quantities = ("loadings", "factors", "noise", "signal", "effects")

    @property
    def n_factors(self) -> int:
        """int: how many factors were found."""
        return self.estimate.n_factors

    @property
    def max_factors(self) -> int:
        """int: the model's bound on the factors, or the one that the search grew to."""
        return self.selection.max_factors

    @property
    def elbo(self) -> float:
        """float: a lower bound, in nats, on the log evidence of the data as given, at `max_factors`."""
        return self.selection.elbo

    @property
    def view_names(self) -> pd.Index:
        """Index: the views, in the order given."""
        return pd.Index(list(self.estimate.views), name="view")

    @property
    def factor_names(self) -> pd.Index:
        """Index: `factor1`, `factor2` and so on, after any that the prior has named."""
        return labelled.factor_names(self.n_factors, self.names or self.model.prior.named_factors)

    @property
    def factors(self) -> pd.DataFrame:
        """DataFrame, samples by factors: the posterior means, in the factors' standard deviations."""
        return pd.DataFrame(self._scores[0], self.study.samples.names, self.factor_names, copy=True)

    @property
    def factor_sd(self) -> pd.DataFrame:
        """DataFrame, samples by factors: the posterior standard deviations of `factors`."""
        return pd.DataFrame(self._scores[1], self.study.samples.names, self.factor_names, copy=True)

    @property
    def factor_correlations(self) -> pd.DataFrame:
        """DataFrame, factors by factors: their correlations in the population, under the fitted model."""
        return pd.DataFrame(self.estimate.factor_correlations, self.factor_names, self.factor_names)

    @property
    def sharing(self) -> pd.DataFrame:
        """DataFrame, views by views: the fraction of the row's variance that the column predicts."""
        return pd.DataFrame(sharing(self.estimate), self.view_names, self.view_names.rename("predicted_from"))

    @property
    def loadings(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: by view, features by factors. The posterior means, in each feature's units."""
        return labelled.by_feature(
            {v: self.estimate.loadings(v) for v in self.view_names}, self.study.codings, self.factor_names
        )

    @property
    def loading_sd(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: by view, features by factors. The posterior sds of `loadings`."""
        sds = {view: np.sqrt(x) for view, x in self._loading_variances.items()}
        return labelled.by_feature(sds, self.study.codings, self.factor_names, signed=False)

    @property
    def noise_variance(self) -> dict[str, pd.Series]:
        """dict of Series: by Gaussian view, each feature's 1 / E[tau], in its units squared."""
        return labelled.noise_variances(self.estimate, self.study.codings)

    @property
    def likelihood_variables(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: by view, features by variables, such as a negative binomial's `size`.

        They are posterior medians. Student's `scale` is in each feature's robust standard deviations.
        """
        pairs = zip(self.estimate.views.values(), self.study.codings.values(), strict=True)
        return {c.name: labelled.own_variables(view, c) for view, c in pairs if view.variables}

    @property
    def activity(self) -> pd.DataFrame:
        """DataFrame, views by factors: alpha^-1/2, the typical size of a loading on the modelled scale."""
        return self._by_view(self.estimate.activity)

    @property
    def active(self) -> pd.DataFrame:
        """DataFrame of bool, views by factors: whether the loadings stand clear of their uncertainty."""
        return (
            self.active_probability > 0.5 if self._samples_activity else self._by_view(self.estimate.active)
        )

    @property
    def active_probability(self) -> pd.DataFrame:
        """DataFrame, views by factors: the posterior probability that the loadings are larger than noise.

        After a sampler it is the share of its draws, and for the closed form under ARD an approximation
        that is too sure where samples are few.
        """
        if self.draws is not None and self._samples_activity:
            return self._by_view(share_active(self.draws, self.estimate, self.study.n_samples))
        if self._switching is None:
            problem = (
                "How sure it is that a factor is active needs the closed form under ARD, or a sampler under "
                "a prior that can switch factors off."
            )
            raise InputError(problem, Remedy("Fit with {method}.", method="nuts"))
        return self._by_view(self._switching.probability)

    @property
    def variance_explained(self) -> pd.DataFrame:
        """DataFrame, views by factors: the fraction of the view's variance, after groups and covariates."""
        return self._by_view(self.estimate.variance_explained)

    @property
    def variance_explained_by_view(self) -> pd.Series:
        """Series, by view: the fraction of its variance that all the factors explain."""
        return self.variance_explained.sum(axis=1).rename("variance_explained")

    @property
    def variance_explained_by_factor(self) -> pd.Series:
        """Series, by factor: its mean fraction over the views, which count alike whatever their width."""
        return self.variance_explained.mean().rename("variance_explained")

    @property
    def total_variance_explained(self) -> float:
        """float: the mean over the views of the fraction that all the factors explain."""
        return float(self.variance_explained_by_view.mean())

    @property
    def recurrence(self) -> pd.DataFrame:
        """DataFrame, restarts by factors: the cosine of each with the restart's span, and its `elbo`."""
        table = pd.DataFrame(self.selection.recurrence, columns=self.factor_names, copy=True)
        return table.rename_axis("restart").assign(elbo=self.selection.restart_elbos)

    @property
    def outliers(self) -> pd.DataFrame:
        """DataFrame: each wild "row" or "cell", by `kind`, `view`, `sample`, `feature` and `noise_ratio`.

        The ratio is of the noise's sd to the median sample's: at least 2, and infinite for what is left out.
        """
        return wild_names.outlier_table(self.study)

    @property
    def sample_weights(self) -> pd.DataFrame:
        """DataFrame, samples by Gaussian views: each row's noise precision over an ordinary row's."""
        return wild_names.sample_weights(self.study)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """dict of ndarray: the posterior means on the modelled scale, for the sites of `numpyro_model()`."""
        values = as_sites(self.estimate, self.model, self.study.codings) | {"z": self._scores[0]}
        values |= {name: variable.median for name, variable in self.variables.items()}
        if (dynamics := self.estimate.dynamics) is not None:
            values |= dynamics.sites(list(self.estimate.views), values)
        return {name: np.array(x) for name, x in values.items()}

    def stability(
        self,
        resamples: int = 20,
        fraction: float = 0.5,
        *,
        blocks: Any = None,
        seed: int = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Which factors are found again in random subsets of the samples.

        Each subset is fitted from the beginning in closed form, under ARD unless the prior is conjugate.

        Parameters
        ----------
        resamples : int, default 20
            How many subsets to fit.
        fraction : float, default 0.5
            The share of the samples or blocks in each. Halves vary as much as the bootstrap does.
        blocks : int, Series or array of shape (samples,), optional
            Keep runs of so many rows together, or the rows with one label, such as a subject. By
            default they are the fit's series, or ten stretches of its only one.
        seed : int, default 0
            The same seed gives the same result.
        progress : bool, default True
            Show a bar if the work takes a while.

        Returns
        -------
        DataFrame
            By factor: the median `cosine` of its standardised loadings with a refit's span, the `frequency`
            with which that reaches 0.9, and the median `congruence`, its cosine with the nearest one factor.
        """
        training_samples(self.study, "resampling them")
        given = self.model, self.study, self.estimate, resamples, fraction, from_obs(blocks, self.obs)
        return pd.DataFrame(refits.stability(*given, seed, progress), self.factor_names)

    def evidence(self, around: int = 2) -> pd.Series:
        """How well the data support neighbouring numbers of factors, by the criterion that chose this one.

        Parameters
        ----------
        around : int, default 2
            Refit with up to so many factors fewer and more, under ARD unless the prior is conjugate.

        Returns
        -------
        Series
            By number of factors, the approximate log evidence in nats, less the best. A larger number is
            absent if ARD switches the further factors off, which among many may befall the fit's weakest.
        """
        training_samples(self.study, "refitting them")
        return refits.evidence(self.model, self.study, self.estimate, around)

    def canonical(self, first: str, second: str) -> Canonical:
        """Canonical correlation analysis of two views, as the model implies it.

        Parameters
        ----------
        first, second : str
            The views' names.

        Returns
        -------
        Canonical
            `correlations` by pair, and by view `weights` (features by pairs) and `variates` (samples by
            pairs). There is one pair for each factor that is active in both views, and more where their
            other factors correlate beyond chance.
        """
        check_choice("Each view", first, self.view_names)
        check_choice("The second view", second, self.view_names.drop(first))
        return Canonical._of(self.study, self.estimate, first, second)

    def transform(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
    ) -> pd.DataFrame:
        """The factors of new samples.

        Parameters
        ----------
        views : dict of tables
            Any of the fit's views. Columns are matched by name, and NaN is a missing value.
        groups, covariates, offsets : optional
            The new samples' own, if the fit used them.
        times, series : optional
            Likewise. A series that the fit knows goes on from its training samples. Without either, each
            sample is taken alone.

        Returns
        -------
        DataFrame
            Samples by factors: the posterior means.
        """
        samples = self._screened(self._new_samples(views, groups, covariates, offsets, times, series))
        return pd.DataFrame(factor_moments(self._members, samples)[0], samples.names, self.factor_names)

    def predict(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
    ) -> Prediction:
        """The views that new samples lack. Given every view, each is predicted from the others.

        Parameters
        ----------
        views, groups, covariates, offsets, times, series
            As for `transform`.

        Returns
        -------
        Prediction
            By view, the `mean` and `sd` of a new value, samples by features, in the data's units.

        Examples
        --------
        >>> views = pg.simulate_factors(200, {"mrna": 50, "protein": 20}).views
        >>> pg.GFA().fit(views).predict({"mrna": views["mrna"][:5]})
        Prediction with .mean and .sd for protein (5 x 20)
        """
        samples = self._screened(self._new_samples(views, groups, covariates, offsets, times, series))
        run = partial(predict_views, self._predictors(True, samples), self.study.codings, samples)
        given = list(samples.views)
        if absent := [view for view in self.view_names if view not in given]:
            return run(given, absent)
        if len(given) == 1:
            problem = "The fit has one view, so there is no other to predict."
            raise InputError(problem, "Use `impute` for missing cells.")
        each = {view: run([other for other in given if other != view], [view]) for view in given}
        return Prediction(
            *({v: getattr(each[v], part)[v] for v in given} for part in ("mean", "sd", "bounds"))
        )

    def impute(
        self,
        views: Any = None,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
    ) -> Prediction:
        """Every view, with its missing values filled in.

        Parameters
        ----------
        views : dict of tables, optional
            New samples, as for `transform`. By default, the training samples.
        groups, covariates, offsets, times, series : optional
            As for `transform`.

        Returns
        -------
        Prediction
            By view, `mean` and `sd`, samples by features, in the data's units. An observed cell is kept, with
            an sd of 0.
        """
        if views is None:
            samples = training_samples(self.study, "imputing them")
            kept = as_given(self.study)
        else:
            samples = self._screened(
                kept := self._new_samples(views, groups, covariates, offsets, times, series)
            )
        codings, new = self.study.codings, views is not None
        return predict_views(
            self._predictors(new, samples), codings, samples, samples.views, codings, "imputed", kept
        )

    def signal(self) -> Prediction:
        """The training views without their noise: the baseline plus W z.

        Returns
        -------
        Prediction
            By view, the posterior `mean` and `sd` of each cell's expected value, samples by features, in the
            data's units.
        """
        samples, codings = training_samples(self.study, "the signal"), self.study.codings
        members = self._predictors(new=False)
        return predict_views(members, codings, samples, samples.views, codings, "signal")

    def score_samples(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
    ) -> pd.Series:
        """Each new sample's log predictive density, with its factors summed out.

        Parameters
        ----------
        views, groups, covariates, offsets, times, series
            As for `transform`, but each sample is taken alone. `score` has their joint density.

        Returns
        -------
        Series
            By sample, in nats, of the values that it has in the data's units. With views that are not
            Gaussian it is a lower bound.
        """
        samples = self._new_samples(views, groups, covariates, offsets, times, series)
        return pd.Series(self._log_density(samples), samples.names, name="log_density")

    def score(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        times: Any = None,
        series: Any = None,
    ) -> float:
        """The mean of `score_samples`, over the new samples that have any data.

        With `times` or `series`, it is their joint log density over their number.

        Parameters
        ----------
        views, groups, covariates, offsets, times, series
            As for `transform`.

        Returns
        -------
        float
            In nats a sample. Higher is better.
        """
        samples = self._new_samples(views, groups, covariates, offsets, times, series)
        return float(self._total_density(samples) / max(samples.present.sum(), 1))

    def training_views(self) -> dict[str, pd.DataFrame]:
        """The data that were fitted.

        Returns
        -------
        dict of DataFrame
            By view, samples by features in the data's units, with the rows aligned and NaN for missing.
        """
        return labelled.training_views(self.study)

    def numpyro_model(self, summed_out: bool = False) -> Callable[[], dict[str, Any]]:
        """The declaration, bound to the training data and `n_factors`, for any NumPyro tool.

        Parameters
        ----------
        summed_out : bool, default False
            Sum the factors out of the likelihood.

        Returns
        -------
        callable
            A NumPyro model of no arguments, which returns what `GFA.declare` does.
        """
        from probgm.gfa.declaration import declare

        training_samples(self.study, "the NumPyro model")
        orders = [*map(len, self.estimate.dynamics.partials)] if self.estimate.dynamics else None
        return partial(declare, self.model, self.study, self.n_factors, summed_out, orders=orders)

    def numpyro_guide(self) -> Callable[[], None]:
        """The closed-form posterior as a guide for `numpyro_model()`.

        Returns
        -------
        callable
            A NumPyro guide of no arguments. At its initial parameters it is that posterior exactly.
        """
        from probgm.gfa.methods.guide import Guide

        if self.estimate.dynamics is not None:
            raise InputError(
                "There is no guide for samples in series.", "Start an autoguide at `parameters`."
            )
        if self.mean_field is None:
            raise InputError(
                "A saved or selected fit has no covariances to build a guide from.",
                Remedy("Fit again, with it as {init}.", init=...),
            )
        training_samples(self.study, "the NumPyro guide")
        return Guide(self.model, self.study, self.mean_field)

    def annotate(self, data: Any) -> None:
        """Write the results into the AnnData or MuData that was fitted, where muon keeps MOFA's.

        Parameters
        ----------
        data : AnnData or MuData
            It gains `obsm["X_mofa"]` (samples by factors), `varm["LFs"]` (features by factors) and
            `uns["mofa"]["variance"]` (by view, MOFA's R^2 in percent). Rows are matched by name.
        """
        registry.output(self.kind, "mofa").annotate(self, data)

    def to_mofa(self, path: str | PathLike[str]) -> None:
        """Write MOFA's HDF5 model file, with the training data, for mofax and MOFA2.

        Parameters
        ----------
        path : str or path
            The file to write.
        """
        registry.output(self.kind, "mofa").write_mofa(self, path)

    def __repr__(self) -> str:
        factors, views = counted(self.n_factors, "factor"), counted(len(self.view_names), "view")
        return (
            f"Group factor analysis: {factors} in {views} of {self.study.n_samples} samples, explaining "
            f"{self.total_variance_explained:.0%} of the variance"
        )

    def _intervals(self, what: str, prob: float) -> pd.DataFrame:
        if what == "factors":
            return normal_intervals(self.factors, self.factor_sd, prob)
        if what == "signal":
            table, study = self.signal().intervals(prob), self.study
            found = signal_ends(
                self._predictors(new=False), self.estimate, study.codings, study.samples, prob
            )
            for view, ends in found.items():
                table.loc[table.index.get_level_values("view") == view, ["lower", "upper"]] = ends
            return table
        if what == "effects":
            means, sds = self._effects()
            tables = {view: normal_intervals(mean, sds[view], prob) for view, mean in means.items()}
            return pd.concat(tables, names=["view", "feature", "term"])
        if what == "noise":
            tables = noise_intervals(self.estimate, self.draws, self.study.codings, prob)
            return pd.concat(tables, names=["view", "feature"]) if tables else pd.DataFrame()
        if self.draws is None:
            sds = self.loading_sd
            tables = {view: normal_intervals(mean, sds[view], prob) for view, mean in self.loadings.items()}
        else:
            tables = loading_intervals(self.draws, self.study.codings, self.factor_names, prob)
        return pd.concat(tables, names=["view", "feature", "factor"])

    def _checks(self) -> Iterator[Finding]:
        yield checks.factor_limit(self.model, self.estimate, self.max_factors)
        yield checks.restarts(self.selection.restart_elbos, self.selection.recurrence)
        yield from checks.equal_noise(self.model)
        yield from wild_names.outlier_findings(self.model.noise, self.study)
        if self.draws is not None:
            yield from draw_findings(self.draws, identified(self.draws, self.estimate, self.model))
        if (self.draws is None or self.draws.corrected) and self.estimate.dynamics is None:
            yield checks.first_order(self.model, self.estimate, self.study.n_samples)
        if not self.names:  # the factors that `select` left out are in the residuals
            yield from adequacy(self.study, self.estimate, self.factors)
        yield checks.independent_rows(self.study, self.notes)

    def _review(self) -> tuple[list[str], list[str]]:
        room = checks.factor_limit(self.model, self.estimate, self.max_factors)
        return [room.message] * (room.status != "ok"), []

    def _draw(self, count: int, rng: np.random.Generator) -> Draws:
        check_memory(count, (4 if self.variables else 3) * self.estimate.size)
        estimate, pooled = self.estimate, self.model.noise.per == "view"
        values = uncertainty.draw(estimate, self.study.n_samples, self._added_variances, pooled, count, rng)
        # A loaded fit has only the medians of a likelihood's variables. They are not exported.
        for name, view in self.estimate.views.items():
            values |= {
                f"{name}.{site}": np.broadcast_to(x, (1, count, *x.shape))
                for site, x in view.variables.items()
            }
        values |= {name: variable.draw(count, rng)[None] for name, variable in self.variables.items()}
        about_mode = "A normal about the mode, with the mean-field fit's curvature"
        source = about_mode if isinstance(self.method, MAP) else "The mean-field posterior"
        return Draws(values, f"{source}, {uncertainty.CORRECTED}")

    def _export(self, draws: Draws, rng: np.random.Generator) -> Export:
        found = export(self.model, self.study, self.estimate, self.variables, draws, rng)
        return found._replace(coords={**found.coords, "factor": self.factor_names})

    def _simulate(self, draw: Mapping[str, np.ndarray], rng: np.random.Generator) -> dict[str, pd.DataFrame]:
        names = training_samples(self.study, "simulating their like").names
        views = replicate(self.model, self.study, draw, rng)
        return {
            name: pd.DataFrame(views[name], names, c.columns[c.reported])
            for name, c in self.study.codings.items()
        }

    def _held_out(self, side: dict[str, Any]) -> dict[str, Any]:
        """A group that was held out whole has no fitted mean, and is scored at the mean of the groups."""
        if (fitted := self.study.design.groups) is not None:
            groups = side["groups"]
            side["groups"] = groups.astype(object).where(groups.isin(fitted.tolist()), ANY_GROUP)
        return side

    @cached_property
    def _scores(self) -> Moments:
        if self.scores is not None:
            return self.scores
        mean, sd = self.estimate.factors or training_moments(self._members, self.study)
        if self.draws is None:
            sd = np.sqrt(uncertainty.factor_variances(self.estimate, mean, sd**2, self.study.n_samples))
        return mean, sd

    @cached_property
    def _loading_variances(self) -> dict[str, np.ndarray]:
        if self.saved_variances is not None:
            return self.saved_variances
        if self.draws is None:
            return uncertainty.loading_variances(self.estimate, self.study.n_samples, self._added_variances)
        return {view: self.estimate.loading_variances(view) for view in self.view_names}

    @property
    def _samples_activity(self) -> bool:
        """Under a prior that cannot shrink a column, its draws outgrow noise even with no signal."""
        prior = self.model.prior
        return bool(self.draws and self.draws.stats) and (prior.scale_mixture or prior.spike_and_slab)

    @cached_property
    def _switching(self) -> Switching | None:
        if not (isinstance(self.method, ClosedForm) and self.model.prior.conjugate):
            return None
        priors = {view: self.model.prior.hyperprior(x.mean()) for view, x in self.study.variances.items()}
        if (products := self.pooled_products) is None:
            mean = self._scores[0]
            products = mean.T @ mean / len(mean)
        second = products + uncertainty.leverages(self.estimate)[1]
        return switching(self.estimate, priors, second, self.study.n_samples)

    @property
    def _added_variances(self) -> dict[str, np.ndarray]:
        with suppress(InputError):  # a loaded fit may lack its prior's code
            return self._switching.variances if self._switching else {}
        return {}

    @cached_property
    def _members(self) -> list[Estimate]:
        """What predictions average over: some of the draws, or else the estimate alone."""
        if self.draws is None or self.estimate.tails is not None:
            return [self.estimate]
        some = self.draws.thinned(math.ceil(_MEMBERS / self.draws.shape[0]))
        return [as_estimate(draw, self.study.codings) for draw in some]

    def _new_samples(self, views: Any, *side: Any) -> Samples:
        return self.study.new_samples(*self._new(views, *side))

    def _screened(self, samples: Samples) -> Samples:
        return self._screen(samples)[0]

    def _screen(self, samples: Samples) -> tuple[Samples, Any]:
        # The factors that `select` left out make ordinary rows look wild.
        if not self.model.noise.contaminated or (self.names and not self.study.wild):
            return samples, 0.0
        return screened(self.study, self.estimate, samples)

    def _log_density(self, samples: Samples) -> np.ndarray:
        samples, wild = self._screen(samples)
        each = [log_density(member, self.study.codings, samples) for member in self._members]
        return np.logaddexp.reduce(each) - np.log(len(each)) + wild

    def _total_density(self, samples: Samples) -> float:
        if not is_timed(self.estimate, samples):
            return float(self._log_density(samples).sum())
        samples, wild = self._screen(samples)
        codings = self.study.codings
        units = sum(
            v.counts() @ np.log(codings[name].scale[codings[name].fitted])
            for name, v in samples.views.items()
        )
        return joined(self.estimate, samples, samples.views, new=True).log_density + np.sum(wild) - units

    def _interpolated(self, samples: Samples) -> Interpolation:
        estimate, shape = self.estimate, (len(samples.names), self.n_factors)
        if is_timed(estimate, samples):
            factors = joined(estimate, samples, ())[:2]
        else:  # no factor depends on time, so the mean and variance of any sample's stand
            estimate, factors = estimate.for_new_samples, (np.zeros(shape), np.ones(shape))
        estimate, codings = replace(estimate, factors=factors, dynamics=None), self.study.codings
        views = predict_views([Predictor(estimate, estimate)], codings, samples, (), codings)
        mean, sd = (pd.DataFrame(x, samples.names, self.factor_names) for x in factors)
        return Interpolation(mean, sd, views)

    def _dependence(self) -> Callable[[np.ndarray], np.ndarray] | None:
        return None if self.estimate.dynamics is None else self.estimate.dynamics.dependence

    def _predictors(self, new: bool, samples: Samples | None = None) -> list[Predictor]:
        new = new and not (samples and is_timed(self.estimate, samples))
        members = (member.with_normal_factors if new else member for member in self._members)
        n_samples = self.study.n_samples if new and self.draws is None else math.inf
        return [Predictor(member, member, n_samples) for member in members]

    def _by_view(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self.view_names, self.factor_names, copy=True)

    def _rotated(self) -> FactorFit:
        return RotatedFit.of(
            self, basis.varimax_transform(self.estimate, len(self.model.prior.named_factors))
        )

    def _selected(self, kept: np.ndarray) -> FactorFit:
        names, study, draws = tuple(self.factor_names[kept]), self.study, self.draws
        has_rows, products = study.samples.views or study.streamed is not None, self.pooled_products
        return self._as(
            FactorFit,
            model=replace(self.model, prior=self.model.prior.keeping(names)),
            estimate=basis.selected(self.estimate, kept, study, self.model.noise.per == "view", bool(draws)),
            selection=self.selection._replace(recurrence=self.selection.recurrence[:, kept]),
            mean_field=None,
            scores=None if has_rows else (self._scores[0][:, kept], self._scores[1][:, kept]),
            variables={
                name: x._replace(arrangement=x.arrangement[:, kept]) if x.site.factor_axes else x
                for name, x in self.variables.items()
            },
            draws=draws and basis.selected_draws(draws, self.estimate, kept, self.variables),
            names=names,
            pooled_products=None if products is None else products[:, kept][kept],
        )

    def _as(self, kind: type[FactorFit], **changes: Any) -> FactorFit:
        changes["saved_variances"] = None
        return kind(**{each.name: getattr(self, each.name) for each in fields(FactorFit)} | changes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RotatedFit(FactorFit):
    """What `rotate` returns: the loadings are the `source`'s times `rotation`.

    An estimate has no covariances between factors' loadings, which a rotation would need to be exact. So all
    that no rotation changes is left to the source.
    """

    source: FactorFit
    rotation: np.ndarray

    @classmethod
    def of(cls, source: FactorFit, rotation: np.ndarray) -> FactorFit:
        estimate = basis.rotated(source.estimate, rotation)
        draws = source.draws and basis.rotated_draws(source.draws, source.estimate, rotation)
        recurrence = basis.recurrence_after(source.selection.recurrence, rotation)
        return source._as(
            cls,
            source=source,
            rotation=rotation,
            estimate=basis.with_variances_of(draws, estimate) if draws else estimate,
            selection=source.selection._replace(recurrence=recurrence),
            mean_field=None,
            scores=None,
            variables={name: x for name, x in source.variables.items() if not x.site.factor_axes},
            draws=draws,
            names=(),
        )

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return self.source.parameters

    def canonical(self, first: str, second: str) -> Canonical:
        return self.source.canonical(first, second)

    def evidence(self, around: int = 2) -> pd.Series:
        return self.source.evidence(around)

    def transform(self, views: Any, **side: Any) -> pd.DataFrame:
        factors = self.source.transform(views, **side)
        return (factors @ np.linalg.inv(self.rotation).T).set_axis(self.factor_names, axis=1)

    def predict(self, views: Any, **side: Any) -> Prediction:
        return self.source.predict(views, **side)

    def impute(self, views: Any = None, **side: Any) -> Prediction:
        return self.source.impute(views, **side)

    def signal(self) -> Prediction:
        return self.source.signal()

    def numpyro_guide(self) -> Callable[[], None]:
        return self.source.numpyro_guide()

    def _intervals(self, what: str, prob: float) -> pd.DataFrame:
        turns = what in ("loadings", "factors")
        return super()._intervals(what, prob) if turns else self.source._intervals(what, prob)

    def _checks(self) -> Iterator[Finding]:
        return self.source._checks()

    @cached_property
    def _scores(self) -> Moments:
        return self.estimate.factors or basis.moved(self.source._scores, np.linalg.inv(self.rotation).T)

    @cached_property
    def _switching(self) -> Switching | None:
        found, squares = self.source._switching, self.rotation**2
        return found and Switching(
            found.probability @ (squares / squares.sum(axis=0)),
            {view: x @ squares for view, x in found.variances.items()},
        )

    def _log_density(self, samples: Samples) -> np.ndarray:
        return self.source._log_density(samples)

    def _total_density(self, samples: Samples) -> float:
        return self.source._total_density(samples)

    def _interpolated(self, samples: Samples) -> Interpolation:
        found = self.source._interpolated(samples)
        moved = basis.moved(
            (found.factors.to_numpy(), found.factor_sd.to_numpy()), np.linalg.inv(self.rotation).T
        )
        mean, sd = (pd.DataFrame(x, samples.names, self.factor_names) for x in moved)
        return Interpolation(mean, sd, found.views)

    def _dependence(self) -> Callable[[np.ndarray], np.ndarray] | None:
        source, shares = self.source._dependence(), np.linalg.inv(self.rotation) ** 2
        return source and (lambda axes: shares @ source(axes) / shares.sum(axis=1))

    def _dynamics(self, factors: bool = True) -> Dynamics | None:
        if factors and self.source.estimate.dynamics is not None:
            raise InputError("Rotated factors mix timescales.", "Ask the fit before `rotate`.")
        return self.source.estimate.dynamics

    def _rotated(self) -> RotatedFit:
        return self
