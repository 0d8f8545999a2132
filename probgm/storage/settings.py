"""Models, parts and methods by class and arguments. A user's own is saved as words, for a stand-in."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from probgm import registry
from probgm.errors import InputError, Message, listed, warn
from probgm.parts import Part
from probgm.storage.record import Record

_PLAIN = str | int | float | np.number | np.bool_ | None


class StandIn:
    """Takes the place of a user's own object. What the user wrote of it says how to give it back."""

    saved: ClassVar[Record]
    argument: ClassVar[str]  # of `pg.load`, as the user would write it

    def __repr__(self) -> str:
        return self.saved["own"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _stand_in, (self.saved, self.argument)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        problem = f"This needs your own {self!r}, whose code is not in the file."
        raise InputError(problem, f"Use pg.load(path, {self.argument}).")


def describe(setting: Any) -> Any:
    """A setting as plain values, from which `rebuild` makes it again."""
    if isinstance(setting, _PLAIN | np.ndarray | pd.Index):
        return setting
    if isinstance(setting, StandIn):
        return setting.saved
    if isinstance(setting, Mapping):
        return {"pairs": [[key, describe(value)] for key, value in setting.items()]}
    if isinstance(setting, list | tuple):
        return (list if isinstance(setting, list) else tuple)(map(describe, setting))
    mro = type(setting).__mro__
    base = next((cls for cls in mro if _is_ours(cls) and _our_class(cls.__name__) is cls), object)
    arguments = {name: describe(getattr(setting, name)) for name in _field_names(base)}
    if base is type(setting) and is_dataclass(base):
        return {"class": base.__name__, "arguments": arguments}
    written = _written(type(setting), base)
    values = {name: getattr(setting, name) for name in (*_field_names(type(setting)), *written)}
    attributes: Record = {name: x for name, x in values.items() if isinstance(x, _PLAIN)}
    if "named_factors" in written:  # a loaded fit's labels need no code
        attributes["named_factors"] = tuple(values["named_factors"])
    return {
        "own": in_words(setting) if base is object or is_dataclass(setting) else _own_repr(setting),
        "base": None if base is object else base.__name__,
        "methods": [name for name in written if name not in attributes and _is_code(type(setting), name)],
        "arguments": arguments,
        "attributes": attributes,
    }


def rebuild(record: Any, given: Any = None, argument: str = "model=...", own: Record | None = None) -> Any:
    """The described setting. `given` is the user's object for it, and `own` has those for its arguments."""
    if isinstance(record, list | tuple):
        return given or type(record)(rebuild(part, None, argument) for part in record)
    if not isinstance(record, dict):
        return record
    if "pairs" in record:
        if not isinstance(given, Mapping | None):
            raise InputError(f"{argument.partition('=')[0]} must be a dict, not {given!r}.")
        return {
            key: rebuild(part, (given or {}).get(key), argument.replace("...", f"{{{key!r}: ...}}"))
            for key, part in record["pairs"]
        }
    if "own" in record:
        return _stand_in(record, argument) if given is None else _checked(given, record, argument)
    cls = _class_named(record["class"])
    if given is not None and type(given) is not cls:
        warn(f"The fit was made with {cls.__name__}, so the {in_words(given)} that was given is not used.")
    if not is_dataclass(cls) or record["arguments"].keys() - {*_field_names(cls)}:
        raise InputError(
            f"The file has settings of {cls.__name__} that this probgm lacks.", "Upgrade probgm."
        )
    return cls(**_arguments(record, own or {}))


def check_names(settings: Record, own: Mapping[str, Any]) -> None:
    """Refuse parts under names that no saved setting has."""
    names = ["model", *(name for setting in settings.values() for name in setting["arguments"])]
    if unknown := [name for name, part in own.items() if name not in names and part is not None]:
        raise InputError(f"The saved fit has no setting {listed(unknown)}.", f"It has {listed(names, 30)}.")


def _arguments(record: Record, own: Mapping[str, Any]) -> Record:
    return {name: rebuild(part, own.get(name), f"{name}=...") for name, part in record["arguments"].items()}


def _stand_in(record: Record, argument: str) -> Any:
    """An instance of the nearest of probgm's classes, which refuses the calls that the user had written."""
    base = _class_named(record["base"]) if record["base"] else object
    members: Record = {
        name: StandIn.refuse if callable(getattr(base, name, None)) else property(StandIn.refuse)
        for name in (*record["methods"], *getattr(base, "__abstractmethods__", ()))
    }
    members = {name: x for name, x in (members | record["attributes"]).items() if _is_replaceable(name, base)}
    members |= {"saved": record, "argument": argument}
    stand_in = type(record["own"].partition("(")[0], (StandIn, base), members)(**_arguments(record, {}))
    vars(stand_in).update({name: x for name, x in record["attributes"].items() if not hasattr(StandIn, name)})
    return stand_in


def _checked(given: Any, record: Record, argument: str) -> Any:
    name = argument.partition("=")[0]
    if not (isinstance(given, _class_named(record["base"])) if record["base"] else callable(given)):
        raise InputError(f"{name} must be your own {record['own']}, not {given!r}.")
    if any(getattr(given, key, None) != x for key, x in record["attributes"].items() if x == x):
        problem = f"The fit was made with {name}={record['own']}, and was given {in_words(given)}."
        warn(Message(problem, "Its results are those of the first, and new samples get the second."))
    return given


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "probgm" and not issubclass(cls, StandIn)


def _our_class(name: str) -> type | None:
    """The only classes that a file can name: probgm's public ones, and its parts."""
    if isinstance(public := registry.public(name), type):
        return public
    return next((cls for cls in _descendants(Part) if cls.__name__ == name and _is_ours(cls)), None)


def _class_named(name: str) -> type:
    if (cls := _our_class(name)) is None:
        raise InputError(f"The file names {name!r}, which this probgm lacks.", "Upgrade probgm.")
    return cls


def _descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def _field_names(cls: type) -> list[str]:
    return [field.name for field in fields(cls) if field.init] if is_dataclass(cls) else []


def _is_replaceable(name: str, base: type) -> bool:
    return name == "__call__" or (not name.startswith("__") and hasattr(base, name))


def _written(cls: type, base: type) -> list[str]:
    """What a user's class has in place of the base's own. An offer that fell back to its default is not."""
    ours = {
        id(member) for each in base.__mro__ for member in vars(each).values() if hasattr(member, "__get__")
    }
    own = [each for each in cls.__mro__ if each not in base.__mro__]
    names = {name for each in own for name, member in vars(each).items() if id(member) not in ours}
    return sorted(name for name in names if _is_replaceable(name, base))


def _is_code(cls: type, name: str) -> bool:
    member = getattr(cls, name)
    return callable(member) or hasattr(member, "__get__")


def in_words(value: Any, ours: bool = False) -> str:
    """Like `repr`, but with anything of a user's that could hold data as its name alone."""
    if isinstance(value, _PLAIN | StandIn) or (ours and isinstance(value, tuple)):
        return repr(value)
    if ours and isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {in_words(part)}" for key, part in value.items()) + "}"
    if is_dataclass(value) and not isinstance(value, type):
        shown = [f"{name}={words}" for name, words in settings_in_words(value).items()]
        return f"{type(value).__name__}({', '.join(shown)})"
    value = getattr(value, "func", value)  # a `partial` holds its arguments
    return str(getattr(value, "__name__", type(value).__name__))


def settings_in_words(value: Any) -> dict[str, str]:
    names = [f.name for f in fields(value) if f.repr] if is_dataclass(value) else vars(value)
    return {name: in_words(getattr(value, name), _is_ours(type(value))) for name in names if name[0] != "_"}


def _own_repr(value: Any) -> str:
    return type(value).__name__ if type(value).__repr__ is object.__repr__ else repr(value)
