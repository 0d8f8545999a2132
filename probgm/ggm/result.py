"""`MixtureFit`: a fitted mixture, in the data's own names and units."""

from __future__ import annotations  # or `inspect.signature` fails on names that are imported late

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from probgm import registry
from probgm.core.fit import Fit, data_needed
from probgm.data.annotated import from_obs
from probgm.errors import InputError, Remedy, check_count, counted
from probgm.ggm.components import Component, check_marginals
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.em.rows import Rows
from probgm.ggm.em.state import Mixture, Moments, outer
from probgm.ggm.lambdas import Lambdas
from probgm.ggm.posterior import checks, parts
from probgm.ggm.posterior.centrality import centralities
from probgm.ggm.posterior.conjugate import Conjugate
from probgm.ggm.posterior.draws import export, parameter_draws, simulate
from probgm.ggm.posterior.intervals import Intervals
from probgm.ggm.posterior.memberships import memberships, training_memberships
from probgm.ggm.posterior.missing_information import AddedVariance
from probgm.ggm.posterior.networks import Networks, partial_correlations
from probgm.ggm.posterior.notes import notes_on
from probgm.ggm.posterior.rivals import nearest_rival
from probgm.ggm.posterior.stability import Stability, stability
from probgm.ggm.selection.solve import Solution
from probgm.ggm.settings import Settings
from probgm.inference.diagnostics import Finding, draw_findings
from probgm.inference.draws import Draws
from probgm.inference.export import Export

if TYPE_CHECKING:
    import xarray as xr


class Remembered(NamedTuple):
    """What the results need of the rows, for a fit that does not hold them."""

    responsibilities: np.ndarray  # (n, K)
    observed: np.ndarray  # this and the rest are those of `Conjugate`
    moments: Moments
    added: AddedVariance | None


@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(Networks, Fit[Settings]):
    """A fitted mixture: subgroups, numbered from 0 by falling weight, and their networks.

    Results are in the data's own names, and means and scores in its units. Networks and loadings are on the
    scale that `scales` names for each variable. Where a call takes a subgroup, give its number or its known
    label.

    Attributes
    ----------
    model : MixtureGGM
        The model that was fitted.
    quantities : tuple of str
        What `intervals` can be asked for: "edges" as partial correlations, "means" and "weights".
    component : Component
        The distribution of a subgroup, with any degrees of freedom that were learned.
    data, solution, mixture, order, remembered
        Internal: the prepared data and the solver's results, on the modelled scale.

    Examples
    --------
    >>> fit = pg.MixtureGGM().fit(pg.simulate_mixture((150, 100), 10).data)
    >>> fit.weights.round(1).tolist()
    [0.6, 0.4]
    """

    data: MixtureData
    solution: Solution
    mixture: Mixture  # the distinct subgroups in their order, on the solver's scale
    order: np.ndarray  # each subgroup's position among the solver's, where known labels come first
    component: Component
    remembered: Remembered | None = None
    kind = "ggm"
    quantities = ("edges", "means", "weights")

    @property
    def n_groups(self) -> int:
        """int: the number of subgroups."""
        return len(self.mixture)

    @property
    def variables(self) -> pd.Index:
        """Index: the names of the columns that were modelled."""
        names = self.data.scaling.variables
        return names.rename("variable") if names.nlevels == 1 else names

    @property
    def weights(self) -> pd.Series:
        """Series by group: each subgroup's share of the population."""
        return pd.Series(self.mixture.weights, self._groups, name="weight", copy=True)

    @property
    def responsibilities(self) -> pd.DataFrame:
        """DataFrame of samples by groups: the probability of membership."""
        return pd.DataFrame(self._responsibilities, self.data.samples, self._groups, copy=True)

    @property
    def labels(self) -> pd.Series:
        """Series of int by sample: its most probable subgroup."""
        return pd.Series(self._responsibilities.argmax(axis=1), self.data.samples, name="group")

    @property
    def classes(self) -> pd.Series:
        """Series by group: the known label that it stands for, or None."""
        known = self.data.classes
        names = [known[position] if position < len(known) else None for position in self.order]
        return pd.Series(names, self._groups, dtype=object, name="label")

    @property
    def means(self) -> pd.DataFrame:
        """DataFrame of groups by variables: the means, in the data's units and at the mean covariates.

        A transformed variable's mean is taken back through its transform, which makes it a median. An ordinal
        one's lies between its levels, and with dropouts it is that of the values which are shown.
        """
        return pd.DataFrame(self.data.locations(self.mixture.means), self._groups, self.variables)

    @property
    def scales(self) -> pd.DataFrame:
        """DataFrame by variable: how it is modelled, and so what scale its networks and loadings are on.

        Its `kind` is "continuous", "binary", "ordinal", "censored" or "dropouts". Its `scale` is "as given",
        "power", "rank" or "latent"; the last three have about the column's own mean and variance. A power
        transform has the log slope `a` g + `b` g^2 at the value whose normal score is g.
        """
        return parts.scales(self.data, self.variables)

    @property
    def n_factors(self) -> int:
        """int: the number of hidden factors. The networks are what remains given these."""
        return self.mixture.n_factors

    @property
    def loadings(self) -> pd.DataFrame:
        """DataFrame of variables by hidden factors, the strongest first: the change for a unit of each."""
        return parts.loadings(self.data, self.mixture, self.variables)

    @property
    def effects(self) -> pd.DataFrame:
        """DataFrame of terms by variables: the change for one unit of a covariate, within a subgroup.

        A category's is its difference from the mean of all samples.
        """
        return parts.effects(self.data, self.variables)

    @property
    def nonzero_means(self) -> pd.DataFrame:
        """DataFrame: the columns of `means` in which a subgroup is not at the pooled mean.

        With `scale=False`, it is those in which a subgroup is not at zero.
        """
        return self.means.loc[:, self.mixture.means.any(axis=0)]

    @property
    def precisions(self) -> xr.DataArray:
        """DataArray (group, row, column): the precision matrices, with exact zeros where there is no edge.

        They are symmetric and positive definite, and on the variables' `scales`. Each is the inverse of
        the covariance that hidden factors leave; under a component that is not Gaussian, up to a factor.
        """
        return self._matrices(self._precisions, "precision")

    @property
    def partial_correlations(self) -> xr.DataArray:
        """DataArray (group, row, column): the correlation of two variables given all the others."""
        return self._matrices(partial_correlations(self.mixture.precisions), "partial_correlation")

    @property
    def lambdas(self) -> Lambdas:
        """Lambdas: the selected strengths. That of fusion is the one that joined the subgroups, or zero."""
        return self.solution.lambdas

    @property
    def path(self) -> pd.DataFrame:
        """DataFrame: every candidate of the search, in the order tried.

        Each has its `origin`, four `lambda_` columns, its numbers of `groups`, `edges`, `hidden_factors`,
        `transformed` variables and `samples`, its `df`, the `criterion` that chooses networks, the
        `partition_criterion` that chooses subgroups, its `agreement` with the selected subgroups as an
        adjusted Rand index, and whether it was `selected`. Criteria can be compared where `samples` is the
        same.
        """
        path = pd.DataFrame(self.solution.path).rename_axis("candidate")
        return path.assign(selected=path.index == self.solution.selected)

    @property
    def criterion(self) -> float:
        """float: the selected candidate's criterion, as a deviance of the scaled data. Lower is better."""
        return float(self.solution.path[self.solution.selected]["criterion"])

    @property
    def objective(self) -> float:
        """float: the log density of `numpyro_model()` at `parameters`, in nats for each sample fitted."""
        return float(self.solution.trace[-1])

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """dict of ndarray: the closed-form `weights`, `means` and `precisions`, for `numpyro_model()`.

        They are on the modelled scale and in the solver's order, with fused components repeated. With hidden
        factors there are `loadings` and `factor_means` too, which are sites of the penalised model only.
        """
        mixture = self.solution.state.mixture
        sites = {**mixture.sites, "loadings": mixture.loadings, "factor_means": mixture.shifts}
        if mixture.shifts is None and self.n_factors and len(mixture) > 1:
            sites["factor_means"] = np.zeros((len(mixture), self.n_factors))
        return {name: values.copy() for name, values in sites.items() if values is not None}

    @property
    def has_data(self) -> bool:
        """bool: whether the fit holds its training rows."""
        return len(self.data.values) > 0

    def training_data(self, purpose: str) -> MixtureData:
        """The prepared training data, or an `InputError` if the fit does not hold them.

        Parameters
        ----------
        purpose : str
            What they are needed for, for that error.

        Returns
        -------
        MixtureData
            On the modelled scale.
        """
        if not self.has_data:
            raise data_needed(purpose, streamed=self.data.pieces is not None)
        return self.data

    @cached_property
    def conjugate(self) -> Conjugate:
        """Conjugate: the unpenalised posterior in closed form, on the modelled scale. It is internal."""
        if self.remembered is not None:
            _, observed, moments, added = self.remembered
            found = Conjugate.of(self.solution, self.data, observed, self.component)
            return replace(found, moments=moments, added=added)
        return Conjugate.on(self.solution, self.data, self.component)

    def predict_proba(self, data: Any, *, covariates: Any = None) -> pd.DataFrame:
        """New samples' probabilities of membership, given the values that they have.

        Parameters
        ----------
        data : table, Series or array of shape (variables,)
            New samples by variables, or one sample. Columns are matched by name, and NaN is a missing value.
        covariates : DataFrame, Series or array, optional
            Theirs, if the fit had covariates.

        Returns
        -------
        DataFrame
            Samples by groups. Each row sums to 1.
        """
        rows, samples = self._new_rows(data, covariates)
        return pd.DataFrame(memberships(rows, self.mixture), samples, self._groups)

    def predict(self, data: Any, *, covariates: Any = None) -> pd.Series:
        """Each new sample's most probable subgroup.

        Parameters
        ----------
        data : table, Series or array of shape (variables,)
            New samples by variables, or one sample. Columns are matched by name, and NaN is a missing value.
        covariates : DataFrame, Series or array, optional
            Theirs, if the fit had covariates.

        Returns
        -------
        Series of int
            By sample.
        """
        return self.predict_proba(data, covariates=covariates).idxmax(axis=1).rename("group")

    def score_samples(self, data: Any, *, covariates: Any = None) -> pd.Series:
        """Each new sample's log density under the fitted mixture.

        Parameters
        ----------
        data : table, Series or array of shape (variables,)
            New samples by variables, or one sample. Columns are matched by name, and NaN is a missing value.
        covariates : DataFrame, Series or array, optional
            Theirs, if the fit had covariates.

        Returns
        -------
        Series
            By sample, in nats, of the values that it has in the data's units.
        """
        rows, samples = self._new_rows(data, covariates)
        density = rows.log_density(self.mixture) + self.data.log_jacobian(rows.values)
        return pd.Series(density, samples, name="log_density")

    def score(self, data: Any, *, covariates: Any = None) -> float:
        """The mean log density of new samples.

        Parameters
        ----------
        data : table, Series or array of shape (variables,)
            New samples by variables, or one sample. Columns are matched by name, and NaN is a missing value.
        covariates : DataFrame, Series or array, optional
            Theirs, if the fit had covariates.

        Returns
        -------
        float
            In nats a sample, over those that have any value. Higher is better.
        """
        rows = self._new_rows(data, covariates)[0]
        if not (seen := ~np.isnan(rows.values).all(axis=1)).any():
            raise InputError("The new data has no values to score.")
        return float((rows.log_density(self.mixture) + self.data.log_jacobian(rows.values))[seen].mean())

    def transform(self, data: Any, *, covariates: Any = None) -> pd.DataFrame:
        """New samples on the scale of the networks.

        Parameters
        ----------
        data : table, Series or array of shape (variables,)
            New samples by variables, or one sample. Columns are matched by name, and NaN is a missing value.
        covariates : DataFrame, Series or array, optional
            Theirs, if the fit had covariates.

        Returns
        -------
        DataFrame
            Samples by variables, transformed and less the covariates' effects. A level is at the mean of its
            latent interval, a censored value at its limit, and a dropout is NaN.
        """
        rows, samples = self._new_rows(data, covariates)
        return pd.DataFrame(self.data.scaling.unscale(rows.modelled.values), samples, self.variables)

    def annotate(self, data: Any) -> None:
        """Write the results into the AnnData that was fitted, by the names of its samples and features.

        Parameters
        ----------
        data : AnnData or MuData
            It gains `obs["subgroup"]`, `obsm["subgroup_probabilities"]`, `varm["subgroup_means"]`, and each
            subgroup's network as a sparse matrix, in `varp["partial_correlations_0"]` and so on.
        """
        registry.output(self.kind, "annotation").annotate(self, data)

    def numpyro_model(self, penalised: bool = True) -> Callable[[], dict[str, Any]]:
        """The declaration, bound to the scaled data and the selected settings, for any NumPyro tool.

        Parameters
        ----------
        penalised : bool, default True
            False gives the posterior that SVI and NUTS draw from, with Jeffreys's prior in place of the
            penalty.

        Returns
        -------
        callable
            A NumPyro model of no arguments, whose latent sites are those of `parameters`.
        """
        from probgm.ggm.declaration import declare, declare_unpenalised

        rows = Rows.of(self.training_data("the NumPyro model"), self.component)
        objective = self.solution.objective
        if penalised:
            return partial(declare, rows, len(self.solution.state.mixture), objective, self.n_factors)
        return partial(declare_unpenalised, rows, self.conjugate, objective.prior)

    def _intervals(self, what: str, prob: float) -> pd.DataFrame:
        return getattr(self._uncertainty, what)(prob)

    def differential(self, first: Any, second: Any, prob: float = 0.9) -> pd.DataFrame:
        """The edges of either of two subgroups, by how much their partial correlations differ.

        Parameters
        ----------
        first, second : int or label
            The subgroups.
        prob : float, default 0.9
            The least share of the listed intervals that hold the truth, on average.

        Returns
        -------
        DataFrame
            One row for each edge: `source`, `target`, the partial correlations `first` and `second`, their
            `difference`, and its `kind` ("only first", "only second", "opposite signs" or "both"). `mean`,
            `sd`, `lower`, `upper` and `p_value` describe the difference without the penalty. The interval and
            the false discovery rate `q_value` allow for these edges' selection from all pairs.
        """
        table = super().differential(first, second)
        source, target = (self.variables.get_indexer(pd.Index(table[end])) for end in ("source", "target"))
        return table.join(
            self._uncertainty.selected_differences(self._two(first, second), source, target, prob)
        )

    def edge_tests(self, fdr: float = 0.05) -> pd.DataFrame:
        """Test every pair in every subgroup for a partial correlation of zero.

        The tests do not use the penalty, and allow for doubt about labels that were found in the same data.

        Parameters
        ----------
        fdr : float, default 0.05
            The false discovery rate, over all subgroups together.

        Returns
        -------
        DataFrame
            One row for each test, the clearest first: `group`, `source`, `target`, the unpenalised
            `partial_correlation`, its t `statistic`, `p_value`, Benjamini and Hochberg's `q_value`, and
            whether it is `significant`.

        Examples
        --------
        >>> tests = pg.MixtureGGM().fit(pg.simulate_mixture((150, 100), 10).data).edge_tests()
        >>> len(tests), bool(tests["significant"].any())
        (90, True)
        """
        return self._uncertainty.edge_tests(fdr)

    def compare(self, first: Any, second: Any) -> pd.Series:
        """Test whether two subgroups have the same partial correlations.

        It is Simes's test on every pair's difference. Means and variances may differ without counting.

        Parameters
        ----------
        first, second : int or label
            The subgroups.

        Returns
        -------
        Series
            The `p_value`, the largest absolute score as the `statistic`, and the number of `pairs` compared.
            `differential` shows where the networks differ.
        """
        table = self._uncertainty.differences(self._two(first, second))
        found = {
            "statistic": table["statistic"].abs().max(),
            "p_value": table["q_value"].min(),
            "pairs": len(table),
        }
        return pd.Series(found, name="comparison")

    def centrality(
        self, resamples: int = 100, *, blocks: Any = None, seed: int = 0, progress: bool = True
    ) -> pd.DataFrame:
        """How central each variable is in each network, and how well its rank holds up under resampling.

        Parameters
        ----------
        resamples, blocks, seed, progress
            As for `stability`. With 0 resamples there are no ranges, and the training data are not needed.

        Returns
        -------
        DataFrame
            By (group, variable): the `degree`; the sums of absolute and of signed partial correlations,
            `strength` and `expected_influence`; harmonic `closeness` and `betweenness`, where an edge's
            length is 1 over its size; and the `rank` by strength, from 1. Nine resamples in ten give a rank
            from `rank_lower` to `rank_upper`, and a strength from `strength_lower` to `strength_upper`.
        """
        check_count("resamples", resamples, least=0)
        table = centralities(self.mixture.precisions, self.variables)
        if not resamples:
            return table
        return table.join(self.stability(resamples, blocks=blocks, seed=seed, progress=progress).strengths)

    def stability(
        self, resamples: int = 100, *, blocks: Any = None, seed: int = 0, progress: bool = True
    ) -> Stability:
        """Refit bootstrap resamples at the selected subgroups and lambdas, and count what recurs.

        Parameters
        ----------
        resamples : int, default 100
            How many are drawn.
        blocks : int, Series or array of shape (samples,), optional
            For a time series, a number of consecutive rows or a label for each sample. A block is drawn
            whole.
        seed : int, default 0
            The same seed gives the same result.
        progress : bool, default True
            Show a bar if the work takes a while.

        Returns
        -------
        Stability
            How often the `edges`, `memberships` and `groups` recur, and the ranges of the `strengths`.
        """
        if not self.component.is_scale_mixture:
            raise InputError(f"Resamples are refitted by EM, and {self.component!r} has no scale_weights.")
        data, labels = self.training_data("resampling"), self.labels.to_numpy()
        blocks = from_obs(blocks, self.obs)
        return stability(
            data, self.component, self.solution, self.mixture, labels, resamples, blocks, seed, progress
        )

    def _checks(self) -> list[Finding]:
        return [
            checks.room(self.model, self.data, self.n_groups, self.notes),
            *(checks.rivals(self._rivals, len(self.variables))),
            checks.overlap(self._responsibilities, self.method.name == "svi", self.conjugate),
            checks.sample_size(self.conjugate.moments),
            *([] if self.draws is None else draw_findings(self.draws, self.draws.values)),
            checks.independence(self._responsibilities, self.data.values),
        ]

    def _review(self) -> tuple[list[str], list[str]]:
        warnings, remarks = notes_on(
            self.model, self.component, self.data.pilot(), self.mixture, self.order, self.lambdas
        )
        if (
            self.model.lambdas is None
            and (rival := nearest_rival(self._rivals, len(self.variables)))
            and rival.close
        ):
            remarks.append(rival.message)
        return warnings, remarks

    @property
    def _rivals(self) -> pd.DataFrame:
        """The candidates that could have won."""
        path = self.path
        return path if self.model.fusion else path[(path["groups"] == self.n_groups) | path["selected"]]

    def _draw(self, count: int, rng: np.random.Generator) -> Draws:
        self._require_posterior()
        return parameter_draws(self.conjugate, count, rng)

    def _export(self, draws: Draws, rng: np.random.Generator) -> Export:
        return export(self.data, self.component, self.mixture.loadings, self.order, draws, rng)

    def _simulate(self, draw: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        return simulate(self.data, self.component, self.mixture.loadings, draw, rng)

    def _held_out(self, side: dict[str, Any]) -> dict[str, Any]:
        return {"covariates": side.get("covariates")}

    def __repr__(self) -> str:
        pieces, p = self.data.pieces, len(self.variables)
        n = len(self.data.samples) if pieces is None else pieces.n_samples
        groups = counted(self.n_groups, "subgroup")
        return f"Mixture of Gaussian graphical models: {groups} in {n} samples of {p} variables"

    @property
    def _groups(self) -> pd.Index:
        return pd.RangeIndex(self.n_groups, name="group")

    @cached_property
    def _precisions(self) -> np.ndarray:
        return self.mixture.precisions / outer(self.data.scaling.spread)

    @cached_property
    def _responsibilities(self) -> np.ndarray:
        if self.remembered is not None:
            return self.remembered.responsibilities
        return training_memberships(self.data, self.component, self.mixture, self.order)

    @property
    def _uncertainty(self) -> Intervals:
        self._require_posterior()
        return Intervals(self.conjugate, self.order, self.data, self.draws)

    def _two(self, first: Any, second: Any) -> list[int]:
        groups = [self._group(first), self._group(second)]
        if groups[0] == groups[1]:
            raise InputError(f"Subgroup {groups[0]} was given twice.", "Give two different subgroups.")
        return groups

    def _require_posterior(self) -> None:
        if self.draws is None and not self.component.is_scale_mixture:
            raise InputError(
                f"{self.component!r} has no scale_weights, so there is no posterior in closed form.",
                Remedy("Fit with {method}, or with 'nuts'.", method="svi"),
            )

    def _new_rows(self, data: Any, covariates: Any) -> tuple[Rows, pd.Index]:
        data, covariates = self._new(data, covariates)
        values, samples = self.data.scaling.new_samples(data)
        design = self.data.design
        if design is None and covariates is not None:
            raise InputError("The fit used no covariates.", Remedy("Leave {covariates} out.", covariates=...))
        terms = None if design is None else design.matrix(samples, None, covariates)[:, 1:]
        rows = Rows(values, None, self.component, margins=self.data.margins, design=terms)
        if not rows.complete:
            check_marginals(rows.component, rows.shape[1])
        return rows, samples

    def _matrices(self, values: np.ndarray, name: str) -> xr.DataArray:
        import xarray as xr

        names = self.variables.to_numpy()
        coords = {"group": np.arange(self.n_groups), "row": names, "column": names}
        return xr.DataArray(values.copy(), coords, ("group", "row", "column"), name)
