"""Progress on long work."""

from tqdm import tqdm

_QUIET_SECONDS = 2.0


def progress_bar(description: str, enabled: bool, total: int | None = None, unit: str = "step") -> tqdm:
    """A bar on standard error that appears only once the work has taken a while."""
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}s",
        delay=_QUIET_SECONDS,
        disable=not enabled,
        leave=False,
    )
