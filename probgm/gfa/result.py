"""`FactorFit`: a fitted group factor analysis, in the data's own names and units."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probgm.errors import InputError, check_choice, check_count, counted
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import MeanField
from probgm.gfa.data.study import Samples, Study
from probgm.gfa.posterior.canonical import Canonical
from probgm.gfa.posterior.density import log_density
from probgm.gfa.posterior.draws import PriorVariable, as_estimate, as_sites
from probgm.gfa.posterior.hedge import Hedged, hedge
from probgm.gfa.posterior.information import informed
from probgm.gfa.posterior.predict import (
    Moments,
    Prediction,
    factor_moments,
    predict_views,
    training_moments,
)
from probgm.gfa.posterior.uncertainty import factor_variances, loading_variances
from probgm.inference.diagnostics import Diagnosis
from probgm.inference.draws import Draws
from probgm.inference.methods import Method

if TYPE_CHECKING:
    from probgm.gfa.model import GFA
    from probgm.gfa.output.plots import FactorPlots

_MEMBERS = 200


@dataclass(frozen=True, eq=False)
class Run:
    """How a fit came about."""

    method: Method
    max_factors: int
    elbo: float
    trace: np.ndarray
    converged: bool
    restart_elbos: np.ndarray
    recurrence: np.ndarray  # (restarts, K)
    interrupted: bool = False

    @classmethod
    def of(cls, method: Method, found: MeanField) -> "Run":
        ascent = float(found.trace[-1]), found.trace, found.converged
        restarts = found.restart_elbos, found.recurrence
        return cls(method, found.problem.max_factors, *ascent, *restarts, found.interrupted)


@dataclass(frozen=True, eq=False, repr=False)
class FactorFit:
    """Factors by falling variance explained, and what they do in each view.

    Loadings of binary and count views are in logits and in log counts.
    """

    model: "GFA"
    study: Study
    estimate: Estimate
    run: Run
    notes: tuple[str, ...] = ()
    mean_field: MeanField | None = None  # absent from a loaded fit
    draws: Draws | None = None
    scores: Moments | None = None  # the training samples' factors, where the data are not kept
    prior_variables: Mapping[str, PriorVariable] = field(default_factory=dict)  # absent from a loaded fit

    @property
    def n_factors(self) -> int:
        return self.estimate.n_factors

    @property
    def max_factors(self) -> int:
        """The model's bound, or the one that the search grew to."""
        return self.run.max_factors

    @property
    def elbo(self) -> float:
        """A lower bound on the log evidence of the data as given, with `max_factors` factors in the model."""
        return self.run.elbo

    @property
    def trace(self) -> np.ndarray:
        """The objective after each sweep or step. A closed-form trace begins at the last added factors."""
        return self.run.trace.copy()

    @property
    def converged(self) -> bool:
        return self.run.converged

    @property
    def interrupted(self) -> bool:
        return self.run.interrupted

    @property
    def factors(self) -> pd.DataFrame:
        """Samples by factors: the posterior means."""
        return pd.DataFrame(self._scores[0], self.study.samples.names, self.factor_names, copy=True)

    @property
    def factor_sd(self) -> pd.DataFrame:
        return pd.DataFrame(self._scores[1], self.study.samples.names, self.factor_names, copy=True)

    @property
    def loadings(self) -> dict[str, pd.DataFrame]:
        """For each view, features by factors: the posterior means."""
        return self._by_feature({view: self.estimate.loadings(view) for view in self.view_names})

    @property
    def loading_sd(self) -> dict[str, pd.DataFrame]:
        variances = {view: self.estimate.loading_variances(view) for view in self.view_names}
        if self.draws is None:
            variances = loading_variances(self.estimate, self.study.codings, self.study.n_samples)
        return self._by_feature({view: np.sqrt(x) for view, x in variances.items()}, signed=False)

    @property
    def noise_variance(self) -> dict[str, pd.Series]:
        """For each Gaussian view, each feature's 1 / E[tau]."""
        sds = {name: view.noise[None] ** -0.5 for name, view in self.estimate.views.items()}
        return {
            name: coding.frame(coding.restore(sds) ** 2, pd.Index(["noise_variance"])).iloc[0]
            for name, coding in self.study.codings.items()
            if coding.likelihood == "gaussian"
        }

    @property
    def activity(self) -> pd.DataFrame:
        """Views by factors: alpha^-1/2, the typical size of a loading on the modelled scale."""
        return self._by_view(self.estimate.activity)

    @property
    def active(self) -> pd.DataFrame:
        """Views by factors: whether the loadings stand clear of their posterior uncertainty."""
        return self._by_view(self.estimate.active)

    @property
    def variance_explained(self) -> pd.DataFrame:
        """Views by factors: the fraction of the view's variance, after any groups and covariates."""
        return self._by_view(self.estimate.variance_explained)

    @property
    def variance_explained_by_view(self) -> pd.Series:
        return self.variance_explained.sum(axis=1).rename("variance_explained")

    @property
    def variance_explained_by_factor(self) -> pd.Series:
        """The mean over the views, which count alike whatever their width and units."""
        return self.variance_explained.mean().rename("variance_explained")

    @property
    def total_variance_explained(self) -> float:
        return float(self.variance_explained_by_view.mean())

    @property
    def view_names(self) -> pd.Index:
        return pd.Index(list(self.estimate.views), name="view")

    @property
    def factor_names(self) -> pd.Index:
        return pd.Index([f"factor{k + 1}" for k in range(self.n_factors)], dtype=str, name="factor")

    def canonical(self, first: str, second: str) -> Canonical:
        """Canonical correlations, weights and variates of two views, as the model implies them."""
        check_choice("Each view", first, self.view_names)
        check_choice("The second view", second, self.view_names.drop(first))
        return Canonical.of(self, first, second)

    def transform(
        self, views: Any, *, groups: Any = None, covariates: Any = None, offsets: Any = None
    ) -> pd.DataFrame:
        """The factors of new samples, from any subset of the views. Columns are matched by name."""
        samples = self.study.new_samples(views, groups, covariates, offsets)
        return pd.DataFrame(factor_moments(self._members, samples)[0], samples.names, self.factor_names)

    def predict(
        self, views: Any, *, groups: Any = None, covariates: Any = None, offsets: Any = None
    ) -> Prediction:
        """The views that are not given, for new samples. Given them all, each is predicted from the rest."""
        samples = self.study.new_samples(views, groups, covariates, offsets)
        run = partial(predict_views, self._predictors(new=True), self.study.codings, samples, new=True)
        given = list(samples.views)
        if absent := [view for view in self.view_names if view not in given]:
            return run(given, absent)
        if len(given) == 1:
            raise InputError(
                "The fit has one view, so there is no other to predict. Use `impute` for missing cells."
            )
        each = {view: run([other for other in given if other != view], [view]) for view in given}
        return Prediction(
            {v: each[v].mean[v] for v in given}, {v: each[v].sd[v] for v in given}, self.model.likelihoods
        )

    def impute(
        self, views: Any = None, *, groups: Any = None, covariates: Any = None, offsets: Any = None
    ) -> Prediction:
        """Every view of the training samples, or of new ones. Observed cells are kept, with an sd of 0."""
        if views is None:
            samples = self.training_samples("imputing them")
        else:
            samples = self.study.new_samples(views, groups, covariates, offsets)
        codings = self.study.codings
        new = views is not None
        return predict_views(self._predictors(new), codings, samples, samples.views, codings, new, "imputed")

    def signal(self) -> Prediction:
        """The training views without their noise: the baseline plus W z."""
        samples, codings = self.training_samples("the signal"), self.study.codings
        if self.draws is None:
            members = [Hedged(self.estimate, informed(self.estimate, codings, ["poisson"]))]
        else:
            members = self._predictors(new=False)
        return predict_views(members, codings, samples, samples.views, codings, False, "signal")

    def score_samples(
        self, views: Any, *, groups: Any = None, covariates: Any = None, offsets: Any = None
    ) -> pd.Series:
        """Each new sample's log predictive density, in the data's units, over the values that it has."""
        samples = self.study.new_samples(views, groups, covariates, offsets)
        each = [log_density(member, self.study.codings, samples) for member in self._members]
        density = np.logaddexp.reduce(each) - np.log(len(each))
        return pd.Series(density, samples.names, name="log_density")

    def score(self, views: Any, *, groups: Any = None, covariates: Any = None, offsets: Any = None) -> float:
        """The mean log predictive density of the new samples that have any data."""
        densities = self.score_samples(views, groups=groups, covariates=covariates, offsets=offsets)
        return float(densities.sum() / max((densities != 0).sum(), 1))

    def numpyro_model(self, summed_out: bool = False) -> Callable[[], dict[str, Any]]:
        """The declaration, bound to the training data and `n_factors`, for any NumPyro tool."""
        from probgm.gfa.declaration import declare

        self.training_samples("the NumPyro model")
        return partial(declare, self.model, self.study, self.n_factors, summed_out)

    def numpyro_guide(self) -> Callable[[], None]:
        """The closed-form posterior as a guide for `numpyro_model()`, at its initial parameters."""
        from probgm.gfa.methods.guide import Guide

        if self.mean_field is None:
            raise InputError("A saved fit has no covariances to build a guide from. Fit again, with init=.")
        self.training_samples("the NumPyro guide")
        return Guide(self.model, self.study, self.mean_field)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The posterior means as values for the sites of `numpyro_model()`, to start other tools at."""
        return self.site_values(summed_out=False)

    def site_values(self, summed_out: bool = True) -> dict[str, np.ndarray]:
        """`parameters`; if `summed_out`, without those that belong to a sample."""
        values = as_sites(self.estimate, self.model)
        values |= {name: variable.median for name, variable in self.prior_variables.items()}
        if not summed_out:
            counts = {name: v for name, v in self.study.samples.views.items() if v.likelihood == "poisson"}
            values |= {f"{name}.h": np.log(view.values + 0.5) - view.offset for name, view in counts.items()}
            values["z"] = self._scores[0]
        return {name: np.array(x) for name, x in values.items()}

    @property
    def recurrence(self) -> pd.DataFrame:
        """Restarts by factors: how much of each factor's loadings lies in that restart's span (0 to 1)."""
        table = pd.DataFrame(self.run.recurrence, columns=self.factor_names, copy=True).rename_axis("restart")
        return table.assign(elbo=self.run.restart_elbos)

    def intervals(self, what: str = "loadings", prob: float = 0.9) -> pd.DataFrame:
        """Central intervals for the "loadings", "factors", "noise" variances or "signal", one row each."""
        from probgm.gfa.posterior.intervals import intervals

        return intervals(self, what, prob)

    def diagnose(self) -> Diagnosis:
        """Whether to trust the fit and what to try, in plain words."""
        from probgm.gfa.posterior.checks import diagnose

        return diagnose(self)

    def simulate(self, seed: int = 0) -> dict[str, pd.DataFrame]:
        """A data set from the posterior predictive: new samples with the training groups and covariates."""
        from probgm.gfa.posterior.intervals import simulate

        check_count("seed", seed, least=0)
        return simulate(self, np.random.default_rng(seed))

    def to_arviz(self, draws: int = 500, seed: int = 0) -> Any:
        """Posterior draws for ArviZ. `posterior.attrs["approximation"]` says where they come from."""
        from probgm.gfa.posterior.intervals import export

        check_count("draws", draws)
        check_count("seed", seed, least=0)
        return export(self, draws, seed)

    @property
    def plot(self) -> "FactorPlots":
        from probgm.gfa.output.plots import FactorPlots

        return FactorPlots(self)

    def report(
        self, path: str | PathLike[str] = "report.html", *, color: Any = None, coordinates: Any = None
    ) -> Any:
        """Write one self-contained HTML page: the findings, diagnostics, figures and settings."""
        from probgm.report import write_report

        return write_report(self, path, color=color, coordinates=coordinates)

    def save(self, path: str | PathLike[str], include_data: bool = False) -> None:
        """Write one netCDF file for `pg.load`. It has the training data only if asked."""
        from probgm.storage import save

        save(self, path, include_data)

    def annotate(self, data: Any) -> None:
        """Write the results into the AnnData or MuData that was fitted, where muon keeps MOFA's."""
        from probgm.gfa.output.mofa import annotate

        annotate(self, data)

    def to_mofa(self, path: str | PathLike[str]) -> None:
        """Write MOFA's HDF5 model file, with the training data, for mofax and MOFA2."""
        from probgm.gfa.output.mofa import write_mofa

        write_mofa(self, path)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The main results by name, each to be written with its index."""
        from probgm.gfa.output.summary import tables

        return tables(self)

    def summary(self) -> str:
        from probgm.gfa.output.summary import summary

        return summary(self)

    def __repr__(self) -> str:
        factors, views = counted(self.n_factors, "factor"), counted(len(self.view_names), "view")
        return (
            f"Group factor analysis: {factors} in {views} of {self.study.n_samples} samples, explaining "
            f"{self.total_variance_explained:.0%} of the variance"
        )

    def _repr_html_(self) -> str:
        from probgm.gfa.output.summary import html

        return html(self)

    def training_views(self) -> dict[str, pd.DataFrame]:
        """The data that were fitted, aligned, with NaN for missing."""
        samples, views = self.training_samples("this"), {}
        modelled = {name: np.where(view.mask(), view.values, np.nan) for name, view in samples.views.items()}
        for name, coding in self.study.codings.items():
            values = coding.values(modelled, samples.design)
            values[:, coding.aside] = samples.aside[name]
            views[name] = coding.frame(values, samples.names)
        return views

    def training_samples(self, purpose: str) -> Samples:
        if self.study.streamed is not None:
            raise InputError(
                f"The training data are needed in memory for {purpose}, and this fit read them in pieces. "
                "Fit with stream=False, or pass some rows to `transform`, `predict`, `impute` or `score`."
            )
        if not self.study.samples.views:
            raise InputError(
                f"The training data are needed for {purpose}. Save the fit with include_data=True."
            )
        return self.study.samples

    @cached_property
    def _scores(self) -> Moments:
        if self.scores is not None:
            return self.scores
        mean, sd = training_moments(self._members, self.study)
        if self.draws is None:
            sd = np.sqrt(factor_variances(self.estimate, mean, sd**2, self.study.n_samples))
        return mean, sd

    @cached_property
    def _members(self) -> list[Estimate]:
        """What predictions average over: some of the draws, or else the estimate alone."""
        if self.draws is None or self.estimate.tails is not None:
            return [self.estimate]
        some = self.draws.thinned(math.ceil(_MEMBERS / self.draws.shape[0]))
        return [as_estimate(draw, self.study.codings) for draw in some]

    def _predictors(self, new: bool) -> list[Hedged]:
        if not new or self.draws is not None:
            return [Hedged(member, member) for member in self._members]
        if self.mean_field is not None and self.mean_field.products is not None:
            return [hedge(self.estimate, self.mean_field.products, self.study.n_samples)]
        factors = self._scores[0]
        return [hedge(self.estimate, factors.T @ factors, len(factors))]

    def _by_view(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self.view_names, self.factor_names, copy=True)

    def _by_feature(self, modelled: Mapping[str, np.ndarray], signed: bool = True) -> dict[str, pd.DataFrame]:
        by_factor = {name: values.T for name, values in modelled.items()}
        return {
            name: coding.frame(coding.restore(by_factor, signed), self.factor_names).T
            for name, coding in self.study.codings.items()
        }
