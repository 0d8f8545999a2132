"""Refusing work that cannot fit in memory, before it starts."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from probgm.errors import InputError, Remedy

MAX_VALUES = 2_000_000_000  # 16 GB of float64
_TRIVIAL_BYTES = 1 << 26  # not worth asking the system about


def check_size(rows: int, columns: int, name: str) -> None:
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"There are more than {MAX_VALUES:,} values in {name}, which is the limit.",
            "Select features first.",
        )


def require_memory(n_bytes: float, work: str, *remedies: Remedy | str) -> None:
    """Refuse `work`, such as "A table of 100,000 rows", if it needs more memory than is available."""
    if n_bytes > _TRIVIAL_BYTES and n_bytes > (free := available_memory()):
        raise InputError(
            f"{work} needs about {_size(n_bytes)} of memory, and {_size(free)} is available.", *remedies
        )


def _size(n_bytes: float) -> str:
    unit, size = ("TB", 1e12) if n_bytes >= 1e12 else ("GB", 1e9) if n_bytes >= 1e9 else ("MB", 1e6)
    return f"{n_bytes / size:,.1f} {unit}"


def available_memory() -> float:
    """The bytes that this process may yet allocate: the least that the machine and its own limits leave."""
    return max(min(_on_machine(), _in_control_group(), _under_limits()), 0)


def _on_machine() -> float:
    if (free := _field("/proc/meminfo", "MemAvailable")) is not None:
        return 1024 * (free + (_field("/proc/meminfo", "SwapFree") or 0))
    with suppress(AttributeError, ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def _in_control_group() -> float:
    """A container's or a Slurm job's limit, less what it holds that is not a cache of files."""
    least = math.inf
    own = re.search(r"^0::/(.*)$", _text("/proc/self/cgroup"), re.MULTILINE)
    group = Path(own[1] if own else ".")
    for folder in ("/sys/fs/cgroup" / level for level in (group, *group.parents)):
        if (limit := _text(folder / "memory.max").strip()).isdigit():
            least = min(least, int(limit) - (_field(folder / "memory.stat", "anon") or 0))
    return least


def _under_limits() -> float:
    """What `ulimit -v` and `ulimit -d` leave."""
    least = math.inf
    for limit, used in (("Max address space", "VmSize"), ("Max data size", "VmData")):
        if (most := _field("/proc/self/limits", limit)) is not None:
            least = min(least, most - 1024 * (_field("/proc/self/status", used) or 0))
    return least


def _field(path: str | Path, name: str) -> int | None:
    found = re.search(rf"^{name}:?\s+(\d+)", _text(path), re.MULTILINE)
    return int(found[1]) if found else None


def _text(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
