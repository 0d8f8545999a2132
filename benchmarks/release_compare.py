"""How two records of `release_record.py` differ."""

from typing import Any, NamedTuple

import numpy as np

ERRORS = 3.0  # the most Monte Carlo standard errors, as a root mean square over an array's entries
ERRORS_OF_FEW = 8.0  # the same for a few entries, whose standard error has few degrees of freedom
FEW = 20
FLIPS = 0.02  # the share of a sampled fit's labels that may change although no other seed changed any
# Loadings and factors are left out, as two seeds may order or rotate them differently.
IDENTIFIED = [f"intervals.{what}.mean" for what in ("signal", "noise", "edges", "means", "weights")]


class Difference(NamedTuple):
    name: str
    size: float
    unit: str  # "relative", "standard errors" or "posterior sds"; otherwise what is wrong
    flagged: bool

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.unit}"
            if np.isnan(self.size)
            else f"{self.name}: {self.size:.2g} {self.unit}"
        )


def comparable(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether they have one shape and kind, and the same values that are not finite."""
    if ours.shape != theirs.shape or ours.dtype.kind != theirs.dtype.kind:
        return False
    if ours.dtype.kind != "f":
        return True
    return np.array_equal(*(np.where(np.isfinite(x), 0, x) for x in (ours, theirs)), equal_nan=True)


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def exactly(name: str, ours: np.ndarray | None, theirs: np.ndarray | None, tolerance: float) -> Difference:
    """For numbers, the largest difference over the other copy's largest magnitude."""
    if ours is None or theirs is None:
        return Difference(name, np.nan, "only in the other copy" if ours is None else "only here", True)
    if not comparable(ours, theirs):
        return Difference(name, np.nan, "another shape, type or pattern of missing values", True)
    if ours.dtype.kind != "f":
        if not (at := np.flatnonzero(ours != theirs)).size:
            return Difference(name, 0.0, "relative", False)
        return Difference(name, np.nan, f"{at.size} differ, as {ours[at[0]]} for {theirs[at[0]]}", True)
    ours, theirs = ours[np.isfinite(ours)], theirs[np.isfinite(theirs)]
    size = np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=1e-6)
    return Difference(name, size, "relative", size > tolerance)


def statistically(name: str, ours: np.ndarray | None, seeds: list[Any], tolerance: float) -> Difference:
    """Against the other copy's seeds, whose spread is the Monte Carlo error."""
    exact = exactly(name, ours, seeds[0], tolerance)
    if not exact.flagged:
        return exact
    if any(seed is None for seed in seeds):
        return exact._replace(flagged=all(seed is None for seed in seeds))
    if not all(comparable(seed, seeds[0]) for seed in seeds):
        return Difference(name, np.nan, "its shape depends on the seed", False)
    if ours is None or not comparable(ours, seeds[0]):
        return exact
    if ours.dtype.kind != "f":
        usual = max(np.mean(seed != seeds[0]) for seed in seeds)
        return exact._replace(flagged=np.mean(ours != seeds[0]) > FLIPS + 2 * usual)
    ours, runs = ours[np.isfinite(ours)], np.array(seeds)[:, np.isfinite(ours)]
    error = root_mean_square(runs.std(axis=0, ddof=1)) * np.sqrt(1 + 1 / len(runs))
    if error <= tolerance * root_mean_square(runs):
        return exact
    size = root_mean_square(ours - runs.mean(axis=0)) / error
    return Difference(name, size, "standard errors", size > (ERRORS if ours.size > FEW else ERRORS_OF_FEW))


def in_posterior_sds(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> list[Difference]:
    """How far the intervals' means moved, as a root mean square. It is reported, and never flagged."""
    found = []
    for name in ours.keys() & theirs.keys():
        if name in IDENTIFIED and comparable(ours[name], theirs[name]):
            sd = theirs[name.removesuffix("mean") + "sd"]
            size = root_mean_square((ours[name] - theirs[name])[sd > 0] / sd[sd > 0]) if any(sd > 0) else 0.0
            found.append(Difference(name, size, "posterior sds", False))
    return found


def compare(ours: dict[str, Any], theirs: dict[str, Any], tolerance: float) -> list[Difference]:
    """A difference for each result of either record."""
    records = {"here": ours, "in the other copy": theirs}
    if failed := {where: each["error"] for where, each in records.items() if "error" in each}:
        return [Difference(f"failed {where}", np.nan, error, True) for where, error in failed.items()]
    exact, sampled, seeds = ours["exact"], ours["sampled"][0], theirs["sampled"]
    return [
        *(exactly(n, exact.get(n), theirs["exact"].get(n), tolerance) for n in exact | theirs["exact"]),
        *(statistically(n, sampled.get(n), [s.get(n) for s in seeds], tolerance) for n in sampled | seeds[0]),
        *in_posterior_sds(sampled, seeds[0]),
    ]
