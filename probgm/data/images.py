"""NIfTI runs as views of voxels, and values at those voxels as NIfTI maps."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from probgm.data.files.rows import DAMAGED, reading
from probgm.data.memory import check_size, require_memory
from probgm.data.names import as_text, repeats
from probgm.data.writing import replacing
from probgm.errors import InputError, Remedy, counted, listed, optional

_SAME_PLACE = 1e-3  # mm: headers hold their affines in single precision
_RESAMPLE = "Resample it to the runs' grid, as with nilearn.image.resample_to_img"


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """What `read_images` returns: the runs as views, and the way back to an image.

    Attributes
    ----------
    views : dict of DataFrame
        By region, images by voxels. The images are numbered from 0, run after run, so labels go with them by
        position. A voxel is named by its indices, as in `3_4_5`.
    runs : Series
        Each image's run, by the name of its file.
    coordinates : DataFrame
        Each voxel's `x`, `y` and `z` in millimetres, for `fit.plot.brain` and the report. An oblique grid is
        turned to the nearest axes.
    voxels, reference
        Internal: each voxel's indices, and the first run's image.
    """

    views: dict[str, pd.DataFrame]
    runs: pd.Series
    coordinates: pd.DataFrame
    voxels: np.ndarray
    reference: Any

    def to_nifti(
        self, values: Any, path: str | os.PathLike[str] | None = None, *, sd: Any = None, prob: float = 0.9
    ) -> Any:
        """Values at the voxels as an image on the runs' grid, with their signs, and 0 elsewhere.

        Parameters
        ----------
        values : dict of DataFrame, DataFrame or Series
            Indexed by voxel, as `fit.loadings` is. Each column becomes a volume.
        path : str or path, optional
            A .nii or .nii.gz file to write.
        sd : optional
            The values' standard deviations, in the same form, such as `fit.loading_sd`. A value is then 0 if
            its normal interval holds zero.
        prob : float, default 0.9
            The probability inside that interval, for each voxel on its own.

        Returns
        -------
        nibabel.Nifti1Image
            With a volume for each column in their order, or three dimensions for a series.
        """
        if not 0 < prob < 1:
            raise InputError(f"prob must lie between 0 and 1, not {prob!r}.")
        table = self._by_voxel(values)
        maps = table.to_numpy(np.float32, na_value=0)
        if sd is not None:
            spread = pd.DataFrame(self._by_voxel(sd))
            spread = spread.reindex(table.index, columns=table.columns if table.ndim == 2 else None)
            if spread.size != maps.size or spread.isna().any(axis=None):
                raise InputError(
                    "`sd` lacks some of the values' voxels or columns.", "Give it in the same form."
                )
            reach = NormalDist().inv_cdf(0.5 + prob / 2) * spread.to_numpy().reshape(maps.shape)
            maps = np.where(np.abs(maps) > reach, maps, 0)
        volume = np.zeros((*self.reference.shape[:3], *maps.shape[1:]), np.float32, order="F")
        volume[tuple(self.voxels[self.coordinates.index.get_indexer(table.index)].T)] = maps
        image, header = _nibabel().Nifti1Image(volume, self.reference.affine), self.reference.header
        if hasattr(header, "get_sform"):  # which says whose space it is, such as MNI's
            image.set_sform(
                self.reference.affine, int(header["sform_code"] or header["qform_code"]) or "aligned"
            )
            image.header.set_xyzt_units(header.get_xyzt_units()[0])
        if path is not None:
            if not str(path).endswith((".nii", ".nii.gz")):
                raise InputError(f"Cannot write an image to {path}.", "Name a .nii or .nii.gz file.")
            with replacing(path) as new:
                image.to_filename(new)
        return image

    def __repr__(self) -> str:
        sizes = len(self.runs), self.runs.nunique(), len(self.voxels), len(self.views)
        return "Scan: {} in {}, {} in {}".format(
            *map(counted, sizes, ("image", "run", "voxel", "view"), strict=True)
        )

    def _by_voxel(self, values: Any) -> Any:
        if isinstance(values, Mapping):  # a fit may have other views too, such as behaviour
            values = pd.concat([values[view] for view in self.views if view in values] or values.values())
        if not isinstance(values, pd.DataFrame | pd.Series) or not values.size:
            raise InputError(
                "There are no values to map.", "Give a frame or a series that is indexed by voxel."
            )
        known = (self.coordinates.index.get_indexer(values.index) >= 0) & ~values.index.duplicated()
        if not known.all():
            raise InputError(
                f"These are not voxels of the scan, or are repeated: {listed(values.index[~known])}.",
                "Give values by voxel, as `fit.loadings` has them.",
            )
        return values


def read_images(paths: Any, atlas: Any = None, mask: Any = None, *, names: Any = None) -> Scan:
    """Read NIfTI runs as a view for each region of an atlas, or as one view of a mask's voxels.

    Parameters
    ----------
    paths : path, image or list of them
        The 4D runs, in order, as files or nibabel images. 3D images count as the samples of one run.
    atlas : path or image, optional
        A whole number at each voxel for its region, and 0 for none, on the runs' grid.
    mask : path or image, optional
        The voxels to read are those that are not 0. With an atlas too, they are those in both.
    names : dict or Series, optional
        The regions' names, by their numbers. The default is `region1` and so on.

    Returns
    -------
    Scan
        Its `views`, `runs` and `coordinates`, and `to_nifti` for maps.

    Raises
    ------
    InputError
        If the images' grids differ in shape or in place. Nothing is resampled. Also if files that differ
        only in their numbers are out of order, as `run10` before `run2`.

    Examples
    --------
    >>> from nibabel import Nifti1Image
    >>> run = Nifti1Image(np.random.default_rng(0).normal(size=(2, 3, 1, 50)), np.eye(4))
    >>> atlas = Nifti1Image(np.uint8([[[1], [1], [0]], [[2], [2], [2]]]), np.eye(4))
    >>> pg.read_images([run], atlas=atlas)
    Scan: 50 images in 1 run, 5 voxels in 2 views
    """
    if atlas is None and mask is None:
        remedy = Remedy("Give {atlas}, {mask} or both.", atlas=..., mask=...)
        raise InputError("It is not known which voxels to read.", remedy)
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not given:
        raise InputError("There are no runs to read.", "Check the folder and the pattern of their names.")
    runs = [_opened(run, f"run {number}") for number, run in enumerate(given, 1)]
    _check_order([name for _, name in runs])
    reference = runs[0][0]
    for image, name in runs:
        _check_grid(image, name, *runs[0], f"{_RESAMPLE}.")
        if image.ndim != reference.ndim or image.ndim > 4:
            raise InputError(
                f"There are {image.ndim} dimensions in {name}.", "Give 4D runs, or 3D images, and not both."
            )
    regions = _regions(atlas, mask, *runs[0])
    flat = np.flatnonzero(regions)
    flat = flat[np.argsort(regions.ravel()[flat], kind="stable")]
    voxels = np.column_stack(np.unravel_index(flat, regions.shape))
    lengths = [image.shape[3] if image.ndim == 4 else 1 for image, _ in runs]
    values = _series(runs, lengths, np.ravel_multi_index(tuple(voxels.T), regions.shape, order="F"))

    features = pd.Index(["{}_{}_{}".format(*voxel) for voxel in voxels.tolist()], name="voxel")
    labels, starts = np.unique(regions.ravel()[flat], return_index=True)
    called = ["voxels"] if atlas is None else _region_names(labels, names)
    views = {
        name: pd.DataFrame(values[:, start:stop], columns=features[start:stop], copy=False)
        for name, start, stop in zip(called, starts, [*starts[1:], None], strict=True)
    }
    run_of = np.repeat(_run_names(runs) if reference.ndim == 4 else ["images"] * len(runs), lengths)
    coordinates = pd.DataFrame(_millimetres(voxels, reference), features, list("xyz"))
    return Scan(views, pd.Series(run_of, name="run"), coordinates, voxels, reference)


def _nibabel() -> Any:
    return optional("nibabel", "images", "Reading images")


def _opened(source: Any, name: str) -> tuple[Any, str]:
    """An image whose values are not yet read, and how messages refer to it."""
    nibabel = _nibabel()
    if isinstance(source, str | os.PathLike):
        path, name = Path(source).expanduser(), str(source)
        if not path.exists():
            raise InputError(f"There is no file {path}.", "Check the name and the folder.")
        with reading(
            path, nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, *DAMAGED
        ):
            source = nibabel.load(path)
    if getattr(source, "affine", None) is None or source.ndim < 3:
        raise InputError(f"Cannot use {name} as a volume.", "Give a NIfTI file or a nibabel image.")
    return source, name


def _values(image: Any, name: str) -> np.ndarray:
    require_memory(8.0 * np.prod(image.shape, dtype=float), f"Reading {name}", "Crop it, or split the run.")
    with reading(Path(name), ValueError, *DAMAGED):
        return np.asanyarray(image.dataobj)


def _check_order(names: list[str]) -> None:
    """A pattern lists run10 before run2, or in no order, and labels would then go with the wrong images."""
    if len({re.sub(r"\d+", "0", name) for name in names}) > 1:
        return
    for earlier, later in pairwise(names):
        first, second = ([int(number) for number in re.findall(r"\d+", name)] for name in (earlier, later))
        if first > second:
            raise InputError(
                f"{earlier} is given before {later}, and labels go with the images by position.",
                "List the files in the order of their numbers, or rename them if this order is meant.",
            )


def _check_grid(image: Any, name: str, reference: Any, reference_name: str, remedy: str) -> None:
    if image.shape[:3] != reference.shape[:3]:
        raise InputError(
            f"The grid of {name} is {image.shape[:3]}, but {reference_name} has {reference.shape[:3]}.",
            remedy,
        )
    if not np.allclose(image.affine, reference.affine, rtol=0, atol=_SAME_PLACE):
        raise InputError(
            f"The voxels of {name} and of {reference_name} are in different places: their affines differ.",
            remedy,
        )


def _regions(atlas: Any, mask: Any, reference: Any, reference_name: str) -> np.ndarray:
    """Each voxel's label, with 0 for those to leave out."""

    def volume(source: Any, name: str) -> tuple[np.ndarray, str]:
        image, name = _opened(source, name)
        _check_grid(image, name, reference, reference_name, f'{_RESAMPLE} and interpolation="nearest".')
        if np.prod(image.shape[3:]) != 1:
            raise InputError(f"There are several volumes in {name}.", "Give one, with each voxel's label.")
        return np.nan_to_num(_values(image, name)).reshape(image.shape[:3]), name

    regions = np.ones(reference.shape[:3], int)
    if atlas is not None:
        labels, name = volume(atlas, "the atlas")
        # A scale factor in the header leaves whole numbers slightly off.
        if np.abs(labels - (regions := np.rint(labels).astype(int))).max() > 0.01:
            remedy = (
                'Give an atlas of labels, not of probabilities, and resample it with interpolation="nearest".'
            )
            raise InputError(f"The labels in {name} are not whole numbers.", remedy)
    if mask is not None:
        regions = regions * (volume(mask, "the mask")[0] != 0)
    if not regions.any():
        raise InputError(
            "The atlas and the mask leave no voxels.", "Check that they are not empty, and overlap."
        )
    return regions


def _series(runs: list[tuple[Any, str]], lengths: list[int], voxels: np.ndarray) -> np.ndarray:
    """(images, voxels), in single precision unless a file has more. `voxels` count in Fortran's order."""
    precision = np.result_type(np.float32, *(image.get_data_dtype() for image, _ in runs))
    check_size(sum(lengths), len(voxels), "the runs")
    require_memory(precision.itemsize * sum(lengths) * len(voxels), "Reading the runs", "Use a smaller mask.")
    values = np.empty((sum(lengths), len(voxels)), precision)
    for run, length, end in zip(runs, lengths, np.cumsum(lengths), strict=True):
        values[end - length : end] = _values(*run).reshape(-1, length, order="F").T.take(voxels, axis=1)
    return values


def _run_names(runs: list[tuple[Any, str]]) -> pd.Index:
    """Files' names, with their folders if need be. Numbers would let new runs pass for fitted ones."""
    paths = pd.Index([name for _, name in runs])
    if paths.has_duplicates:
        raise InputError(f"The run {listed(repeats(paths))} is given twice.", "Give each once.")
    stems = paths.map(lambda path: Path(path).name.removesuffix(".gz").removesuffix(".nii"))
    return stems if stems.is_unique else paths


def _region_names(labels: np.ndarray, names: Any) -> list[str]:
    series = pd.Series({} if names is None else names, dtype=object)
    given = dict(zip(as_text(series.index), as_text(series), strict=True))
    called = pd.Index([given.get(str(label)) or f"region{label}" for label in labels])
    if called.has_duplicates:
        raise InputError(f"Two regions are called {listed(repeats(called))}.", "Rename one.")
    return list(called)


def _millimetres(voxels: np.ndarray, image: Any) -> np.ndarray:
    """On a regular grid along the world's axes, which is the true one unless the slices are oblique."""
    linear, centre = image.affine[:3, :3], (np.array(image.shape[:3]) - 1) / 2
    axes, signs = _nibabel().io_orientation(image.affine).T
    steps = np.zeros((3, 3))
    steps[np.arange(3), axes.astype(int)] = signs * np.linalg.norm(linear, axis=0)
    return (voxels - centre) @ steps + linear @ centre + image.affine[:3, 3]
