"""What a report holds. All of it is plain text and frames: only the page's template knows of HTML."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Plot:
    name: str  # of its file, on the command line
    caption: str
    draw: Callable[[], Any]  # returns the axes


class Plotter:
    """Makes `Plot`s of a fit's `plot` methods, without importing matplotlib before one is drawn."""

    def __init__(self, fit: Any) -> None:
        self._plots = cache(lambda: fit.plot)  # one object, so that the networks share one layout

    def __call__(
        self, method: str, caption: str, *arguments: Any, suffix: object = None, **options: Any
    ) -> Plot:
        name = method if suffix is None else f"{method}_{suffix}"
        return Plot(name, caption, lambda: getattr(self._plots(), method)(*arguments, **options))


@dataclass(frozen=True, eq=False)
class Table:
    caption: str
    frame: pd.DataFrame
    number_format: str = ".2f"


Block = str | Plot | Table


@dataclass
class Report:
    title: str
    findings: list[str]
    sections: dict[str, list[Block]]
    notes: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def plots(self) -> list[Plot]:
        return [block for blocks in self.sections.values() for block in blocks if isinstance(block, Plot)]


def in_words(names: Iterable[object], most: int = 5) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    words = [str(name) for name in names]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
