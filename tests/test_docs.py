"""The code in the manual, the tutorials and the gallery runs as written."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("tutorials/*.md"))]
CHECKED = {"non_negative", "outcome", "pathways", "smooth_loadings", "subjects"}  # by test_extensions.py
GALLERY = [path for path in sorted(ROOT.glob("models/*.py")) if path.stem not in CHECKED]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script"])
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_pages_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    runpy.run_path(str(script), run_name="__main__")
    assert all(
        Path(name).exists() for name in re.findall(r"\.\./docs/images/(.+?)\)", page.read_text("utf-8"))
    )


@pytest.mark.parametrize("script", GALLERY, ids=lambda path: path.name)
def test_the_gallery_runs(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_links_lead_to_files():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_closed_form_fits_load_no_heavy_library():
    code = (
        "import sys, probgm as pg; pg.GFA().fit(pg.simulate_factors().views).summary();"
        "pg.MixtureGGM(2).fit(pg.simulate_mixture((60,), 4).data).summary();"
        "print([name for name in ('jax', 'arviz', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
