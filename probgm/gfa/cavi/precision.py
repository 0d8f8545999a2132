"""When a sweep may run in single precision, which halves the cost of its passes and inversions."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from probgm.gfa.cavi.problem import Problem
from probgm.gfa.cavi.stacks import IllConditionedError

_CELLS = (3e4, 1 << 25)  # with fewer it saves nothing, and with more its copy takes too much memory
_MARGIN = 4  # of the tolerance over the rounding


def single_will_do(
    problem: Problem, means: Sequence[np.ndarray], noise: Sequence[np.ndarray], tolerance: float
) -> bool:
    """Whether the ELBO's rounding error, under these loadings and noise, is well within the tolerance.

    A feature's misfit is a difference of terms as large as its signal's sum of squares, in units of the
    noise. Their errors are independent between features, or else between rows.
    """
    rows = (
        sum(len(chunk.design[chunk.rows]) for chunk in problem.chunks) + problem.in_series * problem.n_samples
    )
    if not _CELLS[0] <= rows * sum(problem.widths) <= _CELLS[1] or any(problem.deferring):
        return False
    sizes = np.concatenate(
        [
            np.einsum("dl,dl->d", mean, mean) * tau * block.n_present
            for block, mean, tau in zip(problem.blocks, means, noise, strict=True)
        ]
    )
    rounding = np.finfo(np.float32).eps * (np.linalg.norm(sizes) + sizes.sum() / np.sqrt(rows))
    return bool(_MARGIN * rounding < tolerance)


def at_precision[Result](single: bool, problem: Problem, work: Callable[[Problem], Result]) -> Result:
    """In double precision, unless `single` is asked for and can invert every matrix."""
    if single:
        with suppress(IllConditionedError):
            return work(problem.single)
    return work(problem)
