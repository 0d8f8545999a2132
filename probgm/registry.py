"""The one way up the layers: from a kind of fit to the package that presents it.

An output package has the modules `summary`, `plots`, `report` and `file`, and may have a `command`. They are
named here and not imported, so that a fit does not wait for matplotlib or HDF5.
"""

from importlib import import_module
from types import ModuleType

OUTPUTS = {"gfa": "probgm.gfa.output", "ggm": "probgm.ggm.output", "custom": "probgm.core.output"}


def output(kind: str, module: str) -> ModuleType:
    return import_module(f"{OUTPUTS[kind]}.{module}")
