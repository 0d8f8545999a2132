"""Compare this checkout's results or speed with those of another copy of probgm, such as a release.

Each copy runs in its own processes, on one BLAS thread. The exit status is 1 if anything is flagged.
"""

import argparse
import compileall
import hashlib
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from release_cases import all_cases
from release_compare import Difference, compare
from release_speed import JOBS, Job, write_problems

HERE = Path(__file__).resolve().parent
SEEDS = 4  # of the other copy, whose spread measures the Monte Carlo error
SHOWN = 5  # flagged results for each case

RESULTS = """Fit each case with both copies, and compare tables, intervals, objectives, scores, predictions,
diagnoses and ArviZ's draws. A difference is relative to the largest magnitude in its array. A sampled result
that differs by more than rounding is measured in Monte Carlo standard errors, from four seeds of the other
copy, and in posterior sds; both are root mean squares over an array. Expect over ten minutes, and twice that
for the other copy's four seeds unless they are cached."""
SPEED = """Run each job with both copies in turn, and print this checkout's least time and memory over the
other's. Cold time and peak memory are those of a whole process up to the end of its first call: imports, and
the fit that the call needs. Warm time is that of a later call. Linux only."""


def python(copy: Path, script: str, settings: Any) -> dict[str, Any]:
    """Arguments for `subprocess` that run a script of this folder with that copy of probgm."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    environment = os.environ | threads | {"PYTHONPATH": str(copy)}
    return {"args": [sys.executable, HERE / script, json.dumps(settings)], "env": environment, "text": True}


def selected(names: Iterable[str], given: argparse.Namespace) -> list[str]:
    def matches(name: str, patterns: list[str]) -> bool:
        return any(re.search(pattern, name) for pattern in patterns)

    chosen = [name for name in names if matches(name, given.only) and not matches(name, given.skip)]
    if given.list:
        print("\n".join(chosen))
    if given.list or not chosen:
        sys.exit(0 if chosen else "No name matches. --list shows them.")
    return chosen


def fingerprint(copy: Path) -> str:
    """Of a copy's source and its numerical libraries, so that a cache is never another's."""
    digest = hashlib.sha256(str([version(name) for name in ("numpy", "scipy", "jax", "numpyro")]).encode())
    for file in sorted((copy / "probgm").rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def record_file(folder: Path, name: str) -> Path:
    return folder / f"{name.replace('/', '-')}.pickle"


def recording(
    copy: Path, names: list[str], folder: Path, seeds: int, given: argparse.Namespace
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Write each case's record to the folder, and yield it as soon as it is ready."""
    files = {name: str(record_file(folder, name)) for name in names}
    while files:
        settings = {
            "files": files,
            "seeds": seeds,
            "data": given.data and str(given.data),
            "extra": given.cases,
        }
        with subprocess.Popen(
            **python(copy, "release_record.py", settings), stdout=subprocess.PIPE
        ) as worker:
            for name in map(str.strip, worker.stdout):
                if name in files:
                    yield name, pickle.loads(Path(files.pop(name)).read_bytes())
        if files:  # a new process takes the cases after the one that ended this one
            del files[name := next(iter(files))]
            yield name, {"error": f"the process ended with status {worker.returncode}", "seconds": np.nan}


def largest(differences: list[Difference], unit: str) -> str:
    sizes = [each.size for each in differences if each.unit == unit]
    return f"{max(sizes):.2g}" if sizes else "-"


def results(given: argparse.Namespace, scratch: Path) -> list[str]:
    if not given.data:
        print("The real sets are skipped, as they need --data FOLDER.")
    names = selected(all_cases(given.data, given.cases), given)
    cache = (given.cache or scratch) / fingerprint(given.other)
    cache.mkdir(parents=True, exist_ok=True)
    needed = [name for name in names if given.refresh or not record_file(cache, name).exists()]
    failed = {}
    for name, record in recording(given.other, needed, cache, SEEDS, given):
        print(f"other copy: {name}, {record['seconds']:.1f} s {record.get('error', '')}", flush=True)
        if "error" in record:
            failed[name] = record
            record_file(cache, name).unlink(missing_ok=True)
    if given.fill:
        return list(failed)
    flagged, row = [], "{:45} {:>6} {:>9} {:>10} {:>13}  {}".format
    print(row("case", "CPU s", "relative", "MC errors", "posterior sds", ""))
    for name, ours in recording(given.this, names, scratch, 1, given):
        theirs = failed.get(name) or pickle.loads(record_file(cache, name).read_bytes())
        differences = compare(ours, theirs, given.tolerance)
        wrong = sorted(
            (d for d in differences if d.flagged), key=lambda d: -np.nan_to_num(d.size, nan=np.inf)
        )
        sizes = (largest(differences, unit) for unit in ("relative", "standard errors", "posterior sds"))
        print(row(name, f"{ours['seconds']:.1f}", *sizes, f"DIFFERS in {len(wrong)}" if wrong else "ok"))
        print("".join(f"    {each}\n" for each in wrong[: None if given.all else SHOWN]), end="", flush=True)
        flagged += [name] * bool(wrong)
    return flagged


def run_job(copy: Path, job: Job, scratch: Path, wall: bool) -> dict[str, Any]:
    """In a new folder beside the problems."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for step in [Job(job.before, repeats=False)] * bool(job.before) + [job]:
            arguments = python(copy, "release_speed.py", [step, wall, time.time()])
            done = subprocess.run(**arguments, cwd=folder, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def speed(given: argparse.Namespace, scratch: Path) -> list[str]:
    names, copies = selected(JOBS, given), (given.this, given.other)
    write_problems(scratch, [JOBS[name] for name in names])
    for copy in copies:
        compileall.compile_dir(copy / "probgm", quiet=2)
    flagged, row = [], "{:20} {:>24} {:>26} {:>24}  {}".format
    print(row("this / other", "cold s", "warm s", "peak MB", ""))
    for name in names:
        runs = [], []
        try:
            for repeat in range(given.repeats):
                for side in (1, 0) if repeat % 2 else (0, 1):
                    runs[side].append(run_job(copies[side], JOBS[name], scratch, given.wall))
        except subprocess.CalledProcessError as error:
            print(f"{name} failed in {copies[side]}:\n{error.stderr}", flush=True)
            flagged.append(name)
            continue
        cells, wrong = [], [f"IMPORTS {m}" for m in runs[0][0]["imports"] if m not in runs[1][0]["imports"]]
        for what in ("cold", "warm", "peak"):
            ours, theirs = (min(run[what] for run in side) for side in runs)
            cells.append("-" if np.isnan(ours) else f"{ours:.4g} / {theirs:.4g} = {ours / theirs:.2f}")
            wrong += [what.upper()] * (ours > (1 + given.tolerance) * theirs)
        print(row(name, *cells, ", ".join(wrong) or "ok"), flush=True)
        flagged += [name] * bool(wrong)
    return flagged


def checkout(text: str) -> Path:
    """Without this check, a wrong path would silently run the installed probgm."""
    if not Path(text, "probgm", "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} has no probgm/__init__.py")
    return Path(text).resolve()


def parser() -> argparse.ArgumentParser:
    both = argparse.ArgumentParser(add_help=False)
    both.add_argument("other", type=checkout, help="the folder that holds the other copy's probgm/")
    both.add_argument("--this", type=checkout, default=HERE.parent, help="a copy in place of this checkout")
    both.add_argument("--only", nargs="+", default=[""], metavar="REGEX", help="names to run")
    both.add_argument("--skip", nargs="+", default=[], metavar="REGEX", help="names to leave out")
    both.add_argument("--list", action="store_true", help="print the names, and stop")
    arguments = argparse.ArgumentParser(description=__doc__)
    modes = arguments.add_subparsers(required=True)
    mode = modes.add_parser("results", parents=[both], description=RESULTS, help="compare what fits return")
    mode.add_argument("--data", type=Path, metavar="FOLDER", help="the real data sets")
    mode.add_argument(
        "--cases",
        nargs="+",
        metavar=("FILE", "NAME"),
        help="a Python file, and its dicts of generators to add, each as DICT or DICT.KEY. "
        "A generator takes `seed`, and its result has `views`, `x`, or `counts` and `depths`",
    )
    mode.add_argument("--cache", type=Path, metavar="FOLDER", help="keeps the other copy's results")
    mode.add_argument(
        "--refresh", action="store_true", help="replace cached results, as after editing a case"
    )
    mode.add_argument("--fill", action="store_true", help="run only the other copy, for the cache")
    mode.add_argument("--tolerance", type=float, default=1e-6, help="the relative difference to flag")
    mode.add_argument("--all", action="store_true", help="print every flagged result of a case")
    mode.set_defaults(run=results)
    mode = modes.add_parser("speed", parents=[both], description=SPEED, help="compare time and memory")
    mode.add_argument("--repeats", type=int, default=3)
    mode.add_argument("--wall", action="store_true", help="wall time in place of CPU time")
    mode.add_argument("--tolerance", type=float, default=0.05, help="the excess to flag")
    mode.set_defaults(run=speed)
    return arguments


if __name__ == "__main__":
    given = parser().parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        flagged = given.run(given, Path(scratch))
    print(f"Flagged: {' '.join(flagged) or 'nothing'}")
    sys.exit(bool(flagged))
