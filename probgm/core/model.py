"""`Model`, and the one driver that fits any of them."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd

from probgm.core.fit import Fit
from probgm.core.job import Job
from probgm.data.annotated import from_obs, obs_of
from probgm.data.side import lined_up
from probgm.data.sources import reads_in_pieces
from probgm.data.views import Aligned, align, by_name, received
from probgm.errors import InputError, Message, warn
from probgm.inference.ascent import INTERRUPTED
from probgm.inference.diagnostics import convergence
from probgm.inference.methods import MAP, SVI, ClosedForm, Method, resolve_method
from probgm.inference.passes import Placement
from probgm.storage.settings import in_words

# The methods' own defaults suit a start from a closed-form fit, which is closer than is known here.
_FROM_AFAR: dict[Any, Method] = {kind.name: kind(steps=20_000, learning_rate=0.03) for kind in (SVI, MAP)}
_ONLY_THE_START = "It is the closed-form fit, from which the method or prior starts."


class Model(ABC):
    """A generative model, declared once in NumPyro and fitted by any method.

    Subclass it as a frozen dataclass of your settings, and write `declare`. That gives it "nuts", "svi" and
    "map", and a `CustomFit` with labelled intervals, a diagnosis, ArviZ, predictions, cross-validation, a
    report and a file. `prepare`, `solve`, `guide`, `tables` and `plots` are optional.

    Attributes
    ----------
    dims : dict of tuple of str
        For each site to report, the dimensions of the prepared data that label its axes. Convergence is
        judged on these sites, so leave out those that are identified only up to a symmetry. If it names no
        latent or deterministic site, all are reported.
    side_information : tuple of str
        The keyword arguments of `prepare` that have a value for each sample. Each arrives as a series or a
        frame in the order of the samples, and cross-validation splits it.

    Examples
    --------
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> class Means(pg.Model):
    ...     dims = {"mean": ("feature_y",)}
    ...
    ...     def declare(self, data):
    ...         mean = numpyro.sample("mean", dist.Normal(0, 10).expand([data.sizes["feature_y"]]).to_event())
    ...         with numpyro.plate("sample", data.sizes["sample"]):
    ...             numpyro.sample("y", dist.Normal(mean, 1).to_event(1), obs=data["y"].values)
    >>> y = pd.DataFrame({"a": [1.0, 2, 3], "b": [5.0, 7, 9]})
    >>> Means().fit({"y": y}, method="map").intervals("mean")["mean"].round().to_dict()
    {'a': 2.0, 'b': 7.0}
    """

    dims: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    side_information: ClassVar[tuple[str, ...]] = ()

    @property
    def methods(self) -> tuple[str, ...]:
        """tuple of str: the methods that can fit this model. The first is the default."""
        return ("closed_form",) * (type(self).solve is not Model.solve) + ("nuts", "svi", "map")

    def fit(
        self,
        data: Any,
        /,
        *,
        method: str | Method | None = None,
        seed: int = 0,
        init: Any = None,
        progress: bool = True,
        **side: Any,
    ) -> Fit:
        """Prepare the data, and find the posterior.

        Parameters
        ----------
        data : table or dict of tables
            For `prepare`. A table is a frame, an array or a file, with samples in rows.
        method : str or Method, optional
            One of `methods`, or its object such as `pg.NUTS(draws=1000)`. By default it is the first.
        seed : int, default 0
            The same seed gives the same result.
        init : Fit or dict of ndarray, optional
            An earlier fit, or values for some sites, to start from.
        progress : bool, default True
            Show a bar if the work takes a while.
        **side
            Side information, for `prepare`.

        Returns
        -------
        CustomFit
            Draws from the posterior, and all that follows from them.
        """
        try:
            inspect.signature(self.prepare).bind(data, **side)
        except TypeError as error:
            raise InputError(
                f"{type(self).__name__}.fit {error}.", "Its side information is for `prepare`."
            ) from None
        chosen = self.methods[0] if method is None else method
        chosen = _FROM_AFAR.get(chosen, chosen) if isinstance(chosen, str) else chosen
        return self._drive(data, self._aligned(data, side), chosen, seed, init, progress)

    def prepare(self, data: Any, /, training: Any = None) -> Any:
        """Check the data, and put them in the form that `declare` takes.

        An override should call this, and add what it learns from the training data, such as means. Variables
        without the dimension `sample` are saved with the fit, and the others only with `include_data=True`.

        Parameters
        ----------
        data : table or dict of tables
            Frames, arrays or files, whose rows are matched by sample name. A lone table is called `data`.
        training : xarray.Dataset, optional
            For new samples, what this returned for the training samples. Columns are then matched with those
            by name, and a table that is not given is all NaN.

        Returns
        -------
        xarray.Dataset
            For each table a variable of its name, with dimensions (`sample`, `feature_<name>`) and NaN for
            missing values.
        """
        from probgm.core.dataset import as_dataset

        return as_dataset(data, training)

    @abstractmethod
    def declare(self, data: Any, /) -> Any:
        """The model as a NumPyro program.

        Parameters
        ----------
        data : xarray.Dataset
            What `prepare` returned. An observed site's first axis is the samples.

        Returns
        -------
        Any
            Whatever a larger model that calls this one may need.
        """

    def check(self, job: Job) -> None:  # noqa: B027 (it is optional)
        """Refuse what this model cannot do, before any work, by raising an `InputError`.

        Parameters
        ----------
        job : Job
            The arguments of `fit`.
        """

    def solve(self, data: Any, job: Job, /) -> Fit | None:
        """A fast solver of the model's own. It becomes "closed_form", and the other methods start from it.

        Parameters
        ----------
        data : xarray.Dataset
            What `prepare` returned.
        job : Job
            The arguments of `fit`.

        Returns
        -------
        Fit or None
            Make it with `pg.CustomFit.from_draws`. None if the model has no solver.
        """
        return None

    def refine(self, data: Any, start: Any, job: Job, /) -> Fit:
        """Run the job's method on the declaration.

        Parameters
        ----------
        data : xarray.Dataset
            What `prepare` returned.
        start : Fit or None
            What `solve` returned.
        job : Job
            The arguments of `fit`.

        Returns
        -------
        Fit
            The method's posterior.
        """
        from probgm.core.methods import by_gradient

        return by_gradient(self, data, job.init if start is None else start, job)

    def guide(self, data: Any) -> Any:
        """The guide that this class's `refine` uses for "svi", unless `pg.SVI` names another.

        Parameters
        ----------
        data : xarray.Dataset
            What `prepare` returned.

        Returns
        -------
        callable or None
            Anything that `pg.SVI(guide=...)` takes, or None for `AutoNormal`.
        """
        return None

    def tables(self, fit: Any) -> dict[str, pd.DataFrame]:
        """Results of your own, for a `CustomFit`'s `tables()` and report.

        Parameters
        ----------
        fit : CustomFit
            A fit of this model.

        Returns
        -------
        dict of DataFrame
            By name. They come before the intervals of the sites in `dims`.
        """
        return {}

    def plots(self, fit: Any) -> dict[str, Callable[[Any], Any]]:
        """Plots of your own, for a `CustomFit`'s `plot.<name>()` and report.

        Parameters
        ----------
        fit : CustomFit
            A fit of this model.

        Returns
        -------
        dict of callable
            By name, functions that draw on the Matplotlib axes that they are given.
        """
        return {}

    def _aligned(self, data: Any, side: Mapping[str, Any]) -> dict[str, Any]:
        """The side information in the order of the samples, as cross-validation gives it."""
        given = {
            name: from_obs(side[name], obs_of(data))
            for name in self.side_information
            if side.get(name) is not None
        }
        if not given:
            return dict(side)
        (aligned := align(data)).check_order(**given)
        return {**side, **{name: lined_up(values, aligned.samples, name) for name, values in given.items()}}

    def _for_folds(self, data: Any) -> tuple[Model, Aligned]:
        """The data as numbers, and the model with whatever all their folds must agree on."""
        return self, align(data)

    def _refines(self, job: Job) -> bool:
        """Whether there is more to do after `solve`."""
        return not isinstance(job.method, ClosedForm)

    def _drive(
        self,
        data: Any,
        side: Mapping[str, Any],
        method: str | Method | None,
        seed: int,
        init: Any,
        progress: bool,
        restarts: int = 1,
        stream: bool | None = False,
        device: Any = None,
        precision: str = "float64",
        sharded: bool = False,
        reading: Mapping[str, Any] | None = None,
    ) -> Any:
        """Check, prepare, solve, refine and warn. Ctrl-C leaves the best closed-form fit so far.

        With `reading`, the options of `received`, files and AnnData are opened here and not by `prepare`.
        """
        chosen = resolve_method(
            self.methods[0] if method is None else method,
            self.methods,
            in_words(self),
        )
        placement = Placement.of(device, precision, sharded)
        job = Job(data, side, chosen, seed, init, progress, restarts, placement)
        self.check(job)
        data = data if reading is None else received(data, **reading)
        obs = obs_of(data)
        side = {name: from_obs(x, obs) if name in self.side_information else x for name, x in side.items()}
        stream = reads_in_pieces(by_name(data).values(), stream, sharded)
        job = replace(job, data=data, side=side, stream=stream)
        if stream:  # only the opened data tell
            self.check(job)

        with placement.shards.together():
            prepared = self.prepare(data, **side, **({"shards": placement.shards} if stream else {}))
            fit = self.solve(prepared, job)
        if self._refines(job) and not (fit and fit.interrupted):
            try:
                fit = self.refine(prepared, fit, job)
            except KeyboardInterrupt:
                if fit is None:
                    raise
                fit = replace(fit, run=replace(fit.run, converged=False, interrupted=True))
        if fit is None:
            raise InputError(
                f"{type(self).__name__}.solve gave no fit.", "Return one, or use another method."
            )

        own, remarks = ([], []) if fit.interrupted else fit._review()
        warnings = [*fit.notes, *own]
        if fit.interrupted:
            warnings.insert(0, Message(INTERRUPTED, *[_ONLY_THE_START] * self._refines(job)))
        elif not fit.converged:
            warnings.insert(len(fit.notes), convergence(False, fit.method).message)
        for message in warnings:
            warn(message)
        reading = {name: value for name, value in (reading or {}).items() if value is not None}
        return replace(fit, notes=(*warnings, *remarks), obs=copy(obs), reading=reading)
