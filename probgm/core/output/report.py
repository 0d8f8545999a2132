"""The report on a user's own model."""

from typing import Any

from probgm.core.custom import CustomFit
from probgm.errors import InputError, Remedy
from probgm.report.content import Block, Plotter, Report, Table


def describe(fit: CustomFit, color: Any) -> Report:
    if color is not None:
        remedy = Remedy("Leave {color} out, and compare in the model's own `tables` or `plots`.", color=...)
        raise InputError("This report has nothing to compare with known labels.", remedy)
    plot = Plotter(fit)
    results: list[Block] = [plot(name, _caption(name)) for name in fit.model.plots(fit)]
    for name, table in fit.tables().items():
        if name in fit.reported:
            results.append(plot("intervals", f"The posterior of {name}.", name, suffix=name))
        results.append(Table(_caption(name), table, ".3g"))
    course: list[Block] = [plot("trace", "The course of the fit.")] if len(fit.trace) else []
    return Report(type(fit.model).__name__, [repr(fit)], {"Results": results, "Diagnostics": course})


def _caption(name: str) -> str:
    return f"{name.replace('_', ' ').capitalize()}."
