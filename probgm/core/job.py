"""`Job`: the arguments of one call of `fit`, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from probgm.errors import check_count
from probgm.inference.methods import Method
from probgm.inference.passes import Placement


@dataclass(frozen=True, eq=False)
class Job:
    """The arguments of one call of `fit`, as a model's `check`, `solve` and `refine` get them.

    Attributes
    ----------
    data : table or dict of tables
        As it was given.
    side : dict
        The side information by name, such as groups, as it was given.
    method : Method
        One of the model's `methods`, with its settings.
    seed : int
        For every random choice.
    init : Fit or None
        An earlier fit to start from.
    progress : bool
        Whether to show a bar.
    restarts : int
        How many starts to try.
    placement : Placement
        The devices and processes on which passes over the rows run.
    stream : bool
        Whether the rows are read in pieces.
    """

    data: Any
    side: Mapping[str, Any]
    method: Method
    seed: int = 0
    init: Any = None
    progress: bool = True
    restarts: int = 1
    placement: Placement = field(default_factory=Placement)
    stream: bool = False

    def __post_init__(self) -> None:
        check_count("seed", self.seed, least=0)
        check_count("restarts", self.restarts)
