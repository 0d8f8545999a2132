import nibabel
import numpy as np
import pandas as pd
import pytest

import probgm as pg

AFFINE = np.array([[0, -3.0, 0, 10], [2, 0, 0, -20], [0, 0, 4, 5], [0, 0, 0, 1]])
ATLAS = np.random.default_rng(0).integers(0, 3, (3, 4, 2)).astype(np.int16) * 7
RUNS = np.random.default_rng(1).integers(-500, 500, (2, 3, 4, 2, 6)).astype(np.int16)


def image(values, affine=AFFINE):
    return nibabel.Nifti1Image(values, affine)


@pytest.fixture
def scan(tmp_path):
    for name, run in zip(("a.nii.gz", "b.nii"), RUNS, strict=True):
        saved = image(run)
        saved.set_sform(AFFINE, "mni")
        saved.to_filename(tmp_path / name)
    return pg.read_images([tmp_path / "a.nii.gz", tmp_path / "b.nii"], atlas=image(ATLAS), names={7: "V1"})


def test_each_voxel_has_its_series_region_and_place(scan):
    assert list(scan.views) == ["V1", "region14"]
    assert scan.runs.tolist() == ["a"] * 6 + ["b"] * 6
    assert len(scan.coordinates) == np.count_nonzero(ATLAS)
    for label, view in zip((7, 14), scan.views.values(), strict=True):
        for name, series in view.items():
            i, j, k = map(int, name.split("_"))
            assert ATLAS[i, j, k] == label
            np.testing.assert_array_equal(series, RUNS[:, i, j, k].ravel())
            np.testing.assert_allclose(scan.coordinates.loc[name], (AFFINE @ [i, j, k, 1])[:3])


def test_a_mask_alone_or_within_an_atlas():
    mask = np.where(np.arange(3)[:, None, None] > 0, 1, np.nan) + 0 * ATLAS
    assert pg.read_images(image(RUNS[0]), mask=image(mask)).views["voxels"].shape == (6, 16)
    both = pg.read_images([image(RUNS[0, ..., t]) for t in range(6)], image(ATLAS), image(mask))
    assert (len(both.coordinates), both.runs.nunique()) == (np.count_nonzero(ATLAS[1:]), 1)


def test_maps_go_back_with_their_signs_and_their_space(scan, tmp_path):
    values = {name: view[:2].T[::-1] for name, view in scan.views.items()}
    scan.to_nifti(values | {"behaviour": pd.DataFrame([[1, 2]])}, tmp_path / "maps.nii.gz")
    maps = nibabel.load(tmp_path / "maps.nii.gz")
    expected = RUNS[0, ..., :2] * (ATLAS > 0)[..., None]
    np.testing.assert_array_equal(maps.get_fdata(), expected)
    np.testing.assert_array_equal(maps.affine, AFFINE)
    assert maps.get_sform(coded=True)[1] == 4
    sd = {name: 0 * view + 100 for name, view in values.items()}
    cut = scan.to_nifti(values, sd=sd, prob=0.95).get_fdata()
    np.testing.assert_array_equal(cut, expected * (abs(expected) >= 196))
    np.testing.assert_array_equal(
        scan.to_nifti(values["V1"][1], sd=sd["V1"][1], prob=0.95).get_fdata(), cut[..., 1] * (ATLAS == 7)
    )


def test_oblique_slices_lie_on_a_grid():
    turn = np.eye(4)
    turn[:3, :3] = nibabel.eulerangles.euler2mat(0.2, 0.1)
    scan = pg.read_images(image(RUNS[0], turn @ AFFINE), mask=image(1 + ATLAS, turn @ AFFINE))
    assert scan.coordinates.round(6).nunique().tolist() == [4, 3, 2]


SHIFTED = AFFINE + np.outer([1, 0, 0, 0], [0, 0, 0, 1.5])


@pytest.mark.parametrize(
    ("runs", "atlas", "message"),
    [
        ([image(RUNS[0])], image(ATLAS[1:]), r"grid of the atlas is \(2, 4, 2\)"),
        ([image(RUNS[0])], image(ATLAS, SHIFTED), "the atlas .* different places"),
        ([image(RUNS[0]), image(RUNS[1], SHIFTED)], image(ATLAS), "run 2 .* different places"),
        ([image(RUNS[0])], image(ATLAS / 20), "not whole numbers"),
        ([image(RUNS[0])], image(RUNS[1]), "several volumes"),
        ([image(RUNS[0])], image(0 * ATLAS), "no voxels"),
        ([image(RUNS[0]), image(ATLAS)], image(ATLAS), "3 dimensions in run 2"),
        ([image(RUNS[0])], None, "`atlas`, `mask`"),
        ([], image(ATLAS), "no runs"),
    ],
)
def test_what_does_not_match_is_refused(runs, atlas, message):
    with pytest.raises(pg.InputError, match=message):
        pg.read_images(runs, atlas)


def test_a_file_that_was_cut_short_is_named(scan, tmp_path):
    for path in (tmp_path / "a.nii.gz", tmp_path / "b.nii"):
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(pg.InputError, match=f"Cannot read .*{path.name}"):
            pg.read_images(path, image(ATLAS))


def test_runs_must_be_in_the_order_of_their_numbers(tmp_path):
    paths = [tmp_path / f"run{number}.nii" for number in (1, 2, 10)]
    for path in paths:
        nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 1, 3)), np.eye(4)), path)
    mask = nibabel.Nifti1Image(np.ones((2, 2, 1)), np.eye(4))
    assert list(pg.read_images(paths, mask=mask).runs.unique()) == ["run1", "run2", "run10"]
    with pytest.raises(pg.InputError, match=r"run10.nii is given before .*run2.nii"):
        pg.read_images(sorted(paths), mask=mask)
