"""`GFA`: the model's settings, and what can be done with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from probgm.data.shards import Shards
from probgm.data.sources import reads_in_pieces
from probgm.data.views import by_name
from probgm.errors import InputError, check_choice, check_count, check_positive, listed, warn
from probgm.gfa.cavi.estimate import Estimate
from probgm.gfa.cavi.solve import FIRST_BOUND, find_solution
from probgm.gfa.data.coding import LIKELIHOODS
from probgm.gfa.data.prepare import prepare
from probgm.gfa.data.study import Study
from probgm.gfa.posterior.checks import warnings_on
from probgm.gfa.posterior.near_duplicates import near_copies, with_copies_completed
from probgm.gfa.result import FactorFit, Run
from probgm.inference.ascent import INTERRUPTED
from probgm.inference.methods import SVI, ClosedForm, Method, resolve_method
from probgm.inference.passes import Placement
from probgm.inference.progress import progress_bar
from probgm.priors.ard import ARD
from probgm.priors.base import Prior, ScaleMixture
from probgm.priors.noise import GammaNoise

if TYPE_CHECKING:
    from probgm.gfa.simulate import SimulatedFactors

MAX_FACTORS = 1000


@dataclass(frozen=True)
class GFA:
    """Group factor analysis: which hidden factors tie several views of the same samples together.

    Args:
        max_factors: The most factors there may be. Without it the bound starts at 10 and doubles until
            some are left unused, up to 160.
        prior: On the loadings: `ARD()`, or another `Prior`.
        noise: `GammaNoise()` has a precision for each feature, `GammaNoise(per="view")` one for each view.
        likelihoods: "bernoulli" or "poisson" for the views that are not Gaussian, by name.
        scale: Standardise the Gaussian features. Results are in the original units either way.
        intercept: Infer the means, and the effects of groups and covariates. False subtracts their
            least-squares values, and takes those as known.
        tolerance: The fit ends when a sweep gains less than this many nats for each cell, counting a
            million cells at most.
        max_sweeps: The longest climb.
    """

    max_factors: int | None = None
    prior: Prior = ARD()  # noqa: RUF009 (a prior is immutable)
    noise: GammaNoise = GammaNoise()  # noqa: RUF009
    likelihoods: Mapping[str, str] = field(default_factory=dict, hash=False)
    scale: bool = True
    intercept: bool = True
    tolerance: float = 1e-6
    max_sweeps: int = 2000

    def __post_init__(self) -> None:
        if self.max_factors is not None:
            check_count("max_factors", self.max_factors, most=MAX_FACTORS)
        check_count("max_sweeps", self.max_sweeps)
        check_positive("tolerance", self.tolerance)
        for name in ("scale", "intercept"):
            check_choice(name, getattr(self, name), (True, False))
        if not isinstance(self.prior, Prior):
            raise InputError(
                f"prior must be an instance of a pg.Prior, such as pg.ARD(), not {self.prior!r}."
            )
        if not isinstance(self.noise, GammaNoise):
            raise InputError(f"noise must be a pg.GammaNoise(), not {self.noise!r}.")
        if not isinstance(self.likelihoods, Mapping | None):
            raise InputError("Give likelihoods by view, such as {'mutations': 'bernoulli'}.")
        likelihoods = {str(view): kind for view, kind in (self.likelihoods or {}).items()}
        object.__setattr__(self, "likelihoods", likelihoods)
        for view, kind in likelihoods.items():
            check_choice(f"The likelihood of view {view!r}", kind, LIKELIHOODS)
        if not self.intercept and set(likelihoods.values()) - {"gaussian"}:
            raise InputError("Binary and count views cannot be centred. Use intercept=True with them.")

    @classmethod
    def published(cls, max_factors: int | None = None) -> "GFA":
        """The model of Virtanen, Klami, Khan and Kaski (2012): vague priors, and one noise level a view."""
        vague = 1e-14
        return cls(
            max_factors, ARD(vague, vague), GammaNoise(vague, vague, "view"), scale=False, intercept=False
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether every view is, so that the factors can be summed out."""
        return self.noise.is_gaussian and set(self.likelihoods.values()) <= {"gaussian"}

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that can fit this model."""
        if type(self.noise).precision is not GammaNoise.precision:
            return ("nuts",)  # the updates and the guides assume the Gamma
        closed_form = isinstance(self.prior, ScaleMixture) and self.noise.is_gaussian
        gibbs = type(self.prior) is ARD and self.is_gaussian
        return ("closed_form",) * closed_form + ("svi", "map", "nuts") + ("gibbs",) * gibbs

    def fit(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        method: str | Method = "closed_form",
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

        Args:
            views: A dict of frames, arrays or files, each samples by features; or a MuData. Rows are
                matched by sample name, and NaN is a missing value.
            groups: Each sample's batch or run. Every group has its own means.
            covariates: Samples by known variables, whose effects the factors should not absorb.
            offsets: Each sample's depth or size factor for the count views, or a dict of them by view.
            method: "closed_form"; or "svi", "map", "nuts", "gibbs" or their objects, which go on from there.
            seed: The same seed gives the same result.
            restarts: Fits to choose the best from. All but the first start at random.
            init: An earlier fit of the same features, to start from.
            progress: Show a bar if the work takes a while.
            stream: Read the rows in pieces, and never copy them whole. By default that is done for large
                memory maps, HDF5 and Zarr arrays and sparse matrices.
            device: "gpu", "tpu", "cpu" or a JAX device, for the closed-form passes over the rows.
            precision: Of the arithmetic on that device: "float64" or "float32".
            sharded: Every process of a `jax.distributed` job makes this call, with its own rows.
        """
        method = resolve_method(method, self.methods, "GFA with this prior, noise and likelihoods")
        if isinstance(method, SVI) and method.summed_out and not self.is_gaussian:
            raise InputError("The factors can be summed out only where every view is Gaussian.")
        if isinstance(method, SVI) and method.guide and method.batch_size and not method.summed_out:
            raise InputError("Minibatches with a guide of your own need pg.SVI(summed_out=True).")
        check_count("seed", seed, least=0)
        check_count("restarts", restarts)
        placement = Placement.of(device, precision, sharded)
        stream = reads_in_pieces(by_name(views).values(), stream, sharded)
        refined = not isinstance(method, ClosedForm) or type(self.prior) is not ARD
        if stream and refined:
            raise InputError(
                "Only the closed-form fit under pg.ARD() can read rows in pieces. For other methods and "
                "priors, load the data in one process with stream=False, or take a subset of the rows."
            )

        def closed_form(views: Any) -> FactorFit:
            with placement.shards.together():
                study = self._prepare(
                    views, groups, covariates, offsets, placement.shards if stream else None
                )
                start = None if init is None else _start_at(self, init, study)
                with progress_bar("Factors", progress and not placement.shards.index, unit="sweep") as bar:
                    rng = np.random.default_rng(seed)
                    found = find_solution(self, study, rng, restarts, start, bar.update, placement)
            return FactorFit(self, study, found.reported, Run.of(method, found), mean_field=found)

        fit = closed_form(views)
        copies = [] if fit.interrupted else near_copies(fit)
        if (completed := with_copies_completed(fit, copies)) is not None:
            fit = closed_form(completed)
            copies = near_copies(fit)
        interrupted = fit.interrupted
        if refined and not interrupted:
            from probgm.gfa.methods.refine import refine

            try:
                fit = refine(fit, seed, progress)
            except KeyboardInterrupt:
                interrupted = True
        if interrupted:
            fit = replace(fit, run=replace(fit.run, method=ClosedForm(), converged=False, interrupted=True))
            stage = ("It is the closed-form fit under ARD, from which the method or prior starts.",) * refined
            notes = (" ".join((INTERRUPTED, *stage)), *fit.study.notes)
        else:
            notes = warnings_on(fit, copies)
        for message in notes:
            warn(message)
        return replace(fit, notes=notes)

    def declare(
        self,
        views: Any,
        *,
        groups: Any = None,
        covariates: Any = None,
        offsets: Any = None,
        summed_out: bool = False,
    ) -> dict[str, Any]:
        """The NumPyro program with `max_factors` factors. Call it inside your own; it returns its latents."""
        from probgm.gfa.declaration import declare

        study = self._prepare(views, groups, covariates, offsets)
        return declare(self, study, self.max_factors or FIRST_BOUND, summed_out)

    def simulate(
        self,
        n_samples: int = 100,
        n_features: Sequence[int] | Mapping[str, int] = (20, 15),
        *,
        seed: int = 0,
        **design: Any,
    ) -> "SimulatedFactors":
        """Views with known factors, and this model's likelihoods. `design` goes to `pg.simulate_factors`."""
        from probgm.gfa.simulate import simulate_factors

        return simulate_factors(n_samples, n_features, likelihoods=self.likelihoods, seed=seed, **design)

    def _prepare(
        self, views: Any, groups: Any, covariates: Any, offsets: Any, shards: Shards | None = None
    ) -> Study:
        """Given `shards`, be it one process, the rows are left where they are."""
        # Only a feature's own precision can grow without bound to explain its copy.
        given = views, self.likelihoods, groups, covariates, offsets, self.scale, self.noise.per == "feature"
        return prepare(*given, shards)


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
            raise InputError(f"init has no loadings for {listed(unknown)} of view {name!r}. Fit without it.")
        mean = loadings[name].loc[wanted].to_numpy()[:, :count] / scale[:, None]
        noise = (scale / sd[old.columns.get_indexer(wanted)]) ** 2
        views[name] = replace(init.estimate.views[name], mean=np.pad(mean, ((0, 0), (terms, 0))), noise=noise)
    return Estimate(views, init.estimate.activity[:, :count])
