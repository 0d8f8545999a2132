"""Measures of memory. They import no library, so that they add nothing to what they measure."""

import re
import tracemalloc
from collections.abc import Callable
from pathlib import Path


def allocated(work: Callable[[], object]) -> int:
    """The most bytes that Python and NumPy hold at once for the work."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def peak_mb() -> float:
    """This process's largest resident set. Linux only: `getrusage` would count its parent's too."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
