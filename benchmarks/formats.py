"""CPU time of reading and writing each of the field's formats, against its library's own calls.

Both sides of a row end with the same values in a dense, named frame, or in the same file.
"""

import gzip
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import mudata
import nibabel
import numpy as np
import pandas as pd
from measures import parser, show
from scipy import io, sparse

import probgm as pg

SIZES = {"small": (100, 200), "large": (2000, 5000)}
GRIDS = {"small": (10, 10, 10, 50), "large": (64, 64, 36, 150)}
SECONDS, LEAST_REPEATS = 1.0, 3

Work = Callable[[], object]
Cases = Iterator[tuple[str, Work, Work]]


def in_turn(*works: Work) -> np.ndarray:
    """The least CPU milliseconds of each."""
    runs: list[np.ndarray] = []
    while len(runs) < LEAST_REPEATS or np.sum(runs) < SECONDS:
        clock = [time.process_time()]
        for work in works:
            work()
            clock.append(time.process_time())
        runs.append(np.diff(clock))
    return 1000 * np.min(runs, axis=0)


def counts(n_samples: int, n_features: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(n_samples, 3)) @ rng.normal(0, 0.3, (3, n_features))
    names = [f"cell{n}" for n in range(n_samples)], [f"gene{d}" for d in range(n_features)]
    return pd.DataFrame(rng.poisson(np.exp(signal - 1.5)), *names).rename_axis(
        index="sample", columns="feature"
    )


def text(table: pd.DataFrame) -> Cases:
    turned = table.T.rename_axis("Name")
    turned.insert(0, "Description", "na")
    Path("x.gct").write_text("#1.2\n{}\t{}\n".format(*table.shape[::-1]) + turned.to_csv(sep="\t"))
    yield (
        "read GCT",
        lambda: pg.read_table("x.gct"),
        lambda: pd.read_csv("x.gct", sep="\t", skiprows=2, index_col=0).drop(columns="Description").T,
    )
    table.stack().rename("value").to_csv("long.csv")
    yield (
        "read a long table",
        lambda: pg.read_views("long.csv"),
        lambda: pd.read_csv("long.csv").pivot(index="sample", columns="feature", values="value"),
    )


def arrays(table: pd.DataFrame) -> Cases:
    np.save("x.npy", table.to_numpy(float))
    yield "read .npy", lambda: pg.read_table("x.npy"), lambda: pd.DataFrame(np.load("x.npy"), copy=False)

    Path("10x").mkdir()
    io.mmwrite("matrix.mtx", sparse.coo_array(table.T))
    with Path("matrix.mtx").open("rb") as plain, gzip.open("10x/matrix.mtx.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    for name, labels in (("barcodes", table.index), ("features", table.columns)):
        labels.to_series().to_csv(f"10x/{name}.tsv.gz", sep="\t", header=False)

    def ten_x() -> pd.DataFrame:
        names = (pd.read_csv(f"10x/{x}.tsv.gz", sep="\t", header=None)[1] for x in ("barcodes", "features"))
        return pd.DataFrame(io.mmread("10x/matrix.mtx.gz", spmatrix=False).T.toarray(), *names, copy=False)

    yield "read a 10x folder", lambda: pg.read_views("10x"), ten_x


def as_frame(data: anndata.AnnData) -> pd.DataFrame:
    """`to_df` makes a further copy, which would flatter us."""
    values = data.X.toarray() if sparse.issparse(data.X) else data.X
    return pd.DataFrame(values, data.obs_names, data.var_names, copy=False)


def annotated(table: pd.DataFrame) -> Cases:
    dense = anndata.AnnData(table.astype(np.float32))
    thin = anndata.AnnData(sparse.csr_matrix(dense.X), dense.obs, dense.var)
    for kind, data in (("dense", dense), ("sparse", thin)):
        data.write("x.h5ad")
        yield (
            f"read .h5ad, {kind}",
            lambda: pg.read_views("x.h5ad"),
            lambda: as_frame(anndata.read_h5ad("x.h5ad")),
        )
    both = mudata.MuData({"rna": thin[:, 20:].copy(), "protein": dense[:, :20].copy()})
    both.write("x.h5mu")
    yield (
        "read .h5mu",
        lambda: pg.read_views("x.h5mu"),
        lambda: [as_frame(part) for part in mudata.read_h5mu("x.h5mu").mod.values()],
    )
    fit = pg.GFA(3, likelihoods={"rna": "poisson", "protein": "poisson"}).fit(both, progress=False)
    yield (
        "annotate, and write .h5mu",
        lambda: (fit.annotate(both), both.write("x.h5mu")),
        lambda: both.write("x.h5mu"),
    )


def images(shape: tuple[int, ...]) -> Cases:
    rng = np.random.default_rng(0)
    labels = (rng.integers(1, 21, shape[:3]) * (rng.random(shape[:3]) < 0.4)).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(labels, np.eye(4)), "atlas.nii.gz")
    nibabel.save(nibabel.Nifti1Image(rng.integers(900, 1100, shape, np.int16), np.eye(4)), "run.nii.gz")

    def read() -> list[pd.DataFrame]:
        run, atlas = (np.asanyarray(nibabel.load(f"{name}.nii.gz").dataobj) for name in ("run", "atlas"))
        return [pd.DataFrame(run[atlas == label].T) for label in np.unique(atlas)[1:]]

    yield "read NIfTI", lambda: pg.read_images("run.nii.gz", atlas="atlas.nii.gz"), read
    scan = pg.read_images("run.nii.gz", atlas="atlas.nii.gz")
    maps = pd.DataFrame(rng.normal(size=(len(scan.voxels), 20)), scan.coordinates.index)

    def write() -> None:
        volume = np.zeros((*shape[:3], 20), np.float32)
        volume[tuple(scan.voxels.T)] = maps
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), "maps.nii.gz")

    yield "write NIfTI", lambda: scan.to_nifti(maps, "maps.nii.gz"), write


def measure(size: str) -> Iterator[dict[str, object]]:
    table = counts(*SIZES[size])
    for cases in (text(table), arrays(table), annotated(table), images(GRIDS[size])):
        for name, *works in cases:
            ours, theirs = in_turn(*works)
            yield {
                "work": name,
                "size": size,
                "probgm_ms": ours,
                "library_ms": theirs,
                "ratio": ours / theirs,
            }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    for size in arguments.parse_args().sizes:
        with TemporaryDirectory() as folder, chdir(folder):
            show(list(measure(size)))
