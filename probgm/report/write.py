"""From any fit to its report."""

from collections.abc import Callable
from importlib.metadata import version
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from probgm import registry
from probgm.data.annotated import from_obs
from probgm.data.writing import replacing
from probgm.errors import InputError, listed
from probgm.report.content import Report, Table
from probgm.report.page import render
from probgm.storage.settings import in_words, settings_in_words


def write_report(fit: Any, path: str | PathLike[str], *, color: Any = None, **options: Any) -> Path:
    """Write a fit's report to `path`, and return where it is. `Fit.report` describes the arguments."""
    from probgm.report.images import draw_images

    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise InputError(f"Cannot write the report to {path}.", "Name an .html file in a folder that exists.")
    report = describe(fit, color, **options)
    images = {plot.name: draw_images(plot)["png"] for plot in report.plots}
    with replacing(path) as new:
        new.write_text(render(report, images), encoding="utf-8")
    return path


def describe(fit: Any, color: Any = None, reword: Callable[[str], str] = str, **options: Any) -> Report:
    """A report's content, with its plots not yet drawn. `reword` adapts the fit's advice to the reader."""
    own = registry.output(fit.kind, "report").describe
    options = {
        name: value
        for name, value in {"color": from_obs(color, fit.obs), **options}.items()
        if value is not None
    }
    _, *known = signature(own).parameters
    if unknown := [name for name in options if name not in known]:
        raise InputError(
            f"The report on a {type(fit.model).__name__} has no option {listed(unknown)}.",
            f"It takes {listed(known)}." if known else "It takes none.",
        )
    report, diagnosis = own(fit, **options), fit.diagnose()
    checks = pd.Series(
        [reword(finding.message) for finding in diagnosis.findings],
        pd.Index([finding.status for finding in diagnosis.findings], name="Status"),
    )
    report.sections.setdefault("Diagnostics", []).insert(
        0, Table(diagnosis.verdict, checks.to_frame("Check"))
    )
    notes = [*fit.notes, *(finding.message for finding in diagnosis.findings if finding.status == "problem")]
    report.notes = list(dict.fromkeys(map(reword, notes)))
    report.settings = settings_in_words(fit.model) | {"method": in_words(fit.method)}
    report.settings["version"] = version("probgm")
    return report
