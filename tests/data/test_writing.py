"""Every file that probgm writes replaces the old one whole, with its permissions, or not at all."""

import errno
import os
import stat
import subprocess
import sys

import pytest

import probgm as pg

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It sets POSIX modes and limits.")

WRITERS = {"save": "fit.nc", "to_mofa": "model.hdf5", "report": "report.html"}
FULL_DISK = """
import errno, os, pathlib, resource, sys
import probgm as pg

call, path = sys.argv[1], pathlib.Path(sys.argv[2])
fit = pg.GFA().fit(pg.simulate_factors(40, (5, 4), shared=1, private=0, noise_variance=0.3).views)
getattr(fit, call)(path)
old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
for size in [12288] if call == "report" else range(0, len(old), len(old) // 30):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        getattr(fit, call)(path)
    except OSError as error:
        assert error.errno == errno.EFBIG and str(path) in str(error), error
    else:
        raise AssertionError(size)
    assert path.read_bytes() == old and os.listdir(path.parent) == [path.name]
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
getattr(fit, call)(path)
"""


@pytest.fixture(scope="module")
def fit():
    return pg.GFA().fit(pg.simulate_factors(40, (5, 4), shared=1, private=0, noise_variance=0.3).views)


@pytest.mark.parametrize(("call", "name"), WRITERS.items())
def test_a_full_disk_is_an_oserror_that_the_fit_and_the_old_file_survive(call, name, tmp_path):
    done = subprocess.run([sys.executable, "-c", FULL_DISK, call, tmp_path / name], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(("call", "name"), WRITERS.items())
def test_a_replaced_file_keeps_its_mode(fit, call, name, tmp_path):
    path = tmp_path / name
    path.write_text("old")
    path.chmod(0o600)
    os.utime(path, (0, 0))
    getattr(fit, call)(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.stat().st_size > 3
    assert path.stat().st_mtime > 0


def test_a_replaced_file_keeps_its_group_and_a_link_stays_one(fit, tmp_path):
    path, link = tmp_path / "fit.nc", tmp_path / "link.nc"
    path.touch(0o640)
    group = 12345 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    os.chown(path, -1, group)
    link.symlink_to(path)
    fit.save(link)
    assert (link.is_symlink(), path.stat().st_gid, pg.load(path).n_factors) == (True, group, 1)


def test_what_cannot_be_written_is_named(fit, tmp_path):
    with pytest.raises(pg.InputError, match=r"Cannot write .*absent") as caught:
        fit.save(tmp_path / "absent" / "fit.nc")
    assert caught.value.errno == errno.ENOENT
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(OSError, match="not an ordinary file"):
            fit.save(path)
