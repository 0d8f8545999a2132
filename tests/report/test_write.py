import base64
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import ClassVar

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probgm as pg
from probgm.report import describe, write_report
from probgm.report.content import Report, Table
from probgm.report.page import render

MARKUP = '<script>alert("x")</script><img src=x>&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@dataclass(frozen=True)
class Regression(pg.Model):
    prior_sd: float = 10.0
    dims: ClassVar = {"slopes": ("feature_x", "feature_y"), "noise": ()}

    def declare(self, data):
        shape = data.sizes["feature_x"], data.sizes["feature_y"]
        slopes = numpyro.sample("slopes", dist.Normal(0, self.prior_sd).expand(shape).to_event())
        noise = numpyro.sample("noise", dist.HalfNormal())
        numpyro.sample("y", dist.Normal(data["x"].values @ slopes, noise).to_event(1), obs=data["y"].values)

    def solve(self, data, job):
        slopes = np.linalg.lstsq(data["x"].values, data["y"].values)[0]
        return pg.CustomFit.from_draws(self, data, {"slopes": [slopes] * 4, "noise": [0.25] * 4})

    def tables(self, fit):
        return {"my_table": pd.DataFrame({MARKUP: [MARKUP]})}

    def plots(self, fit):
        return {"my_plot": lambda ax: ax.plot([1, 2])}


def words(fit, color=None):
    return Page(render(describe(fit, color), {})).text


@pytest.fixture(scope="module")
def study():
    return pg.simulate_factors(80, {"a": 12, "b": 10}, shared=1, private=1, waves=0, noise_variance=0.3)


@pytest.fixture(scope="module")
def mixture():
    return pg.simulate_mixture((70, 50), 6, shift=2.5)


@pytest.mark.parametrize("model", ["gfa", "ggm"])
def test_the_page_needs_no_other_file_and_names_stay_text(model, study, mixture, tmp_path):
    if model == "gfa":
        data = study.views["a"].add_prefix(MARKUP)
        fit = pg.GFA().fit({MARKUP: data, "b": study.views["b"].iloc[5:]})
    else:
        data = mixture.data.add_prefix(MARKUP)
        fit = pg.MixtureGGM().fit(data)
    color = pd.Series([MARKUP, "other"] * (len(data) // 2), data.index, name=MARKUP)
    page = Page(write_report(fit, tmp_path / "report.html", color=color).read_text(encoding="utf-8"))
    assert MARKUP in page.text
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(images) == len(describe(fit, color).plots) > 5
    for source in images:
        assert base64.b64decode(source.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    anchors = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert {attributes["href"] for tag, attributes in page.tags if tag == "a"} == anchors


def test_a_users_model_has_its_own_results_and_labelled_intervals(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["age", MARKUP])
    fit = Regression().fit({"x": x, "y": (x @ [3, -7]).to_frame("size")})
    page = Page(fit.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    text = " ".join(page.text.split())
    for row in ("feature_x feature_y mean", "age size 3 0", f"{MARKUP} size -7 0", "noise 0.25 0"):
        assert row in text
    assert f"My table. {MARKUP} 0 {MARKUP}" in text
    assert "prior_sd 10.0" in text
    captions = [attributes["alt"] for tag, attributes in page.tags if tag == "img"]
    assert captions == ["My plot.", "The posterior of slopes."]
    with pytest.raises(pg.InputError, match="no option 'color'"):
        fit.report(tmp_path / "report.html", color=x["age"])


def test_an_option_of_another_models_report_is_refused(mixture, tmp_path):
    with pytest.raises(pg.InputError, match=r"no option 'coordinates'\. It takes 'color'"):
        pg.MixtureGGM(1).fit(mixture.data).report(tmp_path / "report.html", coordinates=np.eye(3))


def test_a_long_table_is_cut_and_an_empty_one_left_out():
    long, empty = Table("Long.", pd.DataFrame({"x": np.arange(1234.0)})), Table("Empty.", pd.DataFrame())
    html = render(Report("Title", [], {"Full": [long], "Bare": [empty]}), {})
    assert html.startswith("<!doctype html>")
    assert "Long. The first 200 of 1,234 rows." in html
    assert ("199.00" in html, "200.00" in html, "Bare" in html) == (True, False, False)


def test_factor_findings_say_what_was_planted(study):
    fit = pg.GFA().fit(study.views)
    shared = fit.factors.corrwith(study.factors.iloc[:, 0]).abs().idxmax()
    text = words(fit, study.factors.iloc[:, 0].rename("dose"))
    assert "3 factors in 80 samples with 22 features in 2 views" in text
    assert f"Shared by a and b: {shared}." in text
    assert f"of {shared}." in text.split("Differences in dose account for ")[1].splitlines()[0]
    assert fit.diagnose().verdict in text
    assert repr(fit.model.prior) in text


def test_mixture_findings_say_what_was_planted(mixture):
    text = words(pg.MixtureGGM().fit(mixture.data), mixture.labels.rename("kind"))
    assert "120 samples of 6 variables fall into 2 subgroups" in text
    assert "Subgroup 0 has 70 samples" in text
    assert "kind, 100% of the samples have the value that is commonest in their subgroup, against 58%" in text


def test_numbered_labels_read_as_written_and_unusable_columns_are_named(mixture):
    known = pd.DataFrame({"batch": 20240101.0 + mixture.labels, "site": "Oslo"})
    report = describe(pg.MixtureGGM().fit(mixture.data), known)
    assert report.sections["Subgroups"][-1].frame.to_dict() == {
        "Subgroup 0": {"20240101": 70, "20240102": 0},
        "Subgroup 1": {"20240101": 0, "20240102": 50},
    }
    assert report.findings[-1].startswith("Not compared")
    assert report.findings[-1].endswith(": site.")


def test_noise_is_reported_as_nothing():
    noise = np.random.default_rng(0).normal(size=(200, 4))
    assert "No factor was found" in words(pg.GFA().fit(noise))
    assert "form one group" in words(pg.MixtureGGM().fit(noise))


def test_warnings_come_before_the_figures(study):
    with pytest.warns(pg.FitWarning):
        fit = pg.GFA(max_sweeps=1).fit(study.views)
    assert "did not converge" in words(fit).split("Before relying on this")[1].split("Factors\n")[0]


def test_a_data_file_is_not_overwritten_by_mistake(study, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("mine")
    with pytest.raises(pg.InputError, match=r"\.html"):
        write_report(pg.GFA().fit(study.views), path)
    assert path.read_text() == "mine"


def test_a_notebook_shows_a_table_in_which_names_stay_text():
    factors = pg.GFA().fit({"<b>": pg.simulate_factors().views["view1"]})
    truth = pg.simulate_mixture((90, 60), 4, shift=2.5, shared=0)
    mixture = pg.MixtureGGM(2).fit(truth.data, labels=truth.labels.map({0: "<b>", 1: "c"}))
    for fit in (factors, mixture):
        page = fit._repr_html_()
        assert all(part in page for part in (repr(fit), "<table", "&lt;b&gt;"))
        assert "<b>" not in page
