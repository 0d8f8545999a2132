"""Models, priors, penalties and methods by name and arguments. A user's own is saved as words alone."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NoReturn

import probgm as pg
from probgm.errors import InputError
from probgm.priors.base import Prior
from probgm.priors.noise import GammaNoise
from probgm.priors.penalties import Penalty
from probgm.storage.record import Record

# Only these are ever built from a file.
_KNOWN = (
    *("GFA", "ARD", "Horseshoe", "SpikeAndSlab", "LowRankARD", "GammaNoise"),
    *("MixtureGGM", "MCP", "SCAD", "Lasso", "Grid", "Lambdas"),
    *("ClosedForm", "SVI", "MAP", "NUTS", "Gibbs"),
)


@dataclass(frozen=True, repr=False)
class _Absent:
    """Stands where a user's own object was, and says so when it is needed."""

    role: str = ""
    description: str = ""

    def __repr__(self) -> str:
        return self.description

    def __call__(self, *_: Any) -> NoReturn:
        remedy = (
            "Give pg.SVI the guide again" if self.role == "guide" else f"Use pg.load(path, {self.role}=...)"
        )
        raise InputError(f"This needs your own {self.description}, whose code is not in the file. {remedy}.")


class _AbsentPrior(_Absent, Prior):
    def loadings(self, view: Any) -> NoReturn:
        self()


class _AbsentPenalty(_Absent, Penalty):
    pass


@dataclass(frozen=True, repr=False)
class _AbsentNoise(_Absent, GammaNoise):
    def distribution(self, mean: Any, sd: Any) -> NoReturn:
        self()


_STAND_INS = {"prior": _AbsentPrior, "penalty": _AbsentPenalty, "noise": _AbsentNoise}


def describe(setting: Any) -> Record:
    name = type(setting).__name__
    if name in _KNOWN and type(setting) is getattr(pg, name):
        return {
            "class": name,
            "arguments": {f.name: _argument(getattr(setting, f.name)) for f in fields(setting)},
        }
    noise = {f.name: getattr(setting, f.name) for f in fields(GammaNoise) if isinstance(setting, GammaNoise)}
    plain = type(setting).__repr__ is object.__repr__  # which would show only an address
    return {"own": getattr(setting, "__name__", name if plain else repr(setting)), "arguments": noise}


def _argument(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {"pairs": list(value.items())}
    nested = callable(value) or isinstance(value, Prior | GammaNoise) or type(value).__name__ in _KNOWN
    return describe(value) if nested else value


def rebuild(record: Any, own: Mapping[str, Any], role: str = "") -> Any:
    """`own` has the user's objects, by the argument that they were."""
    if not isinstance(record, dict):
        return record
    if "pairs" in record:
        return dict(record["pairs"])
    if "own" in record:
        stand_in = _STAND_INS.get(role, _Absent)
        return own.get(role) or stand_in(role=role, description=record["own"], **record["arguments"])
    if record["class"] not in _KNOWN:
        raise InputError(f"The file names {record['class']!r}, which this probgm lacks. Upgrade probgm.")
    return getattr(pg, record["class"])(
        **{k: rebuild(value, own, k) for k, value in record["arguments"].items()}
    )
