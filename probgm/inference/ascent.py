"""The loop that every closed-form solver shares: it owns stopping, interrupts and non-finite values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from probgm.errors import Message, Remedy

INTERRUPTED = Message(
    "The fit was interrupted.", Remedy("This is the best so far: pass it as {init} to go on.", init=...)
)


@dataclass(frozen=True)
class Ascent[State]:
    """The state that an ascent reached, and how it got there."""

    state: State
    trace: tuple[float, ...]  # the objective after each sweep
    converged: bool

    @property
    def objective(self) -> float:
        return self.trace[-1]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during an ascent, with the sweeps that were finished. Uncaught, it is Ctrl-C as usual."""

    def __init__(self, ascent: Ascent[Any]) -> None:
        super().__init__()
        self.ascent = ascent


def ascend[State](
    sweep: Callable[[State], tuple[State, float]],
    state: State,
    tolerance: float,
    max_sweeps: int,
    on_sweep: Callable[[], object] | None = None,
    start: float | None = None,
) -> Ascent[State]:
    """Repeat `sweep`, which returns the next state and its objective, until it gains less than `tolerance`.

    The tolerance is absolute: a change of units shifts a log density by a constant, which a relative
    rule would see and a difference does not. A non-finite sweep is discarded and ends the ascent.
    Ctrl-C after the first sweep raises `Interrupted`. Given the objective at the `start`, one sweep may do.
    """
    reached: Ascent[State] = Ascent(state, (), converged=False)
    del state  # it may be large
    try:
        while len(reached.trace) < max_sweeps and not reached.converged:
            candidate, objective = sweep(reached.state)
            if not math.isfinite(objective):
                break
            last = reached.objective if reached.trace else start
            converged = last is not None and abs(objective - last) < tolerance
            # One assignment, so that an interrupt never parts a state from its objective.
            reached = Ascent(candidate, (*reached.trace, objective), bool(converged))
            if on_sweep is not None:
                on_sweep()
    except KeyboardInterrupt:
        if not reached.trace:
            raise KeyboardInterrupt from None
        raise Interrupted(Ascent(reached.state, reached.trace, converged=False)) from None
    if not reached.trace:
        raise FloatingPointError("The objective is not finite at the start.")
    return reached
