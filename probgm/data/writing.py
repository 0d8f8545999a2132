"""Writing a file whole or not at all."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from probgm.errors import InputError


class WriteError(InputError, OSError):
    """A file could not be written. `errno` says why."""


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place and the permissions of `path` only if the block ends well."""
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not target.is_file():
            raise OSError("It is not an ordinary file")
        with TemporaryDirectory(prefix=".probgm-", dir=target.parent) as folder:  # which only we can enter
            new = Path(folder, "new" + "".join(Path(path).suffixes[-2:]))  # which may say the format
            yield new
            if target.exists():
                _copy_permissions(target, new)
            new.replace(target)
    except OSError as error:
        failure = WriteError(f"Cannot write {path}: {error.strerror or error}.", "Choose another path.")
        failure.errno = error.errno
        raise failure from error


@contextmanager
def replacing_hdf5(path: str | PathLike[str]) -> Iterator[Any]:
    """As `replacing`, for an open `h5py.File`."""
    import h5py

    # Python does the writing: HDF5's own driver crashes the interpreter when the disk is full.
    with replacing(path) as new, new.open("w+b") as stream, h5py.File(stream, "w", track_order=True) as file:
        yield file


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode, the access list, and as far as we may the owner and the group."""
    before = old.stat()
    shutil.copystat(old, new)
    os.utime(new)
    if (before.st_uid, before.st_gid) != (new.stat().st_uid, new.stat().st_gid):
        try:
            os.chown(new, before.st_uid if os.geteuid() == 0 else -1, before.st_gid)
        except OSError:  # our own group must not gain what another had
            new.chmod(before.st_mode & ~stat.S_IRWXG)
