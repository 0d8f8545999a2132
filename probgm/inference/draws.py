"""Posterior draws, whichever method made them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from probgm.errors import InputError

MOST_VALUES = 250_000_000  # 2 GB


@dataclass(frozen=True, eq=False)
class Draws:
    values: Mapping[str, np.ndarray]  # each (chains, draws, ...)
    approximation: str  # in words, the distribution that they come from
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)  # a sampler's, each (chains, draws)
    pareto_k: float | None = None  # of a variational posterior
    corrected: bool = False  # they were widened afterwards, so single intervals do not rest on what k judges

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = next(iter(self.values.values())).shape[:2]
        return chains, draws

    def pooled(self, name: str) -> np.ndarray:
        """One variable with the chains end to end."""
        values = self.values[name]
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    def thinned(self, most: int) -> Draws:
        """At most about `most` draws in each chain, evenly spaced."""
        if most >= self.shape[1]:
            return self
        kept = np.linspace(0, self.shape[1] - 1, most).round().astype(int)
        values, stats = ({name: x[:, kept] for name, x in part.items()} for part in (self.values, self.stats))
        return replace(self, values=values, stats=stats)

    def map(self, function: Callable[[dict[str, np.ndarray]], Mapping[str, Any]]) -> dict[str, np.ndarray]:
        """The arrays that `function` makes of each draw, as (chains, draws, ...)."""
        results: dict[str, np.ndarray] = {}
        for index, draw in zip(np.ndindex(self.shape), self, strict=True):
            made = function(draw)
            if not results:
                check_memory(math.prod(self.shape), sum(map(np.size, made.values())))
                results = {name: np.empty((*self.shape, *np.shape(x))) for name, x in made.items()}
            for name, x in made.items():
                results[name][index] = x
        return results

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        for index in np.ndindex(self.shape):
            yield {name: values[index] for name, values in self.values.items()}


def check_memory(n_draws: int, values_each: int) -> None:
    if n_draws * values_each > MOST_VALUES:
        raise InputError(
            f"{n_draws} draws of this fit would take {8e-9 * n_draws * values_each:.1f} GB, and the limit is "
            "2 GB.",
            f"Ask for at most {MOST_VALUES // values_each} in all.",
        )
