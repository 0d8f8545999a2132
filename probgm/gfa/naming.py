"""The calls that help to say what a factor is, which `FactorFit` inherits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from probgm.core.fit import data_needed
from probgm.core.prediction import Prediction
from probgm.data.annotated import from_obs
from probgm.data.gene_sets import as_sets, check_overlap, membership
from probgm.errors import InputError, Message, Remedy, check_choice, check_count, warn
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Study
from probgm.gfa.posterior import labelled
from probgm.gfa.posterior.effects import ByView, effects
from probgm.gfa.posterior.enrichment import set_tests
from probgm.gfa.posterior.inclusion import inclusion
from probgm.gfa.settings import Settings
from probgm.inference.discoveries import with_discoveries
from probgm.inference.draws import Draws
from probgm.report.association import associations
from probgm.report.known import known_frame

SUBSTANTIAL = 0.01  # the share of a view's variance from which a factor matters
_MOST_ROWS = 2000  # enough for the residuals' correlations


class Naming(ABC):
    """Simpler factors, and what goes with each among the features and the samples."""

    if TYPE_CHECKING:
        model: Settings
        study: Study
        estimate: Estimate
        draws: Draws | None
        obs: pd.DataFrame | None

        @property
        def factor_names(self) -> pd.Index: ...
        @property
        def factors(self) -> pd.DataFrame: ...
        @property
        def loadings(self) -> ByView: ...
        @property
        def loading_sd(self) -> ByView: ...
        def signal(self) -> Prediction: ...
        def _dependence(self) -> Callable[[np.ndarray], np.ndarray] | None: ...

    def rotate(self, method: str = "varimax") -> Self:
        """The same fit, with its factors turned so that each loads on few features.

        Only factors that are active in the same views mix, as the data tell the others apart. Factors that a
        prior has named stay as they are. Predictions and scores do not change.

        Parameters
        ----------
        method : {"varimax"}, default "varimax"
            Kaiser's criterion, on the standardised loadings.

        Returns
        -------
        FactorFit
            With the factors numbered anew, by falling variance explained. Intervals take the rotation as
            given. `parameters` and `numpyro_guide()` stay in the basis that was fitted, as the prior does.

        Examples
        --------
        >>> views = pg.simulate_factors().views
        >>> fit = pg.GFA().fit(views)
        >>> fit.rotate("varimax").score(views) == fit.score(views)
        True
        """
        check_choice("method", method, ("varimax",))
        return self._rotated()

    def select(self, min_variance: float = SUBSTANTIAL, *, factors: Iterable[Any] | None = None) -> Self:
        """A fit with only the factors that matter. What the others explained counts as noise.

        Parameters
        ----------
        min_variance : float, default 0.01
            Keep a factor if it explains this fraction of the variance of at least one view.
        factors : list of str or int, optional
            Keep these instead, by name or by position from 0.

        Returns
        -------
        FactorFit
            The factors keep their names, order and loadings. Their values are inferred again under the
            smaller model, if the fit has its data. `elbo` and `trace` are still those of the whole fit.
        """
        if not isinstance(min_variance, Real) or not 0 <= min_variance < 1:
            raise InputError(f"min_variance must be a fraction, such as 0.01 for 1%, not {min_variance!r}.")
        if factors is None:
            kept = np.flatnonzero(self.estimate.variance_explained.max(axis=0) >= min_variance)
        else:
            wanted = [factors] if pd.api.types.is_scalar(factors) else factors
            names = [labelled.factor_name(self.factor_names, factor) for factor in wanted]
            kept = np.flatnonzero(self.factor_names.isin(names))
        return self if len(kept) == self.estimate.n_factors else self._selected(kept)

    def top_features(self, factor: Any, top: int = 10, view: str | None = None) -> pd.DataFrame:
        """The features that follow a factor most closely.

        Parameters
        ----------
        factor : str or int
            Its name, or its position from 0.
        top : int, default 10
            How many features to give.
        view : str, optional
            The view to look in; by default all.

        Returns
        -------
        DataFrame
            By (view, feature): the `loading` and its `sd` in the feature's units, and `standardised`, which
            is about the feature's correlation with the factor and by whose size the rows fall. Under a spike
            and slab there is `inclusion` too.
        """
        check_count("top", top)
        name, loadings = labelled.factor_name(self.factor_names, factor), self.loadings
        if view is not None:
            check_choice("view", view, loadings)
        standardised = labelled.standardised(loadings, self.estimate, self.study.codings)
        columns = {"loading": loadings, "sd": self.loading_sd, "standardised": standardised}
        columns |= {"inclusion": found} if (found := self._inclusion()) else {}
        parts = {
            each: pd.DataFrame({column: by_view[each][name] for column, by_view in columns.items()})
            for each in (loadings if view is None else [view])
        }
        table = pd.concat(parts, names=["view", "feature"])
        return table.sort_values("standardised", key=np.abs, ascending=False, kind="stable").head(top)

    @property
    def inclusion(self) -> ByView:
        """dict of DataFrame: by view, features by factors. Each loading's probability of the slab."""
        if not (found := self._inclusion()):
            raise InputError(
                "Inclusion probabilities belong to the factors of a spike and slab, as they were fitted.",
                "Fit with prior=pg.SpikeAndSlab() or pg.FeatureSets(sets), and do not rotate.",
            )
        return found

    @property
    def effects(self) -> ByView:
        """dict of DataFrame: by view, features by terms. The effects of the groups and covariates.

        They are in the units of the loadings: for one unit of a number, and for each level against the first
        in sorted order. The `intercept` is at those first levels and at zero. A term that others determine is
        NaN. `intervals("effects")` gives their uncertainty.
        """
        return self._effects()[0]

    def associate(
        self, metadata: Any, survival: Mapping[Any, Any] | None = None, fdr: float = 0.05, prob: float = 0.9
    ) -> pd.DataFrame:
        """Test each factor against each thing that is known of the samples.

        After a fit with `times` or `series`, the tests count the effective number of samples.

        Parameters
        ----------
        metadata : DataFrame, Series, file, or names of columns of `obs`
            Samples by variables, matched by sample name. Missing values are left out, variable by variable.
            Text and up to 12 whole numbers are categories. Constants and identifiers are skipped.
        survival : dict, optional
            Each column of censored times, with the column that is 1 where the event was seen. By default such
            pairs are told by their names, as `os_months` and `os_status` are; `{}` says that there are none.
        fdr : float, default 0.05
            The false discovery rate, over the whole table.
        prob : float, default 0.9
            The confidence of the intervals.

        Returns
        -------
        DataFrame
            One row for each `variable` and `factor`, by rising `p_value`, with `n` samples, `q_value` and
            `significant`. The `effect`, between `lower` and `upper`, is in the row's `measure`: a number's
            "correlation"; the "variance explained" by a category (adjusted R^2, with no interval); or the
            "hazard ratio" of the `event`, for one standard deviation of the factor in Cox's model.

        Examples
        --------
        >>> truth = pg.simulate_factors()
        >>> table = pg.GFA().fit(truth.views).associate(truth.factors["true1"])
        >>> table.loc[0, ["variable", "factor", "measure"]].tolist()
        ['true1', 'factor...', 'correlation']
        """
        factors = self.factors.loc[:, used := self.estimate.active.any(axis=0)]
        known = known_frame(from_obs(metadata, self.obs), factors.index, "metadata")
        dependence = self._dependence()
        return associations(
            factors, known, survival, fdr, prob, dependence and (lambda axes: dependence(axes)[used])
        )

    def enrichment(
        self, sets: Any, view: str | None = None, min_size: int = 5, fdr: float = 0.05
    ) -> pd.DataFrame:
        """Test whether the genes of each set load on each factor otherwise than the view's other genes do.

        Genes that correlate for any reason besides the factor count as fewer genes. So where ARD has spread
        one pathway over several factors, `rotate` first.

        Parameters
        ----------
        sets : dict of list of str, or path
            Each set's features by name, or a GMT file of them.
        view : str, optional
            The view to test; by default each that has the sets' features. A factor is tested where it is
            `active`.
        min_size : int, default 5
            A set needs this many of the view's features, and as many outside it.
        fdr : float, default 0.05
            The false discovery rate, over the whole table.

        Returns
        -------
        DataFrame
            One row for each `view`, `set` and `factor`, by rising `p_value`, with `q_value` and
            `significant`. The set has `size` features here, whose loadings are "up", "down" or "mixed" in
            `direction`. `mean_loading` is their mean standardised loading, `strength` their root mean square
            over the other features', and `correlation` their mean correlation given the factor.
        """
        sets, codings = as_sets(sets), self.study.codings
        check_count("min_size", min_size, least=2)
        if view is not None:
            check_choice("view", view, codings)
        features = {name: c.columns[c.fitted] for name, c in codings.items() if view in (None, name)}
        check_overlap(sets, features.values())
        members = {name: membership(sets, columns) for name, columns in features.items()}
        tested = {
            name: np.minimum(x.sum(axis=0), (~x).sum(axis=0)) >= min_size for name, x in members.items()
        }
        if not (views := [name for name in features if tested[name].any()]):
            raise InputError(
                f"No set has {min_size} of a view's features, and as many outside it.",
                Remedy("Lower {min_size}, or fit more features.", min_size=...),
            )
        tables, roots = [], self._correlation_roots(views)
        rows = self.study.n_samples - self.study.design.whitening.shape[1] - 2
        for name, active in zip(codings, self.estimate.active, strict=True):
            if name in views:
                loadings, freedom = self.estimate.standardised([name]), min(rows, len(features[name]) - 2)
                table = set_tests(
                    loadings[:, active], roots[name], members[name][:, tested[name]], max(freedom, 1)
                )
                labels = [[name], pd.Index(list(sets))[tested[name]], self.factor_names[active]]
                tables.append(
                    table.set_axis(pd.MultiIndex.from_product(labels, names=["view", "set", "factor"]))
                )
        return with_discoveries(pd.concat(tables).reset_index(), fdr)

    def _correlation_roots(self, views: Iterable[str]) -> dict[str, np.ndarray]:
        """By view, A with the features' correlations in A A': the factors' part, and the residuals'."""
        roots = {view: self.estimate.for_new_samples.standardised([view]) for view in views}
        if not self.study.samples.views:
            problem = (
                "This fit does not hold its data, so only the correlation that its factors explain counts."
            )
            warn(Message(problem, *data_needed("the rest", self.study.streamed is not None).remedies))
            return roots
        data, signal = labelled.training_views(self.study, with_wild=False), self.signal().mean
        rows = slice(None, None, -(-self.study.n_samples // _MOST_ROWS))
        for view, root in roots.items():
            columns = self.study.codings[view].columns[self.study.codings[view].fitted]
            residuals = data[view].iloc[rows][columns] - signal[view].iloc[rows][columns]
            if (weights := self.study.samples.views[view].weights) is not None:
                residuals = residuals.mul(np.sqrt(weights[rows]), axis=0)
            centred = (residuals - residuals.mean()).fillna(0).to_numpy()
            sizes = np.sqrt(np.maximum(1 - (root**2).sum(axis=1), 0) / (centred**2).sum(axis=0).clip(1e-300))
            roots[view] = np.hstack([root, (centred * sizes).T])
        return roots

    def _inclusion(self) -> ByView:
        found = inclusion(self.model.prior, self.study, self.estimate, self.draws)
        return found and labelled.unitless(found, self.study.codings, self.factor_names)

    def _effects(self) -> tuple[ByView, ByView]:
        return effects(self.estimate, self.study, sampled=self.draws is not None)

    @abstractmethod
    def _rotated(self) -> Self: ...

    @abstractmethod
    def _selected(self, kept: np.ndarray) -> Self: ...
