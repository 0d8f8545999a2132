"""The loop that every closed-form solver shares: it owns stopping and non-finite values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

State = TypeVar("State")


@dataclass(frozen=True)
class Ascent(Generic[State]):
    state: State
    trace: tuple[float, ...]  # the objective after each sweep
    converged: bool

    @property
    def objective(self) -> float:
        return self.trace[-1]


def ascend(
    sweep: Callable[[State], tuple[State, float]],
    state: State,
    tolerance: float,
    max_sweeps: int,
    on_sweep: Callable[[], object] | None = None,
) -> Ascent[State]:
    """Repeat `sweep`, which returns the next state and its objective, until it gains less than `tolerance`.

    The tolerance is absolute: a change of units shifts a log density by a constant, which a relative
    rule would see and a difference does not. A non-finite sweep is discarded and ends the ascent.
    """
    trace: list[float] = []
    for _ in range(max_sweeps):
        candidate, objective = sweep(state)
        if not math.isfinite(objective):
            break
        state = candidate
        trace.append(objective)
        if on_sweep is not None:
            on_sweep()
        if len(trace) > 1 and abs(trace[-1] - trace[-2]) < tolerance:
            return Ascent(state, tuple(trace), converged=True)
    if not trace:
        raise FloatingPointError("The objective is not finite at the start.")
    return Ascent(state, tuple(trace), converged=False)
