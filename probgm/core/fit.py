"""`Fit`: what every fitted model has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from probgm import registry
from probgm.core.validation import Split, cross_validate
from probgm.data.annotated import from_obs, obs_of
from probgm.data.views import received_anew
from probgm.errors import InputError, Remedy, check_choice, check_count
from probgm.inference.diagnostics import Diagnosis, Finding, convergence
from probgm.inference.draws import Draws
from probgm.inference.export import Export, refitted_loo, to_arviz
from probgm.inference.methods import Method

_LOO_DRAWS = 500
_NO_POINTWISE = "This fit has no log likelihood for each sample. Use its cross_validate."


@dataclass(frozen=True, eq=False)
class Run:
    """How the method that made a fit fared."""

    method: Method
    trace: np.ndarray
    converged: bool
    interrupted: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Fit[Settings](ABC):
    """A fitted model: its intervals, diagnosis, draws for ArviZ, tables, plots, report and file.

    Fits are immutable, and are made by a model's `fit` or by `pg.load`.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    notes : tuple of str
        What was warned of while fitting, and other remarks on the data.
    obs : DataFrame or None
        The `.obs` of the AnnData or MuData that was fitted, whose columns `color=` can name. It is not saved.
    reading : dict
        The `layer` and `highly_variable` that `fit` was given, if any.
    kind : str
        The name of this kind of fit in saved files.
    run, draws
        Internal: the method's outcome, and its draws on the modelled scale if it made any.
    """

    model: Settings
    _: KW_ONLY
    run: Run
    draws: Draws | None = None
    notes: tuple[str, ...] = ()
    obs: pd.DataFrame | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    kind: ClassVar[str]

    @property
    def method(self) -> Method:
        """Method: the method that made the fit, with its settings, such as `pg.NUTS(draws=500)`."""
        return self.run.method

    @property
    def trace(self) -> np.ndarray:
        """ndarray of shape (steps,): the objective after each sweep, step or draw, chain after chain."""
        return self.run.trace.copy()

    @property
    def converged(self) -> bool:
        """bool: whether the objective stopped rising or, for a sampler, whether R-hat is below 1.05."""
        return self.run.converged

    @property
    def interrupted(self) -> bool:
        """bool: whether Ctrl-C ended the fit, which is then the best so far."""
        return self.run.interrupted

    @property
    @abstractmethod
    def quantities(self) -> tuple[str, ...]:
        """tuple of str: what `intervals` can be asked for."""

    @property
    @abstractmethod
    def parameters(self) -> dict[str, np.ndarray]:
        """dict of ndarray: values for the sites of `numpyro_model()`, to start other tools at."""

    @abstractmethod
    def numpyro_model(self) -> Callable[[], Any]:
        """The declaration, bound to the training data, for any NumPyro tool.

        Returns
        -------
        callable
            A NumPyro model of no arguments.
        """

    def intervals(self, what: str | None = None, prob: float = 0.9) -> pd.DataFrame:
        """Central posterior intervals for every entry of one quantity.

        Parameters
        ----------
        what : str, optional
            One of `quantities`; by default the first.
        prob : float, default 0.9
            The probability inside each interval.

        Returns
        -------
        DataFrame
            One row for each entry, indexed by its labels (such as view, feature and factor), with the columns
            `mean`, `sd`, `lower` and `upper` in the quantity's own units.

        Examples
        --------
        >>> fit = pg.GFA().fit(pg.simulate_factors().views)
        >>> table = fit.intervals("loadings", prob=0.8)
        >>> list(table.index.names), list(table.columns)
        (['view', 'feature', 'factor'], ['mean', 'sd', 'lower', 'upper'])
        """
        what = self.quantities[0] if what is None else what
        check_choice("what", what, self.quantities)
        return self._intervals(what, prob)

    def diagnose(self) -> Diagnosis:
        """Whether to trust the fit and what to try, in plain words.

        Returns
        -------
        Diagnosis
            One finding for each check. Print it, or ask it whether the fit is `trustworthy`.
        """
        findings = [convergence(self.converged, self.method), *self._checks()]
        said = {finding.message for finding in findings}
        return Diagnosis((*findings, *(Finding("data", "caution", n) for n in self.notes if n not in said)))

    def to_arviz(self, draws: int = 500, seed: int = 0) -> Any:
        """Posterior draws for ArviZ, with their labels and in the data's units.

        Parameters
        ----------
        draws : int, default 500
            The most draws in each chain.
        seed : int, default 0
            The same seed gives the same draws.

        Returns
        -------
        xarray.DataTree
            `posterior` has (chain, draw, ...) variables, and
            its `attrs["approximation"]` says where they come from. A sampler adds `sample_stats`. A fit that
            holds its data adds `log_likelihood`, `observed_data` and `posterior_predictive`, the last cut to
            the first draws that fit in 200 MB.
        """
        check_count("draws", draws)
        rng = _generator(seed)
        kept = self._draw(draws, rng) if self.draws is None else self.draws.thinned(draws)
        return to_arviz(kept, self._export(kept, rng))

    def simulate(self, seed: int = 0) -> Any:
        """A data set from the posterior predictive distribution, as large as the training data.

        Parameters
        ----------
        seed : int, default 0
            The same seed gives the same data.

        Returns
        -------
        DataFrame or dict of DataFrame
            Samples by features in the data's names and units: a dict where the model takes several tables.
        """
        rng = _generator(seed)
        draws = self.draws or self._draw(1, rng)
        index = tuple(rng.integers(draws.shape))
        return self._simulate({name: x[index] for name, x in draws.values.items()}, rng)

    @abstractmethod
    def score_samples(self, data: Any, /) -> pd.Series:
        """Each new sample's log predictive density.

        Parameters
        ----------
        data : table or dict of tables
            New samples, as for the model's `fit`.
        **side
            Their side information, where the model takes any.

        Returns
        -------
        Series
            By sample, in nats, of the values that it has in the data's own units.
        """

    @abstractmethod
    def score(self, data: Any, /) -> float:
        """The mean log predictive density of new samples.

        Parameters
        ----------
        data : table or dict of tables
            New samples, as for the model's `fit`.
        **side
            Their side information, where the model takes any.

        Returns
        -------
        float
            In nats a sample. Higher is better.
        """

    def cross_validate(self, data: Any, folds: int = 5, **options: Any) -> pd.DataFrame:
        """Cross-validate this fit's model, fitted by this fit's method.

        Parameters
        ----------
        data : table or dict of tables
            As for the model's `fit`.
        folds : int, default 5
            How many there are.
        **options
            For `pg.cross_validate`.

        Returns
        -------
        DataFrame
            For each fold, its number of `samples` and their mean log predictive density, `score`.
        """
        return cross_validate(self.model, data, folds, **{"method": self.method, **self.reading, **options})

    def loo(
        self, data: Any, refits: int = 50, *, seed: int = 0, progress: bool = True, **options: Any
    ) -> Any:
        """Leave-one-out cross-validation for `az.compare`, by refitting where importance sampling fails.

        It fails for most samples once each has many features, and `az.loo` alone is then far too hopeful.

        Parameters
        ----------
        data : table or dict of tables
            The training data, as they were given to the model's `fit`.
        refits : int, default 50
            The most fits to make. If more samples need one, they are dealt into this many folds.
        seed : int, default 0
            The same seed gives the same result.
        progress : bool, default True
            Show a bar if the work takes a while.
        **options
            For the model's `fit`, with the side information that it had.

        Returns
        -------
        arviz.ELPDData
            With a value for each sample. One that was refitted has a Pareto k of 0.
        """
        check_count("refits", refits, least=2)
        split, rng = (
            Split.of(self.model, data, None, {"method": self.method, **self.reading, **options}),
            _generator(seed),
        )
        kept = self._draw(_LOO_DRAWS, rng) if self.draws is None else self.draws.thinned(_LOO_DRAWS)
        export = self._export(kept, rng)
        if export.log_likelihood is None:
            raise data_needed("leave-one-out") if not export.observed else InputError(_NO_POINTWISE)
        places = split.samples.get_indexer(pd.Index(export.coords["observation"]))
        if (places < 0).any():
            raise InputError("These are not the samples that were fitted.", "Give the training data.")
        parts = export.log_likelihood(kept).values()
        total = sum((x.reshape(*kept.shape, len(places), -1).sum(axis=3) for x in parts), np.zeros(()))

        def exact(failed: np.ndarray) -> np.ndarray:
            fold_of, densities = np.full(len(split.samples), -1), np.empty(len(split.samples))
            fold_of[places[failed]] = rng.permutation(len(failed)) % refits
            for rows, scores in split.scores(fold_of, "score_samples", seed, progress):
                densities[rows] = scores
            return densities[places[failed]]

        by_sample = Export({"total": total.sum(axis=2)}, export.coords, {"y": ["observation"]})
        return refitted_loo(to_arviz(kept, by_sample._replace(log_likelihood=lambda _: {"y": total})), exact)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The main results, each to be written with its index.

        Returns
        -------
        dict of DataFrame
            By name. They are the tables that the command line writes.
        """
        return registry.output(self.kind, "summary").tables(self)

    def summary(self) -> str:
        """The fit at a glance.

        Returns
        -------
        str
            A headline, a small table and the fit's notes, to be printed.
        """
        lines = [repr(self), "", *registry.output(self.kind, "summary").lines(self)]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    @property
    def plot(self) -> Any:
        """object: its methods draw the fit's plots, as `fit.plot.<name>(ax=None)`, and return the axes."""
        return registry.output(self.kind, "plots").Plots(self)

    def report(self, path: str | PathLike[str] = "report.html", *, color: Any = None, **options: Any) -> Path:
        """Write one HTML page that needs no other file: the findings, diagnostics, figures and settings.

        Parameters
        ----------
        path : str or path, default "report.html"
            The file to write.
        color : Series, DataFrame, file, or names of columns of `obs`, optional
            Known labels or measurements of the samples to compare the results with, a column for each.
        **options
            Those of the model's own report. For GFA, `coordinates` gives each feature's voxel, as
            `fit.plot.brain` takes them; `survival` names the censored times in `color`, as for `associate`;
            and `gene_sets` adds their `enrichment`. For the mixture, `fdr` adds its `edge_tests`.

        Returns
        -------
        Path
            Where the page is.
        """
        from probgm.report.write import write_report

        return write_report(self, path, color=color, **options)

    def save(self, path: str | PathLike[str], include_data: bool = False) -> None:
        """Write one netCDF file, for `pg.load`, xarray or R.

        Parameters
        ----------
        path : str or path
            The file to write. If saving fails, a file that was there stays whole.
        include_data : bool, default False
            Save the training data too, which some calls on the loaded fit need.
        """
        from probgm.storage import save

        save(self, path, include_data)

    def _repr_html_(self) -> str:
        caption, table = registry.output(self.kind, "summary").glance(self)
        text = "".join(f"<p>{escape(line)}</p>" for line in (repr(self), *self.notes, caption) if line)
        return text + table.to_html(max_rows=20, max_cols=12, float_format="{:.3f}".format)

    def _new(self, data: Any, *side: Any) -> tuple[Any, ...]:
        """New samples, read as the training samples were, and their side information."""
        data = received_anew(data, self.reading.get("layer"))
        obs = obs_of(data)
        return data, *(from_obs(values, obs) for values in side)

    # What a kind of fit writes, for the methods above and the fit driver to call.

    @abstractmethod
    def _intervals(self, what: str, prob: float) -> pd.DataFrame: ...

    @abstractmethod
    def _checks(self) -> Iterable[Finding]:
        """All but convergence and the notes."""

    def _review(self) -> tuple[list[str], list[str]]:
        """What to warn of at the end of fitting, and what only to note."""
        return [], []

    def _draw(self, count: int, rng: np.random.Generator) -> Draws:
        """One chain from the posterior, for a method that left no draws."""
        raise NotImplementedError

    @abstractmethod
    def _export(self, draws: Draws, rng: np.random.Generator) -> Export: ...

    @abstractmethod
    def _simulate(self, draw: Mapping[str, np.ndarray], rng: np.random.Generator) -> Any: ...

    def _held_out(self, side: dict[str, Any]) -> dict[str, Any]:
        """What `score` is to take, of held-out samples' share of the side information that `fit` took."""
        return side


def data_needed(purpose: str, streamed: bool = False) -> InputError:
    """The error for a call that needs the training data, on a fit that does not hold them."""
    if streamed:
        return InputError(
            f"The training data are needed in memory for {purpose}, and this fit read them in pieces.",
            Remedy("Fit with {stream}, or work on a subset of the rows.", stream=False),
        )
    remedy = Remedy(
        "Save the fit with {include_data}, or give its command --include-data.", include_data=True
    )
    return InputError(f"The training data are needed for {purpose}.", remedy)


def _generator(seed: int) -> np.random.Generator:
    check_count("seed", seed, least=0)
    return np.random.default_rng(seed)
