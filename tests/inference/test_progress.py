import io
import sys

import pytest

from probgm.inference import progress


@pytest.mark.parametrize("where", ["terminal", "notebook", "log"])
def test_a_bar_is_drawn_only_where_it_is_seen(monkeypatch, where):
    stream = io.StringIO()
    stream.isatty = lambda: where == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with progress.progress_bar("Factors", True) as bar:
        bar.update()
    assert bool(stream.getvalue()) == (where != "log")
