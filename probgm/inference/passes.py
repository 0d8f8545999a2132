"""A pass over the rows, wherever they are: in pieces, on devices and across processes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, repeat
from operator import iadd
from typing import Any

import numpy as np

from probgm.data.arrays import map_tree
from probgm.data.shards import Shards
from probgm.errors import InputError, Remedy, check_choice, listed

_PLATFORMS = ("cpu", "gpu", "tpu")
_ACCELERATOR_CELLS = 1 << 24  # smaller pieces would leave it waiting for its next launch
_CPU_ROOM = 1 << 26  # a CPU device's copy of the data is in the host's memory


@dataclass(frozen=True)
class Placement:
    """Where the passes run. Without devices, that is in NumPy."""

    devices: tuple[Any, ...] = ()
    precision: str = "float64"
    shards: Shards = field(default_factory=Shards)

    @classmethod
    def of(cls, device: Any, precision: str, sharded: bool) -> Placement:
        """From the arguments of `fit`, checked."""
        check_choice("precision", precision, ("float64", "float32"))
        check_choice("sharded", sharded, (True, False))
        if device is None and precision != "float64":
            raise InputError(
                "Single precision is for devices.",
                Remedy("Give {device} too, or leave {precision} out.", device=..., precision=...),
            )
        devices = () if device is None else _find_devices(device)
        return cls(devices, precision, Shards.of_job() if sharded else Shards())

    @property
    def piece_cells(self) -> int | None:
        """The size of piece that suits the devices, if the usual one does not."""
        return _ACCELERATOR_CELLS if self.devices and self.devices[0].platform != "cpu" else None

    @property
    def room(self) -> float:
        """The bytes of data that may stay on the devices between passes."""
        limits = [(device.memory_stats() or {}).get("bytes_limit") for device in self.devices]
        return sum(_CPU_ROOM if limit is None else limit / 2 for limit in limits)


def _find_devices(device: Any) -> tuple[Any, ...]:
    import jax

    if isinstance(device, jax.Device):
        return (device,)
    check_choice("device", device, _PLATFORMS)
    try:
        return tuple(jax.local_devices(backend=device))
    except RuntimeError:
        present = listed(sorted({found.platform for found in jax.local_devices()}))
        raise InputError(
            f"JAX finds no {device.upper()} here, only {present}.",
            'Install its build for that device (for NVIDIA, `pip install "jax[cuda13]"`).',
            Remedy("Or leave {device} out.", device=...),
        ) from None


class Passes:
    """Sums over this process's pieces of rows, and then over the processes.

    `pieces` reads them afresh at each call, as nested tuples of NumPy arrays with `n_bytes` in all.
    """

    def __init__(self, pieces: Callable[[], Iterable[Any]], n_bytes: float, placement: Placement) -> None:
        self.pieces, self.placement = pieces, placement
        self._stays = n_bytes <= placement.room
        self._resident: list[Any] | None = None

    def total(self, kernel: Callable[..., Any], layout: Hashable, *arguments: Any) -> Any:
        """The sum of `kernel(layout, piece, *arguments)`, as NumPy arrays in float64.

        The kernel is a module's function over the arrays' namespace. On a device it is compiled once for
        each layout and set of shapes. Its results have the same shapes for every piece.
        """
        return self._sum(self._each(kernel, layout, repeat(()), arguments))

    def scan(
        self, kernel: Callable[..., Any], layout: Hashable, kept: Sequence[Any], *arguments: Any
    ) -> tuple[Any, list[Any]]:
        """As `total`, for a `kernel(layout, piece, kept, *arguments)` that keeps something of each piece.

        That stays where it was made. `kept` is what the last scan returned, or empty.
        """
        keeping = []

        def sums() -> Iterator[Any]:
            for result, state in self._each(kernel, layout, zip(kept or repeat(None)), arguments):
                keeping.append(state)
                yield result
                del result

        return self._sum(sums()), keeping

    def _sum(self, results: Iterator[Any]) -> Any:
        total = map_tree(lambda leaf: np.array(leaf, float), next(results))
        for result in results:
            total = map_tree(iadd, total, map_tree(np.asarray, result))
            del result  # before the next is made
        return self.placement.shards.sum(total)

    def _each(
        self, kernel: Callable[..., Any], layout: Hashable, own: Iterable[tuple[Any, ...]], arguments: Any
    ) -> Iterator[Any]:
        """Each device has a piece under way while the next is read."""
        devices, under_way = self.placement.devices, []
        if not devices:
            yield from (
                kernel(layout, p, *more, *arguments) for p, more in zip(self.pieces(), own, strict=False)
            )
            return
        import jax

        copies = [self._put(arguments, device) for device in devices]
        pieces: Iterable[Any] = map(self._put, self.pieces(), cycle(devices))
        if self._stays:
            pieces = self._resident = self._resident or list(pieces)
        for piece, more, copy in zip(pieces, own, cycle(copies), strict=False):
            with (
                jax.enable_x64(self.placement.precision == "float64"),
                jax.default_matmul_precision("highest"),
            ):
                under_way.append(_compiled(kernel)(layout, piece, *more, *copy))
            if len(under_way) > len(devices):
                yield under_way.pop(0)
        yield from under_way

    def _put(self, tree: Any, device: Any) -> Any:
        import jax

        # Outside 64-bit mode JAX narrows every array as it arrives.
        with jax.enable_x64(self.placement.precision == "float64"):
            return jax.device_put(tree, device)


@cache
def _compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    import jax

    return jax.jit(kernel, static_argnums=0)
