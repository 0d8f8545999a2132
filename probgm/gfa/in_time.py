"""What a factor fit says of time, which `FactorFit` inherits."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from probgm.core.prediction import Prediction
from probgm.data.timeline import Timeline
from probgm.errors import InputError
from probgm.gfa.cavi.dynamics import Dynamics
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.data.study import Samples, Study
from probgm.priors.autoregression import autocorrelations
from probgm.priors.smooth import WHEN, Kernel


class Interpolation(NamedTuple):
    """The factors and the views at some times, as `fit.interpolate` returns them.

    Attributes
    ----------
    factors, factor_sd : DataFrame
        Samples by factors: the posterior means and sds.
    views : Prediction
        By view, the `mean` and `sd` of a new value, samples by features, in the data's units.
    """

    factors: pd.DataFrame
    factor_sd: pd.DataFrame
    views: Prediction

    @property
    def mean(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: that of `views`."""
        return self.views.mean

    @property
    def sd(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: that of `views`."""
        return self.views.sd


class InTime(ABC):
    """The results of a fit that was given `times` or `series`."""

    if TYPE_CHECKING:
        study: Study
        estimate: Estimate

        @property
        def factor_names(self) -> pd.Index: ...

    @property
    def times(self) -> pd.DataFrame:
        """DataFrame, by sample: its `series`, and its time or coordinates."""
        return self._timeline.frame().set_axis(self.study.samples.names)

    @property
    def timescales(self) -> pd.Series:
        """Series, by factor: the distance at which its correlation falls by a factor of e; 0 if it is white.

        It is in the units of `times`: days for dates, and rows if there were only `series`.
        """
        return self.processes["timescale"]

    @property
    def processes(self) -> pd.DataFrame:
        """DataFrame, by factor: the `timescale`, `smooth`, `likeness` and `power` of `pg.SmoothFactors`.

        What does not apply, to a white factor or to one series, is NaN.
        """
        several, dynamics = len(self._timeline.labels) > 1 and len(self._timeline.axes) == 1, self._dynamics()
        kernels = Kernel(*(np.zeros((4, len(self.factor_names))) if dynamics is None else dynamics.kernels.T))
        smooth = kernels.smooth > 0
        columns = {
            "timescale": np.exp(kernels.log_timescale) * smooth,
            "smooth": kernels.smooth,
            "likeness": np.where(smooth & several, kernels.likeness, np.nan),
            "power": np.where(smooth, kernels.power, np.nan),
        }
        return pd.DataFrame(columns, self.factor_names, copy=True)

    @property
    def noise_autocorrelation(self) -> dict[str, pd.DataFrame]:
        """dict of DataFrame: by Gaussian view, features by lags, up to the order that was chosen for it.

        A view whose noise is white has one lag, of zeros.
        """
        _, dynamics, tables = self._timeline, self._dynamics(factors=False), {}
        for m, (name, coding) in enumerate(self.study.codings.items()):
            if coding.family.conjugate:
                if dynamics is None or not len(partials := dynamics.partials[m]):
                    partials = np.zeros((1, len(coding.fitted)))
                lags, values = pd.RangeIndex(1, len(partials) + 1, name="lag"), autocorrelations(partials)
                tables[name] = pd.DataFrame(values.T, coding.columns[coding.fitted], lags)
        return tables

    def interpolate(
        self,
        times: Any,
        series: Any = None,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
    ) -> Interpolation:
        """The factors and every view at any times, from the training samples around them.

        Parameters
        ----------
        times : Series, DataFrame or array
            Like those of the fit. A series or a frame names the results' rows.
        series : Series, array or one label, optional
            Each one's series. For a label that the fit does not know, or none where it had several, the
            result is that of a new series: what all have in common.
        groups, covariates, offsets : optional
            Each one's own, if the fit used them. Without `offsets`, counts are at the typical depth.

        Returns
        -------
        Interpolation
            `factors` and `factor_sd`, and the views' `mean` and `sd`.

        Examples
        --------
        >>> fit = pg.GFA().fit(pg.simulate_factors().views, times=np.arange(100))
        >>> fit.interpolate([10.5, 11.5]).mean["view1"].shape
        (2, 20)
        """
        training, times = self._timeline, times if np.ndim(times) else [times]
        names = (
            times.index
            if isinstance(times, pd.Series | pd.DataFrame)
            else pd.RangeIndex(len(times), name="sample")
        )
        if not len(names):
            raise InputError("There are no times to interpolate at.")
        if series is None or pd.api.types.is_scalar(series):
            alone = training.labels[0] if len(training.labels) == 1 else "a new series"
            series = np.full(len(names), alone if series is None else series, object)
        return self._interpolated(self.study.unobserved(names, groups, covariates, offsets, times, series))

    @property
    def _timeline(self) -> Timeline:
        if self.study.timeline is None:
            raise InputError("This fit takes its samples as independent.", WHEN)
        return self.study.timeline

    def _dynamics(self, factors: bool = True) -> Dynamics | None:
        return self.estimate.dynamics

    @abstractmethod
    def _interpolated(self, samples: Samples) -> Interpolation: ...
