"""Both models as scikit-learn estimators, for pipelines and searches. They need the extra `sklearn`."""

from dataclasses import fields, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from probgm.data.names import numbered
from probgm.data.views import split_views
from probgm.errors import optional
from probgm.gfa.data.prepare import MIN_SAMPLES as LEAST_FOR_FACTORS
from probgm.gfa.model import GFA
from probgm.ggm.data.prepare import MIN_SAMPLES as LEAST_FOR_SUBGROUPS
from probgm.ggm.model import MixtureGGM

optional("sklearn", "sklearn", "probgm.estimators")

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class _Estimator(BaseEstimator):
    _takes_sparse = False

    def score_samples(self, X: Any) -> np.ndarray:
        """Each sample's log predictive density, in nats.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New samples, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        data = self._new(X)
        return self.fit_.score_samples(data).to_numpy()

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, which a search maximises.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New samples, with NaN for missing values.
        y : ignored

        Returns
        -------
        float
        """
        data = self._new(X)
        return self.fit_.score(data)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self._takes_sparse
        return tags

    def _fit(self, model: Any, X: Any, **least: int) -> None:
        """A parameter that is None keeps the model's own default."""
        names = {field.name for field in fields(model)}
        model = replace(
            model, **{k: x for k, x in self.get_params(deep=False).items() if k in names and x is not None}
        )
        data, seed = self._checked(X, **least), self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        self.fit_ = model.fit(
            data, method=self.method, seed=int(seed), restarts=self.restarts, progress=False
        )

    def _new(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._checked(X, reset=False)

    def _checked(self, X: Any, **options: Any) -> Any:
        X = validate_data(
            self,
            X,
            dtype=float,
            accept_sparse=self._takes_sparse and "csr",
            ensure_all_finite="allow-nan",
            **options,
        )
        names = getattr(self, "feature_names_in_", numbered(X.shape[1]))
        return pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=names)


class GroupFactorAnalysis(TransformerMixin, _Estimator):
    """`pg.GFA` as a transformer, from the views side by side to their factors.

    Parameters
    ----------
    max_factors : int, optional
        The most factors there may be. The data decide how many there are.
    views : sequence, Series or dict, optional
        Each column's view, as `pg.split_views` takes it. By default there is one, called `view1`.
    prior, noise, likelihoods, factor_prior, scale : optional
        As for `pg.GFA`.
    method, restarts : optional
        As for its `fit`.
    random_state : int, RandomState or None, default 0
        Its seed.

    Attributes
    ----------
    fit_ : FactorFit
        With every result, plot and diagnostic.
    components_ : ndarray of shape (n_components_, n_features_in_)
        The loadings, in the features' units, and 0 for a column that was not fitted.
    n_components_ : int
        How many factors were found.

    Examples
    --------
    >>> from probgm.estimators import GroupFactorAnalysis
    >>> X = pd.concat(pg.simulate_factors(100, (20, 15)).views.values(), axis=1)
    >>> GroupFactorAnalysis(views=["a"] * 20 + ["b"] * 15).fit_transform(X).shape
    (100, 7)
    """

    _takes_sparse = True

    def __init__(
        self,
        max_factors: int | None = None,
        *,
        views: Any = None,
        prior: Any = None,
        noise: Any = None,
        likelihoods: Any = None,
        factor_prior: Any = None,
        scale: bool = True,
        method: Any = None,
        restarts: int = 1,
        random_state: Any = 0,
    ) -> None:
        self.max_factors, self.views, self.prior, self.noise = max_factors, views, prior, noise
        self.likelihoods, self.factor_prior, self.scale = likelihoods, factor_prior, scale
        self.method, self.restarts, self.random_state = method, restarts, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the factors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With NaN for missing values.
        y : ignored

        Returns
        -------
        GroupFactorAnalysis
        """
        self._fit(GFA(), X, ensure_min_samples=LEAST_FOR_FACTORS)
        names = getattr(self, "feature_names_in_", numbered(self.n_features_in_))
        self.components_ = pd.concat(self.fit_.loadings.values()).reindex(names, fill_value=0).to_numpy().T
        self.n_components_ = self.fit_.n_factors
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The samples' factors, as posterior means.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With NaN for missing values, or for whole views.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
        """
        data = self._new(X)
        return self.fit_.transform(data).to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The factors' names.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked against those that were fitted.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # for its check
        return self.fit_.factor_names.to_numpy(object)

    def _checked(self, X: Any, **options: Any) -> Any:
        table = super()._checked(X, **options)
        return {"view1": table} if self.views is None else split_views(table, self.views)


class GraphicalMixture(_Estimator):
    """`pg.MixtureGGM` with the methods of scikit-learn's `GaussianMixture`.

    Parameters
    ----------
    max_groups : int, default 6
        The most subgroups there may be; with `fusion=False`, how many there are.
    penalty, lambdas, fusion, share_edges, criterion, components, hidden_factors, discrete, scale : optional
        As for `pg.MixtureGGM`.
    column_transform : optional
        Its `transform`, which scikit-learn would take for a method.
    method, restarts : optional
        As for its `fit`.
    random_state : int, RandomState or None, default 0
        Its seed.

    Attributes
    ----------
    fit_ : MixtureFit
        With the networks, and every other result, plot and diagnostic.
    labels_ : ndarray of shape (n_samples,)
        Each training sample's subgroup.
    n_components_ : int
        How many subgroups were found.

    Examples
    --------
    >>> from probgm.estimators import GraphicalMixture
    >>> GraphicalMixture().fit(pg.simulate_mixture((150, 100), 10).data).n_components_
    2
    """

    def __init__(
        self,
        max_groups: int = 6,
        *,
        penalty: Any = None,
        lambdas: Any = None,
        fusion: Any = True,
        share_edges: bool = True,
        criterion: str = "mdl",
        components: Any = None,
        column_transform: Any = None,
        hidden_factors: int | None = None,
        discrete: bool | None = None,
        scale: bool = True,
        method: Any = None,
        restarts: int = 1,
        random_state: Any = 0,
    ) -> None:
        self.max_groups, self.penalty, self.lambdas, self.fusion = max_groups, penalty, lambdas, fusion
        self.share_edges, self.criterion, self.components = share_edges, criterion, components
        self.column_transform, self.hidden_factors, self.discrete = column_transform, hidden_factors, discrete
        self.scale, self.method, self.restarts, self.random_state = scale, method, restarts, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the subgroups and their networks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With NaN for missing values.
        y : ignored

        Returns
        -------
        GraphicalMixture
        """
        model = MixtureGGM(transform=self.column_transform)
        self._fit(model, X, ensure_min_samples=LEAST_FOR_SUBGROUPS, ensure_min_features=2)
        self.labels_, self.n_components_ = self.fit_.labels.to_numpy(), self.fit_.n_groups
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and give each sample's subgroup.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.fit(X).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Each sample's most probable subgroup.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each sample's probability of each subgroup.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
        """
        data = self._new(X)
        return self.fit_.predict_proba(data).to_numpy()

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), estimator_type="density_estimator")
