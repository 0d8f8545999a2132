"""Rows divided among the processes of a `jax.distributed` job, which exchange nothing but sums.

Every process runs the same small algebra on the same sums, and so takes the same decisions.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial, reduce
from operator import add
from typing import Any

import numpy as np

from probgm.data.annotated import selected
from probgm.data.arrays import map_tree
from probgm.data.sources import RowSource
from probgm.errors import InputError

_LEFT, _FAILED = -1, -2  # what a process answers at a roll call, in place of its message's length
_LEAST_MESSAGE = 1024


class Shards:
    """The collective operations of a job. Every process must call the same ones, in the same order."""

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count = index, count
        self._parted = False

    @classmethod
    def of_job(cls) -> Shards:
        """This process's place in the running `jax.distributed` job."""
        import jax

        if not jax.distributed.is_initialized():
            raise InputError(
                "Sharded rows need a job of several processes.", "Call jax.distributed.initialize()."
            )
        return cls(jax.process_index(), jax.process_count())

    def sum[Tree](self, tree: Tree) -> Tree:
        """Nested tuples of arrays, summed over the processes in float64."""
        if self.count == 1:
            return tree
        leaves: list[np.ndarray] = []
        map_tree(lambda leaf: leaves.append(np.ravel(leaf)), tree)
        message = np.concatenate(leaves, dtype=float)
        self._expect(len(message))
        parts = iter(np.split(all_reduce(message), np.cumsum([len(leaf) for leaf in leaves])))
        return map_tree(lambda leaf: next(parts).reshape(np.shape(leaf))[()], tree)

    def sum_over[Tree](self, parts: Iterable[Tree]) -> Tree:
        """Nested tuples of arrays, summed over this process's chunks and then over the processes."""
        return self.sum(reduce(partial(map_tree, add), parts))

    def require_same_columns(self, names: Any) -> None:
        """Refuse processes whose column names differ. `names` are lists, or a dict of them by view."""
        if self.count > 1 and np.ptp(self.gather(zlib.crc32(repr(names).encode()))):
            what, same = ("views", "views and columns") if isinstance(names, dict) else ("columns", "columns")
            raise InputError(f"The processes' {what} differ.", f"Give each the same {same}, in one order.")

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
            raise InputError(f"Process {int(np.argmax(answers == _FAILED))} failed.", "See its own message.")
        if self._parted and (answers == _LEFT).any():
            raise KeyboardInterrupt
        if self._parted:
            raise InputError(
                "The processes are out of step.",
                "Give each the same columns, settings and seed, on the same kind of machine with the same "
                "number of threads.",
            )

    def _roll_call(self, answer: int) -> np.ndarray:
        answers = all_reduce(self._in_own_row(answer))
        self._parted = bool((answers != answer).any())
        return answers

    def _in_own_row(self, values: Any) -> np.ndarray:
        rows = np.zeros((self.count, *np.shape(values)))
        rows[self.index] = values
        return rows


class Chunks:
    """A table's rows, for passes that transform them and sum statistics over every process's.

    Without `spans` the rows are held as one chunk, to which each transform is applied once. With them the
    rows are streamed: each pass reads them again, through every transform so far. Transforms and statistics
    take a span of rows and its chunk.
    """

    def __init__(self, source: RowSource, shards: Shards, spans: Iterable[slice] | None = None) -> None:
        self.shards, self.spans = shards, [slice(None)] if spans is None else list(spans)
        self.held: Any = source.read(slice(None)) if spans is None else None
        self._source: Any = None if spans is None else source
        self._transforms: list[Callable[[slice, Any], Any]] = []

    def read(self, span: slice) -> Any:
        """The chunk of one of `spans`. Streamed values are checked until there is a transform."""
        if self.held is not None:
            return self.held
        chunk = self._source.read(span, check=not self._transforms)
        for transform in self._transforms:
            chunk = transform(span, chunk)
        return chunk

    def apply(self, transform: Callable[[slice, Any], Any]) -> None:
        """Transform the chunks of later passes. The first must copy, as its chunk may be the user's."""
        if self.held is None:
            self._transforms.append(transform)
        else:
            self.held = transform(slice(None), self.held)

    def sums(self, *statistics: Callable[[slice, Any], Any]) -> Iterator[Any]:
        """Each statistic's sum: all in one pass if streamed, and one at a time if held, to save memory."""

        def evaluate(batch: Iterable[Callable[[slice, Any], Any]], span: slice) -> list[Any]:
            chunk = self.read(span)
            return [statistic(span, chunk) for statistic in batch]

        for batch in [statistics] if self.held is None else zip(statistics):
            yield from self.shards.sum_over(evaluate(batch, span) for span in self.spans)


def shard(array: Any) -> RowSource:
    """Take this process's share of the rows of an array, for a fit with `sharded=True`.

    The rows are split into consecutive blocks whose sizes differ by at most one, in the order of the
    processes. Nothing is read until the fit.

    Parameters
    ----------
    array : array_like of shape (n_samples, n_features)
        A memory map, an HDF5 or Zarr array, a SciPy sparse matrix or a NumPy array, with NaN for missing
        values. Every process of the `jax.distributed` job must open the same one.

    Returns
    -------
    RowSource of shape (n_own_samples, n_features)
        A lazy table to give to `fit`. Its samples keep their row numbers in the whole array, and its
        features are named "x1", "x2" and so on.

    Raises
    ------
    InputError
        If `jax.distributed` is not initialised, or there are fewer rows than processes.

    Examples
    --------
    In each process, after `jax.distributed.initialize()`:

    >>> rows = pg.shard(np.load("rna.npy", mmap_mode="r"))  # doctest: +SKIP
    >>> fit = pg.GFA().fit({"rna": rows}, sharded=True)  # doctest: +SKIP
    """
    shards, source = Shards.of_job(), RowSource.of(selected(array))
    if len(source.rows) < shards.count:
        raise InputError(
            f"There are {len(source.rows)} rows for {shards.count} processes.", "Use fewer processes."
        )
    first, last = (len(source.rows) * (shards.index + end) // shards.count for end in (0, 1))
    return replace(source, rows=source.rows[first:last], is_shard=True)


def all_reduce(message: np.ndarray) -> np.ndarray:
    """The only communication. Lengths are rounded up to powers of two, as each new one is compiled."""
    import jax

    padded = np.zeros((1, max(1 << (len(message) - 1).bit_length(), _LEAST_MESSAGE)))
    padded[0, : len(message)] = message
    by_process, sum_rows = _collective()
    with jax.enable_x64(True):
        total = sum_rows(jax.make_array_from_process_local_data(by_process, padded))
        return np.array(total.addressable_data(0))[: len(message)]


@cache
def _collective() -> tuple[Any, Any]:
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    one_each = {device.process_index: device for device in jax.devices()}
    mesh = Mesh(np.array([one_each[index] for index in sorted(one_each)]), ("process",))
    sum_rows = jax.jit(lambda rows: rows.sum(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("process")), sum_rows
