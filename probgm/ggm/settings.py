"""The settings of the mixture, which the declaration and every method read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from probgm.core.model import Model
from probgm.errors import InputError, Remedy, check_choice, check_count, check_positive
from probgm.ggm.components import COMPONENTS, GAUSSIAN, Component
from probgm.ggm.edge_weights import as_triples
from probgm.ggm.lambdas import Grid, Lambdas
from probgm.priors.penalties import MCP, Penalty

MAX_GROUPS = 50


@dataclass(frozen=True)
class Settings(Model):
    """The fields of `MixtureGGM`, checked, and what follows from them alone."""

    max_groups: int = 6
    penalty: Penalty = MCP()  # noqa: RUF009 (a penalty is immutable)
    lambdas: Sequence[float] | Lambdas | Grid | None = None
    share_edges: bool = True
    scale: bool = True
    fusion: bool | Literal["means"] = True
    criterion: Literal["mdl", "ebic", "bic", "holdout"] = "mdl"
    transform: Literal["power", "rank", False] | None = None
    base_priors: bool = True
    search: Literal["thorough", "published"] = "thorough"
    refit: bool = True
    tolerance: float = 1e-8
    max_sweeps: int = 1000
    components: str | Component | None = None
    hidden_factors: int | None = None
    discrete: bool | None = None
    edge_weights: Any = field(default=None, repr=False)
    side_information = ("labels", "covariates")

    def __post_init__(self) -> None:
        check_count("max_groups", self.max_groups, most=MAX_GROUPS)
        check_count("max_sweeps", self.max_sweeps, least=2)
        check_positive("tolerance", self.tolerance)
        for name in ("share_edges", "scale", "base_priors", "refit"):
            check_choice(name, getattr(self, name), (True, False))
        check_choice("fusion", self.fusion, (True, False, "means"))
        check_choice("criterion", self.criterion, ("mdl", "ebic", "bic", "holdout"))
        check_choice("transform", self.transform, (None, False, "power", "rank"))
        check_choice("discrete", self.discrete, (None, True, False))
        if self.hidden_factors is not None:
            check_count("hidden_factors", self.hidden_factors, least=0)
        object.__setattr__(self, "edge_weights", as_triples(self.edge_weights))
        check_choice("search", self.search, ("thorough", "published"))
        if not isinstance(self.penalty, Penalty):
            raise InputError(
                f"penalty must be pg.MCP(), pg.SCAD(), pg.Lasso() or an instance of your own pg.Penalty, "
                f"not {self.penalty!r}."
            )
        if not isinstance(self.components, Component) and self.components not in [None, *COMPONENTS]:
            raise InputError(
                "components must be 'student', 'gaussian' or an instance of your own pg.Component, "
                f"not {self.components!r}."
            )
        if self.lambdas is None:
            if self.search == "published" or not self.refit:
                remedy = Remedy("Give {lambdas}, such as pg.Grid.published().", lambdas=...)
                raise InputError("The published search and fits without a refit need lambdas.", remedy)
            return
        if not isinstance(self.lambdas, Lambdas | Grid):
            if np.asarray(self.lambdas, object).shape not in ((3,), (4,)):
                raise InputError(
                    "lambdas must be three numbers (means, edges, fusion), four with sharing, or a pg.Grid, "
                    f"not {self.lambdas!r}."
                )
            object.__setattr__(self, "lambdas", tuple(self.lambdas))
        if any(self.grid.sharing or ()) and not self.share_edges:
            remedy = Remedy("Leave it out, or use {share_edges}.", share_edges=True)
            raise InputError("The lambdas have a strength for sharing, but edges are not shared.", remedy)

    @property
    def grid(self) -> Grid:
        """Grid: the given lambdas as a grid, which for fixed ones has a single point."""
        given = self.lambdas
        if given is None:
            raise InputError("This model builds its grids from the data.", "See the fit's `path` for them.")
        if isinstance(given, Grid):
            return given
        if isinstance(given, Lambdas):
            given = (given.means, given.edges, given.fusion, given.sharing)
        return Grid([given[0]], [given[1]], [given[2]], given[3:] or None, extend=False)

    @property
    def component(self) -> Component:
        """Component: the distribution of a subgroup that `components` stands for, before any learning."""
        given = self.components or "gaussian"
        return COMPONENTS[given] if isinstance(given, str) else given

    @property
    def chooses_parts(self) -> bool:
        """bool: whether the criterion decides the parts left at None. Given lambdas leave them out."""
        return self.lambdas is None and self.component.is_scale_mixture

    @property
    def models_levels(self) -> bool:
        """bool: whether ordinal columns and point masses get latent variables."""
        return self.chooses_parts if self.discrete is None else self.discrete

    @property
    def methods(self) -> tuple[str, ...]:
        """tuple of str: the methods that can fit this model. The first is the default."""
        by_map = ("map",) * self.refit  # a gradient cannot hold fused components equal
        return ("closed_form",) * self.component.is_scale_mixture + ("svi", *by_map, "nuts")

    @property
    def _searched_component(self) -> Component:
        """The one under which EM selects the subgroups and edges."""
        return self.component if self.component.is_scale_mixture else GAUSSIAN
