"""The one way up the layers: from a kind of fit to the package that presents it.

An output package has these modules. They are named and not imported, so that a fit does not wait for
matplotlib or HDF5, nor `probgm --help` for NumPy.

    summary   `tables(fit)`, `lines(fit)` and `glance(fit)`
    plots     `Plots(fit)`
    report    `describe(fit, **options)`, which returns a `Report`
    file      what a saved fit holds

A kind in `COMMANDS` has two more:

    command   the click `command`, and the `SIDE_INFORMATION` options that `probgm predict` needs too
    actions   `predict` and `demo`, with the names of the tables that they write: `PREDICTED` and `TABLES`
"""

from importlib import import_module
from types import ModuleType

OUTPUTS = {"gfa": "probgm.gfa.output", "ggm": "probgm.ggm.output", "custom": "probgm.core.output"}
COMMANDS = ("gfa", "ggm")


def output(kind: str, module: str) -> ModuleType:
    """One module of a kind's output package."""
    return import_module(f"{OUTPUTS[kind]}.{module}")


def public(name: str) -> object:
    """What `pg.<name>` is, or None."""
    package = import_module("probgm")
    return getattr(package, name) if name in package.__all__ else None
