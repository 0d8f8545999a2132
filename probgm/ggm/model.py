"""`MixtureGGM`: the model's settings, and what can be done with them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probgm.core.fit import Run
from probgm.core.job import Job
from probgm.data.annotated import Layer
from probgm.data.shards import Shards
from probgm.data.views import is_several
from probgm.errors import InputError, Remedy, listed
from probgm.ggm.components import check_component, check_marginals
from probgm.ggm.data.dataset import MixtureData
from probgm.ggm.data.prepare import prepare
from probgm.ggm.em.rows import Rows
from probgm.ggm.lambdas import Grid, Lambdas, Thresholds
from probgm.ggm.result import MixtureFit
from probgm.ggm.selection.solve import base_objective, factor_range, find_solution, first_shape, rescaled
from probgm.ggm.settings import Settings
from probgm.ggm.simulate import SimulatedMixture, simulate_mixture
from probgm.inference.methods import SVI, ClosedForm, Method
from probgm.inference.progress import progress_bar
from probgm.priors.penalties import MCP, check_penalty


@dataclass(frozen=True)
class MixtureGGM(Settings):
    """A mixture of Gaussian graphical models with a fusion penalty: subgroups, each with a sparse network.

    Parameters
    ----------
    max_groups : int, default 6
        The most subgroups there may be; with `fusion=False`, how many there are.
    penalty : Penalty, default MCP()
        For every term: `MCP()`, `SCAD()`, `Lasso()` or your own.
    lambdas : sequence of float, Lambdas or Grid, optional
        (l1, l2, l3) for the means, the edges and fusion, with l4 for sharing as an optional fourth; or a
        `Grid` of them. By default they are chosen from the data.
    share_edges : bool, default True
        Whether subgroups may borrow evidence for an edge from each other. The strength is chosen from the
        data, zero included, unless `lambdas` gives it.
    scale : bool, default True
        Standardise the columns. Results are in the original units either way.
    fusion : bool or "means", default True
        False fits exactly `max_groups` subgroups, and "means" compares only their means.
    criterion : {"mdl", "ebic", "bic", "holdout"}, default "mdl"
        A minimum description length, the extended BIC, the plain one, or the likelihood of a quarter of the
        samples.
    transform : {"power", "rank", False}, optional
        An increasing transform of each column: learned with the subgroups, to normal scores, or none. By
        default a column gets a learned one if that pays for itself.
    base_priors : bool, default True
        Weak proper priors on weights, means and precisions. False is the published objective.
    search : {"thorough", "published"}, default "thorough"
        With `lambdas` given, "published" starts from k-means alone.
    refit : bool, default True
        With `lambdas` given, refit the fused subgroups without the fusion term.
    tolerance : float, default 1e-8
        The last ascent ends when a sweep gains less than this many nats for each sample and variable.
    max_sweeps : int, default 1000
        The most sweeps of that ascent.
    components : {"student", "gaussian"} or Component, optional
        The distribution of a subgroup, given its mean and precision matrix. Student's degrees of freedom are
        learned. By default the criterion chooses between the two.
    hidden_factors : int, optional
        The number of common causes that the networks are conditional on. By default the criterion chooses.
    discrete : bool, optional
        Whether binary, ordinal and zero-inflated columns get latent variables. By default they do.
    edge_weights : DataFrame or array, optional
        Prior knowledge, as a factor on each edge's penalty: 0 keeps an edge in, 1 is neutral and infinity
        keeps it out. Give a symmetric matrix, or a frame with the columns `source`, `target` and `weight`.

    Notes
    -----
    With `lambdas` given, the objective is as written: `transform`, `components`, `hidden_factors` and
    `discrete` are then off unless they are set.

    Examples
    --------
    >>> fit = pg.MixtureGGM().fit(pg.simulate_mixture((150, 100), 10).data)
    >>> fit.n_groups, fit.precisions.shape
    (2, (2, 10, 10))
    """

    @classmethod
    def published(cls, max_groups: int = 6, grid: Grid | None = None) -> MixtureGGM:
        """The objective and search of Ren, Zhang, Zhang and Ma (2022).

        Parameters
        ----------
        max_groups : int, default 6
            The number of components that fusion starts from.
        grid : Grid, optional
            By default that of their example, `Grid.published()`.

        Returns
        -------
        MixtureGGM
            With MCP, starts from k-means and the plain BIC, and without scaling, sharing or base priors.
        """
        return cls(
            max_groups,
            MCP(),
            grid or Grid.published(),
            share_edges=False,
            scale=False,
            criterion="bic",
            base_priors=False,
            search="published",
        )

    def fit(  # type: ignore[override]
        self,
        data: Any,
        *,
        labels: Any = None,
        covariates: Any = None,
        layer: Layer = None,
        highly_variable: bool | None = None,
        method: str | Method | None = None,
        seed: int = 0,
        restarts: int = 1,
        init: MixtureFit | None = None,
        progress: bool = True,
        stream: bool | None = None,
        device: Any = None,
        precision: str = "float64",
        sharded: bool = False,
    ) -> MixtureFit:
        """Find the subgroups and their networks.

        Ctrl-C returns the best fit so far, marked as unconverged.

        Parameters
        ----------
        data : table
            Samples by variables, as a frame, an array, an AnnData or a file. NaN is a missing value. The
            next two arguments may name columns of `.obs`.
        labels : Series, dict or array of shape (samples,), optional
            The subgroups of some or all samples, with None, NaN or -1 where unknown.
        covariates : DataFrame, Series or array, optional
            Numbers and categories, such as age and batch, whose effects on the means all subgroups share.
        layer : str or dict of str, optional
            Of an AnnData, the layer to fit in place of X, or "raw"; by view, if they differ. New samples are
            read from it too.
        highly_variable : bool, optional
            Fit only the features that `.var["highly_variable"]` flags. By default, where it exists.
        method : str or Method, optional
            "closed_form"; or "svi", "map", "nuts" or their objects, which go on from there. By default it is
            the first of `methods`.
        seed : int, default 0
            The same seed gives the same result.
        restarts : int, default 1
            How many times each kind of start is drawn.
        init : MixtureFit, optional
            An earlier fit of the same variables, to start from as well.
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
        MixtureFit
            The subgroups, by falling weight, with their means and networks in the data's units.
        """
        return self._drive(
            data,
            {"labels": labels, "covariates": covariates},
            method,
            seed,
            init,
            progress,
            restarts,
            stream,
            device,
            precision,
            sharded,
            {"layer": layer, "highly_variable": highly_variable},
        )

    def check(self, job: Job) -> None:
        check_penalty(self.penalty)
        if isinstance(job.method, SVI) and job.method.summed_out:
            raise InputError(
                "A mixture's labels are always summed out.", Remedy("Leave {summed_out} out.", summed_out=...)
            )
        if job.stream:
            self._check_streamable(job)
        if job.init is not None and (
            not isinstance(job.init, MixtureFit) or job.init.n_groups > self.max_groups
        ):
            raise InputError(f"init must be an earlier mixture fit with at most {self.max_groups} subgroups.")
        if job.placement.devices and not isinstance(self.component, Hashable):
            raise InputError("A component must be hashable to be compiled.", "Make it a frozen dataclass.")
        if (self._refines(job) or job.placement.devices) and not self.component.is_conjugate:
            from probgm.ggm.declaration import check_traceable

            check_traceable(self.component)

    def solve(self, data: MixtureData, job: Job, /) -> MixtureFit:
        if self._refines(job) and len(latent := data.margins.levels.latent):
            raise InputError(
                f"The method {job.method.name!r} cannot fit the latent variables of these discrete or "
                f"censored columns: {listed(data.scaling.variables[latent])}.",
                Remedy("Use {method}.", method="closed_form"),
                Remedy("Or take them as continuous with {discrete}.", discrete=False),
            )
        in_memory = job.data if data.pieces is None else data.pieces.pilot
        start = None
        if job.init is not None:
            covariates = None if job.init.data.design is None else job.side["covariates"]
            start = job.init.predict_proba(in_memory, covariates=covariates).to_numpy().T
        with progress_bar("Subgroups", job.progress, unit="candidate") as bar:
            rng = np.random.default_rng(job.seed)
            solution = find_solution(self, data, rng, job.restarts, start, bar.update, job.placement)
        assert solution.shape is not None
        component, data = solution.shape.component, replace(data, margins=solution.shape.margins)
        if not self.component.is_scale_mixture:
            component, solution = self.component, rescaled(solution, Rows.of(data, self.component))
        mixture = solution.state.distinct(solution.objective).mixture.absorbed
        order = mixture.heaviest_first
        run = Run(ClosedForm(), solution.trace, solution.converged, solution.interrupted)
        return MixtureFit(
            self, data, solution, mixture.take(order), order, component, run=run, notes=data.warnings
        )

    def refine(self, data: MixtureData, start: MixtureFit, job: Job, /) -> MixtureFit:
        from probgm.ggm.methods.refine import refine

        mixture, run, draws = refine(
            Rows.of(start.data, start.component), start.solution, start.conjugate, job
        )
        order = mixture.heaviest_first
        return replace(start, mixture=mixture.take(order), order=order, run=run, draws=draws)

    def declare(self, data: Any, labels: Any = None) -> dict[str, Any]:
        """Run the NumPyro program with `max_groups` components. Call it inside your own.

        Nothing is searched. Without fixed lambdas it uses the middle of the grid, or the default search's
        first thresholds, and no part that the criterion would choose. `fit.numpyro_model()` has all that a
        fit selected.

        Parameters
        ----------
        data, labels
            As for `fit`. `data` may also be what `prepare` returned.

        Returns
        -------
        dict
            The latent variables on the modelled scale: `weights` (groups,), `means` (groups, variables) and
            `precisions` (groups, variables, variables).
        """
        from probgm.ggm.declaration import declare

        data = self.prepare(data, labels)
        rows = replace(first_shape(self, data)[0], component=self._searched_component)
        (n, p), k = rows.values.shape, max(self.max_groups, rows.n_classes)
        if self.lambdas is None:
            lambdas = Thresholds.universal(p, self.share_edges).lambdas(n, k)
        else:
            lambdas = self.lambdas if isinstance(self.lambdas, Lambdas) else self.grid.centre
        if not self.fusion or rows.labels is not None:
            lambdas = replace(lambdas, fusion=0)
        alike = rows.independent().take([0] * k)
        objective = base_objective(self, rows, data).at(lambdas, alike, rows.expect(alike)[0])
        return declare(replace(rows, component=self.component), k, objective, factor_range(self, n, p).least)

    def simulate(
        self, sizes: Sequence[int] | None = None, n_variables: int = 20, *, seed: int = 0, **design: Any
    ) -> SimulatedMixture:
        """Draw data with known subgroups and networks, and this model's component and hidden factors.

        Parameters
        ----------
        sizes, n_variables, seed, **design
            As for `pg.simulate_mixture`. By default there are 200 samples in each of three subgroups, or of
            `max_groups` if that is fewer or there is no fusion.

        Returns
        -------
        SimulatedMixture
            The `data`, and the true `labels`, `means` and `precisions`.
        """
        if sizes is None:
            sizes = [200] * (min(self.max_groups, 3) if self.fusion else self.max_groups)
        parts: dict[str, Any] = {"component": self.component, "hidden_factors": self.hidden_factors or 0}
        return simulate_mixture(sizes, n_variables, seed=seed, **parts | design)

    def _check_streamable(self, job: Job) -> None:
        method = job.method
        for option, chosen in (
            (f"The method {method.name!r}", not isinstance(method, ClosedForm)),
            ("A fit with covariates", job.side["covariates"] is not None),
            ("The held-out criterion", self.criterion == "holdout"),
        ):
            if chosen:
                raise InputError(
                    f"{option} needs the data in memory, and these rows are read in pieces.",
                    Remedy(
                        "Load them in one process with {stream}, or take a subset of the rows.", stream=False
                    ),
                )

    def prepare(
        self, data: Any, labels: Any = None, shards: Shards | None = None, covariates: Any = None
    ) -> MixtureData:
        """Check and scale a table, and set aside the columns on which a mixture would degenerate.

        Parameters
        ----------
        data, labels
            As for `fit`.
        shards : Shards, optional
            Stream the data if this is given.
        covariates
            As for `fit`.

        Returns
        -------
        MixtureData
            The data on the modelled scale, for `declare`.
        """
        if is_several(data) and not isinstance(data, list | tuple):
            raise InputError("This model takes one table.", "Join the views side by side.")
        check_penalty(self.penalty)
        if not isinstance(data, MixtureData):
            data = prepare(data, labels, covariates, self, shards)
        check_component(self.component, len(data.scaling.kept))
        if not (self.component.is_conjugate or (data.complete and not data.margins.levels)):
            check_marginals(self.component, len(data.scaling.kept))
        return data
