"""What the benchmarks share: options, clocks, the search for peers, and printing."""

import argparse
import importlib.util
import shutil
import subprocess
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

import probgm as pg

THREADS = (1, 2)


class Seconds(NamedTuple):
    wall: float
    cpu: float


def parser(description: str | None, real_data: bool = False) -> argparse.ArgumentParser:
    """A script's options. It also silences the warnings of fits, which would break up the tables."""
    warnings.simplefilter("ignore", pg.FitWarning)
    arguments = argparse.ArgumentParser(description=description)
    if real_data:
        arguments.add_argument("--data", type=Path, metavar="FOLDER", help="real data sets; else skipped")
    return arguments


def timed[Result](work: Callable[[], Result]) -> tuple[Result, Seconds]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, Seconds(time.perf_counter() - wall, time.process_time() - cpu)


def median_run[Result](work: Callable[[], Result], repeats: int) -> tuple[Result, Seconds]:
    """The run with the median CPU time."""
    return sorted((timed(work) for _ in range(repeats)), key=lambda run: run[1].cpu)[repeats // 2]


def fastest[Result](
    work: Callable[[], Result], budget: float = 2.0, cpu: bool = False
) -> tuple[Result, float]:
    """The least wall time of the runs that fit in the budget, at the better thread count.

    With `cpu` it is the processor time on one thread, which other work on the machine disturbs less.
    """
    times = []
    for threads in THREADS[:1] if cpu else THREADS:
        with threadpool_limits(threads):
            end = time.perf_counter() + budget / len(THREADS)
            while True:
                result, seconds = timed(work)
                times.append(seconds.cpu if cpu else seconds.wall)
                if time.perf_counter() > end:
                    break
    return result, min(times)


def in_new_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@cache
def installed(peer: str, in_r: bool = False) -> bool:
    """Whether a package of Python or R is there. If not, a line says so, once."""
    if in_r:
        command = ["Rscript", "-e", f"library({peer})"]
        found = bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0
    else:
        found = importlib.util.find_spec(peer) is not None
    if not found:
        print(f"Skipped, as it is not installed: {peer}", flush=True)
    return found


def show(rows: list[dict[str, Any]] | pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    if len(table):
        print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)
    return table
