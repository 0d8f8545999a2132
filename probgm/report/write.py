"""From a fit of either model to its report."""

from collections.abc import Callable
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from probgm import registry
from probgm.errors import InputError
from probgm.report.content import Report, Table
from probgm.report.page import render
from probgm.storage.files import replacing


def write_report(fit: Any, path: str | PathLike[str], *, color: Any = None, **options: Any) -> Path:
    """Write one HTML page that needs no other file: the findings, diagnostics, figures and settings.

    Args:
        color: Known labels or measurements to compare the results with, a column for each.
        coordinates: For a factor analysis, each feature's voxel, as `fit.plot.brain` takes them.
    """
    from probgm.report.images import draw_images

    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise InputError(f"Cannot write the report to {path}. Name an .html file in a folder that exists.")
    report = describe(fit, color, **options)
    images = {plot.name: draw_images(plot)["png"] for plot in report.plots}
    with replacing(path) as new:
        new.write_text(render(report, images), encoding="utf-8")
    return path


def describe(fit: Any, color: Any = None, reword: Callable[[str], str] = str, **options: Any) -> Report:
    """A report's content, with its plots not yet drawn. `reword` adapts the fit's advice to the reader."""
    options = {name: value for name, value in options.items() if value is not None}
    report = registry.output(fit.kind, "report").describe(fit, color, **options)
    diagnosis = fit.diagnose()
    checks = pd.Series(
        [reword(finding.message) for finding in diagnosis.findings],
        pd.Index([finding.status for finding in diagnosis.findings], name="Status"),
    )
    report.sections["Diagnostics"].insert(0, Table(diagnosis.verdict, checks.to_frame("Check")))
    notes = [*fit.notes, *(finding.message for finding in diagnosis.findings if finding.status == "problem")]
    report.notes = list(dict.fromkeys(map(reword, notes)))
    report.settings = {name: repr(value) for name, value in vars(fit.model).items()}
    report.settings["version"] = version("probgm")
    return report
