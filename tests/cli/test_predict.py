import numpy as np
import pandas as pd

import probgm as pg


def test_a_saved_fit_predicts_the_other_view_after_the_same_logarithms(probgm, study):
    np.exp(study.views["a"]).to_csv("a.csv")
    np.exp(study.views["a"]).iloc[:5, ::-1].to_csv("later.csv")
    probgm("gfa a.csv b.csv --log-view a --plots none -o out")
    assert "Logarithms" in probgm("predict out/fit.nc later.csv -o new").output
    expected = pg.GFA().fit(study.views).predict({"a": study.views["a"].iloc[:5]}).mean["b"]
    predicted = pd.read_csv("new/predicted.csv", index_col=0)
    assert list(predicted.columns) == [f"b:{name}" for name in expected.columns]
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_a_file_that_is_no_view_is_refused(probgm, study):
    probgm("gfa a.csv b.csv --plots none -o out")
    study.views["a"].iloc[:, :3].to_csv("part.csv")
    assert "which view 'part'" in probgm("predict out/fit.nc part.csv", fails=True).output
    assert "not a saved fit" in probgm("predict a.csv b.csv", fails=True).output


def test_a_saved_mixture_labels_new_samples(probgm, mixture):
    np.exp(mixture.data.iloc[:100]).to_csv("early.csv")
    np.exp(mixture.data.iloc[100:, ::-1]).to_csv("later.csv")
    probgm("ggm early.csv --log --plots none -o out")
    probgm("predict out/fit.nc later.csv -o new")
    labels = pd.read_csv("new/labels.csv", index_col=0)
    assert labels["group"].to_dict() == mixture.labels.iloc[100:].to_dict()
    assert "one table" in probgm("predict out/fit.nc later.csv early.csv", fails=True).output
    assert "Leave --groups out." in probgm("predict out later.csv --groups batch", fails=True).output


def test_new_samples_get_the_names_of_known_subgroups(probgm, mixture):
    kinds = mixture.labels.map({0: "wild", 1: "mutant"}).rename("kind")
    kinds.to_csv("kinds.csv")
    probgm("ggm x.csv --labels kinds.csv --plots none -o out")
    probgm("predict out x.csv -o new")
    assert pd.read_csv("new/labels.csv", index_col=0)["label"].to_dict() == kinds.to_dict()


def test_groups_that_were_numbers_in_python_match_those_in_a_file(probgm, study):
    batch = pd.read_csv("info.csv", index_col=0)["batch"]
    fit = pg.GFA().fit(study.views, groups=batch)
    fit.save("fit.nc")
    probgm("predict fit.nc a.csv --groups info.csv:batch -o new")
    expected = fit.transform({"a": study.views["a"]}, groups=batch)
    np.testing.assert_allclose(pd.read_csv("new/factors.csv", index_col=0), expected)
