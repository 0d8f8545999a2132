"""What all replaceable parts share: a declaration, and optional offers that unlock faster paths."""

from abc import ABC
from collections.abc import Mapping
from typing import ClassVar


class Part(ABC):  # noqa: B024 (each kind of part has abstract methods of its own)
    """A piece of a model's declaration. Solvers ask what it offers, and never what it is.

    An offer, such as closed-form updates, is true of one declaration only. So a subclass keeps the offers
    that it inherits unless it rewrites the declaration that they rest on; then a flag becomes False, and a
    method falls back to the default of its kind of part.

    Attributes
    ----------
    rests_on : dict of tuple of str
        For each offer, the methods that make up the declaration of which it is true.
    """

    rests_on: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    def __init_subclass__(cls) -> None:
        def writers(name: str) -> list[int]:
            return [depth for depth, each in enumerate(cls.__mro__) if name in vars(each)]

        for offer, declaration in cls.rests_on.items():
            nearest, *_, plainest = 2 * writers(offer)
            if any(depth < nearest for name in declaration for depth in writers(name)):
                default = vars(cls.__mro__[plainest])[offer]
                setattr(cls, offer, False if isinstance(default, bool) else default)
