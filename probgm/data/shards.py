"""Rows divided among the processes of a `jax.distributed` job, which exchange nothing but sums.

Every process runs the same small algebra on the same sums, and so takes the same decisions.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from probgm.data.arrays import Tree, map_tree
from probgm.data.sources import RowSource
from probgm.errors import InputError

_LEFT, _FAILED = -1, -2  # what a process answers at a roll call, in place of its message's length
_LEAST_MESSAGE = 1024


class Shards:
    """All processes must make the same calls in the same order. With one process they cost nothing."""

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count = index, count
        self._parted = False

    @classmethod
    def of_job(cls) -> "Shards":
        import jax

        if not jax.distributed.is_initialized():
            raise InputError(
                "Sharded rows need a job of several processes. Call jax.distributed.initialize()."
            )
        return cls(jax.process_index(), jax.process_count())

    def sum(self, tree: Tree) -> Tree:
        """Nested tuples of arrays, summed over the processes in float64."""
        if self.count == 1:
            return tree
        leaves: list[np.ndarray] = []
        map_tree(lambda leaf: leaves.append(np.ravel(leaf)), tree)
        message = np.concatenate(leaves, dtype=float)
        self._expect(len(message))
        parts = iter(np.split(all_reduce(message), np.cumsum([len(leaf) for leaf in leaves])))
        return map_tree(lambda leaf: next(parts).reshape(np.shape(leaf))[()], tree)

    def gather(self, values: Any) -> np.ndarray:
        """(processes, ...) each one's array, all of one shape. For minima and maxima, say."""
        return self.sum(self._in_own_row(values))

    def gather_json(self, value: Any) -> list[Any]:
        """Each process's names or settings."""
        text = json.dumps(value).encode()
        padded = np.frombuffer(text.ljust(int(self.gather(len(text)).max())), np.uint8)
        return [json.loads(row.astype(np.uint8).tobytes()) for row in self.gather(padded)]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Around a whole fit. A process that fails or stops early tells the others, or they would wait."""
        answer = _LEFT
        try:
            yield
        except Exception:
            answer = _FAILED
            raise
        finally:
            if self.count > 1 and not self._parted:
                self._roll_call(answer)

    def _expect(self, length: int) -> None:
        answers = self._roll_call(length)
        if self._parted and (answers == _FAILED).any():
            raise InputError(f"Process {int(np.argmax(answers == _FAILED))} failed. See its own message.")
        if self._parted and (answers == _LEFT).any():
            raise KeyboardInterrupt
        if self._parted:
            raise InputError(
                "The processes are out of step. Give each the same columns, settings and seed, on the same "
                "kind of machine with the same number of threads."
            )

    def _roll_call(self, answer: int) -> np.ndarray:
        answers = all_reduce(self._in_own_row(answer))
        self._parted = bool((answers != answer).any())
        return answers

    def _in_own_row(self, values: Any) -> np.ndarray:
        rows = np.zeros((self.count, *np.shape(values)))
        rows[self.index] = values
        return rows


def shard(array: Any) -> RowSource:
    """This process's share of the rows of an array that every process can open. Nothing is read."""
    shards, source = Shards.of_job(), RowSource.of(array)
    if len(source.rows) < shards.count:
        raise InputError(
            f"There are {len(source.rows)} rows for {shards.count} processes. Use fewer processes."
        )
    first, last = (len(source.rows) * (shards.index + end) // shards.count for end in (0, 1))
    return replace(source, rows=source.rows[first:last], is_shard=True)


def all_reduce(message: np.ndarray) -> np.ndarray:
    """The only communication. Lengths are rounded up to powers of two, as each new one is compiled."""
    import jax

    padded = np.zeros((1, max(1 << (len(message) - 1).bit_length(), _LEAST_MESSAGE)))
    padded[0, : len(message)] = message
    by_process, add = _collective()
    with jax.enable_x64(True):
        total = add(jax.make_array_from_process_local_data(by_process, padded))
        return np.array(total.addressable_data(0))[: len(message)]


@cache
def _collective() -> tuple[Any, Any]:
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    one_each = {device.process_index: device for device in jax.devices()}
    mesh = Mesh(np.array([one_each[index] for index in sorted(one_each)]), ("process",))
    add = jax.jit(lambda rows: rows.sum(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("process")), add
