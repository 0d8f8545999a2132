"""Progress on long work."""

import math
import sys

from tqdm import tqdm
from tqdm.std import TqdmDefaultWriteLock

_QUIET_SECONDS = 2.0


class _Bar(tqdm):
    _lock = TqdmDefaultWriteLock.th_lock  # less its lock between processes, which starts one to look after it


def progress_bar(description: str, enabled: bool, total: int | None = None, unit: str = "step") -> tqdm:
    """A bar on standard error that appears once the work has taken a while, where someone can see it."""
    # A notebook's stream is no terminal, but it shows a bar as one does. A log file would fill with them.
    watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    return _Bar(
        desc=description,
        total=total,
        unit=f" {unit}s",
        delay=_QUIET_SECONDS if watched else math.inf,
        disable=not enabled,
        leave=False,
    )
