"""The results folder. It replaces its own earlier files as a set, and never touches anyone else's."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from probgm.errors import InputError, Remedy, listed

RECORD = "run.json"
_ELSEWHERE = Remedy("Choose another folder with {out}.", out=...)
_LONGEST_STEM = 150  # bytes; file systems allow 255


def safe_stems(names: Iterable[str]) -> list[str]:
    """Names that any file system takes, and that stay distinct where it ignores case."""
    stems: dict[str, str] = {}
    for name in names:
        base = re.sub(r"[^\w.+-]", "_", name).encode()[:_LONGEST_STEM].decode(errors="ignore").strip(".")
        stem, copy = base or "_", 1
        while stem.casefold() in stems:
            copy += 1
            stem = f"{base}_{copy}"
        stems[stem.casefold()] = stem
    return list(stems.values())


@contextmanager
def results_folder(
    folder: Path, command: str, settings: dict[str, Any], patterns: Collection[str], inputs: Collection[Path]
) -> Iterator[Path]:
    """An empty place to write to, whose files move into `folder` once all are written.

    `patterns` are the names that the command may write, so that a clash is found before the work.
    """
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _check_free(folder, patterns, _earlier_files(folder, command, inputs))
        staging = Path(tempfile.mkdtemp(prefix="unfinished-", dir=folder))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.", _ELSEWHERE) from None
    try:
        yield staging
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):  # someone else has put a file there
            for path in created:
                path.rmdir()
        raise
    files = {path.name: _digest(path) for path in sorted(staging.iterdir())}
    record = {"probgm": command, "settings": settings, "files": files}
    (staging / RECORD).write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")
    try:
        # The folder may have changed during a long fit.
        earlier = _earlier_files(folder, command, inputs)
        _check_free(folder, files, earlier)
    except InputError as error:
        raise InputError(
            f"{error.problem} This run's results are kept in {staging}.", *error.remedies
        ) from None
    for path in earlier:
        path.unlink()
    for name in (RECORD, *files):
        (staging / name).replace(folder / name)
    staging.rmdir()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _earlier_files(folder: Path, command: str, inputs: Collection[Path]) -> list[Path]:
    """The files of the last run into this folder, if they are safe to replace."""
    try:
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        earlier_command, digests = record["probgm"], dict(record["files"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return []
    earlier = [path for path in sorted(folder.iterdir()) if path.name in digests]
    if earlier and earlier_command != command:
        raise InputError(f"{folder} holds results of probgm {earlier_command}.", _ELSEWHERE)
    for path in earlier:
        if path.is_symlink() or not path.is_file() or _digest(path) != digests[path.name]:
            raise InputError(
                f"{path} has been changed since probgm wrote it.",
                Remedy("Rename it, or choose another folder with {out}.", out=...),
            )
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input, and this run would replace it.", _ELSEWHERE)
    return [*earlier, folder / RECORD]


def _check_free(folder: Path, patterns: Collection[str], earlier: list[Path]) -> None:
    taken = [
        path.name
        for path in sorted(folder.iterdir())
        if path not in earlier
        and any(fnmatchcase(path.name.casefold(), pattern.casefold()) for pattern in (RECORD, *patterns))
    ]
    if taken:
        raise InputError(f"{folder} holds {listed(taken)}, which probgm did not write.", _ELSEWHERE)
