"""The mixture's own options."""

from pathlib import Path

import numpy as np
import pandas as pd

import probgm as pg


def test_the_parts_of_a_mixture_reach_the_fit_its_files_and_predictions(probgm, mixture):
    x = mixture.data
    age = np.random.default_rng(0).normal(50, 10, len(x))
    x.assign(x1=x["x1"] + age / 2, age=age).to_csv("x.csv")
    pd.DataFrame([[1, 0], [0, 1]], ["x1", "x6"], ["x1", "x6"]).to_csv("weights.csv")
    options = (
        "--components student --transform none --hidden-factors 1 --no-discrete --edge-weights weights.csv"
    )
    probgm(f"ggm x.csv --covariates age {options} -o out")
    fit = pg.load("out/fit.nc")
    assert fit.model == pg.MixtureGGM(
        components="student",
        transform=False,
        hidden_factors=1,
        discrete=False,
        edge_weights=(("x1", "x6", 0),),
    )
    assert abs(pd.read_csv("out/effects.csv", index_col=0).loc["age", "x1"] - 0.5) < 0.05
    assert pd.read_csv("out/loadings.csv", index_col=0).shape == (6, 1)
    assert "given 1 hidden factor" in Path("out/report.html").read_text("utf-8")
    probgm("predict out x.csv --covariates age -o new")
    assert pd.read_csv("new/labels.csv")["group"].tolist() == fit.labels.tolist()


def test_tested_edges_and_the_data_are_written_on_request(probgm, mixture):
    probgm("ggm x.csv --max-groups 2 --no-fusion --fdr 0.1 --include-data --plots none -o out")
    fit, written = pg.load("out/fit.nc"), pd.read_csv("out/edge_tests.csv")
    pd.testing.assert_frame_equal(written, fit.edge_tests(0.1).reset_index(drop=True))
    assert f"{written['significant'].sum()} passed" in Path("out/report.html").read_text("utf-8")
    assert callable(fit.numpyro_model())  # which needs the data
