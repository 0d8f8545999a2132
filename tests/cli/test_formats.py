import anndata
import mudata
import nibabel
import numpy as np
import pandas as pd
import pytest

import probgm as pg

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning:mudata"
)

QUICK = "--plots none -q"


def factors(folder):
    return pg.read_table(f"{folder}/factors.csv")


@pytest.fixture
def expected(probgm, study):
    probgm(f"gfa a.csv b.csv --groups info.csv:batch --covariates info.csv:dose -o plain {QUICK}")
    return factors("plain")


def test_a_mudata_with_a_layer_and_columns_by_name(probgm, study, expected):
    info, (a, b) = pg.read_annotations("info.csv"), study.views.values()
    first = anndata.AnnData(0 * a.assign(junk=1.0), info, layers={"logs": a.assign(junk=np.arange(60.0) % 7)})
    first.var["highly_variable"] = first.var_names != "junk"
    mudata.MuData({"a": first, "b": anndata.AnnData(b[::-1])}).write("x.h5mu")
    side = "--groups batch --covariates a:dose"
    probgm(f"gfa x.h5mu --layer a=logs {side} --color x.h5mu:kind --annotate -o out {QUICK}")
    np.testing.assert_allclose(factors("out"), expected, atol=1e-8)
    written = mudata.read_h5mu("out/annotated.h5mu")
    np.testing.assert_allclose(written.obsm["X_mofa"], expected.loc[written.obs_names], atol=1e-8)
    probgm(f"predict out x.h5mu {side} -o new -q")
    np.testing.assert_allclose(factors("new"), expected, atol=1e-6)
    assert "--annotate needs" in probgm(f"gfa a.csv --annotate {QUICK}", fails=True).stderr


def test_a_long_table(probgm, study, expected):
    long = pd.concat(
        {name: view.stack() for name, view in study.views.items()}, names=["view", "sample", "feature"]
    )
    long.reset_index(name="value").join(pg.read_annotations("info.csv"), "sample").to_csv(
        "x.csv", index=False
    )
    probgm(f"gfa x.csv --groups batch --covariates dose -o out {QUICK}")
    np.testing.assert_allclose(factors("out"), expected, atol=1e-8)


def test_subgroups_of_an_anndata(probgm, mixture):
    x = mixture.data.rename(index=str)
    anndata.AnnData(x, x[[]].assign(kind=np.where(mixture.labels, "b", "a"))).write_h5ad("x.h5ad")
    probgm(f"ggm x.h5ad --labels kind --annotate -o out {QUICK}")
    obs = anndata.read_h5ad("out/annotated.h5ad").obs
    assert obs["subgroup"].tolist() == obs["kind"].tolist()


def test_from_images_to_maps(probgm, study):
    voxels = pd.concat(study.views.values(), axis=1).to_numpy().T.reshape(7, 2, 1, 60)
    nibabel.Nifti1Image(np.repeat(np.uint8([1, 2]), [8, 6]).reshape(7, 2, 1), np.eye(4)).to_filename(
        "atlas.nii"
    )
    for run in (0, 1):
        nibabel.Nifti1Image(voxels[..., 30 * run : 30 * run + 30] + 50 * run, np.eye(4)).to_filename(
            f"r{run}.nii"
        )
    probgm(f"gfa r0.nii r1.nii --atlas atlas.nii --threshold 0.9 --color info.csv:kind -o out {QUICK}")
    fit = pg.GFA().fit(study.views, groups=np.arange(60) < 30)
    loadings, sd = (pd.concat(each.values()) for each in (fit.loadings, fit.loading_sd))
    maps = nibabel.load("out/maps.nii.gz").get_fdata().reshape(14, -1)
    np.testing.assert_allclose(maps, loadings * (abs(loadings) > 1.645 * sd), atol=1e-3)
    assert "--atlas or --mask" in probgm(f"gfa r0.nii r1.nii {QUICK}", fails=True).stderr
