"""Files that hold arrays, each read by its own library: AnnData, MuData, NumPy, and 10x's Matrix Market."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.annotated import Matrix, Views, is_mudata
from probgm.data.files.rows import DAMAGED, reading
from probgm.data.names import made_unique, numbered
from probgm.errors import InputError, Remedy, listed, optional

ANNOTATED = {".h5ad": "anndata", ".h5mu": "mudata"}
_MATRIX = re.compile(r"(.*?)(matrix)?\.mtx(\.gz)?", re.IGNORECASE)
_IMAGE = re.compile(r".*\.nii(\.gz)?", re.IGNORECASE)
_UNREAD = {
    (".h5", ".hdf5", ".loom", ".zarr"): "Open it with scanpy or anndata, and save it as .h5ad.",
    (".rds", ".rdata", ".rda", ".h5seurat"): "In R, save it as CSV, Parquet or .h5ad.",
    (".mat", ".npz", ".pkl", ".pickle", ".sav", ".dta", ".gctx"): "Save the table in it as CSV or Parquet.",
    (".zip", ".tar", ".tgz"): "Unpack it first.",
}


def is_image(path: Path) -> bool:
    return _IMAGE.fullmatch(path.name) is not None


def check_readable(path: Path) -> None:
    """Name what a file is, where it would otherwise be taken for faulty text."""
    if not path.exists():
        raise InputError(f"There is no file {path}.", "Check the name and the folder.")
    if is_image(path):
        raise InputError(
            f"{path} is an image, not a table.", Remedy("Read it with {read_images}.", read_images=...)
        )
    for suffixes, remedy in _UNREAD.items():
        if (suffix := path.suffix.lower()) in suffixes:
            raise InputError(f"{path} is a {suffix} file, which probgm does not read.", remedy)


def open_arrays(path: Path, transpose: bool | None = None) -> Any:
    """An AnnData, a MuData, a `Matrix` or `Views` of them; or None if the file is a table of cells."""
    if (suffix := path.suffix.lower()) == ".npy":
        return _unnamed(_read_npy(path), transpose)
    if suffix in ANNOTATED:
        if transpose:
            raise InputError(
                f"{path} has its samples in rows.", Remedy("Leave {transpose} out.", transpose=...)
            )
        return read_annotated(path)
    if path.is_dir():
        found = [file for file in sorted(path.iterdir()) if _MATRIX.fullmatch(file.name)]
        if len(found) != 1:
            what = (
                f"a folder with the matrices {listed(file.name for file in found)}" if found else "a folder"
            )
            raise InputError(f"{path} is {what}.", "Name the file or files in it.")
        path = found[0]
    return _read_matrix_market(path, transpose) if _MATRIX.fullmatch(path.name) else None


def read_annotated(path: Path, backed: bool = False) -> Any:
    suffix = path.suffix.lower()
    read = getattr(optional(ANNOTATED[suffix], "anndata", f"Reading {path}"), f"read_{suffix[1:]}")
    # They report a foreign or damaged file under many types, and warn of their own future defaults.
    with reading(path, KeyError, TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        return read(path, backed="r" if backed else None)


def write_annotated(data: Any, stem: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        data.write(stem.with_suffix(".h5mu" if is_mudata(data) else ".h5ad"))


def _read_npy(path: Path) -> np.ndarray:
    with reading(path, ValueError, EOFError), path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}.", "Save numbers, as samples by features."
        )
    return array.reshape(len(array), -1) if array.size else array.reshape(0, 0)


def _unnamed(array: Any, transpose: bool | None) -> Matrix:
    array = array.T if transpose else array
    return Matrix(array, pd.RangeIndex(array.shape[0]), numbered(array.shape[1]))


def _read_matrix_market(path: Path, transpose: bool | None) -> Matrix | Views:
    """Cell Ranger's matrix has features in rows, and a view for each type of feature."""
    from scipy.io import mmread

    prefix = _MATRIX.sub(r"\1", path.name)
    barcodes, features = _beside(path, prefix, "barcodes"), _beside(path, prefix, "features", "genes")
    if (barcodes is None) != (features is None):
        lacking = "barcodes" if barcodes is None else "features"
        raise InputError(f"There is no {prefix}{lacking}.tsv beside {path}.", "Put it in the same folder.")
    if barcodes is None and transpose is None:
        raise InputError(
            f"There are no barcodes.tsv and features.tsv beside {path} to say which way round it is.",
            Remedy("Set {transpose} if it has features in rows, as 10x's has.", transpose=True),
            Remedy("Set {transpose} if it has samples in rows.", transpose=False),
        )
    with reading(path, ValueError, OverflowError, *DAMAGED):
        array = mmread(path)
    if barcodes is None or features is None:
        return _unnamed(array.tocsr() if hasattr(array, "tocsr") else array, transpose)
    if array.shape != (len(features), len(barcodes)):
        raise InputError(
            f"{path} has {array.shape[0]:,} rows and {array.shape[1]:,} columns, but there are "
            f"{len(features):,} features and {len(barcodes):,} barcodes.",
            "Give Cell Ranger's files as it wrote them: features in rows, and no headings.",
        )
    array, samples = (
        array.T.tocsr() if hasattr(array, "tocsr") else array.T,
        pd.Index(barcodes[0], name="sample"),
    )
    symbols = pd.Index(features.get(1, features[0]).to_numpy())
    codes, kinds = pd.factorize(features.get(2, pd.Series(0, features.index)))
    if len(kinds) == 1:
        return Matrix(array, samples, made_unique(symbols))
    return Views(
        {
            kind: Matrix(array[:, codes == code], samples, made_unique(symbols[codes == code]))
            for code, kind in enumerate(kinds)
        }
    )


def _beside(matrix: Path, prefix: str, *stems: str) -> pd.DataFrame | None:
    for path in (matrix.with_name(f"{prefix}{stem}.tsv{end}") for stem in stems for end in (".gz", "")):
        if path.exists():
            with reading(path, ValueError, *DAMAGED):
                return pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False)
    return None
