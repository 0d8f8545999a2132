"""The context in which every NumPyro program runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_HANDLERS = threading.RLock()


@contextmanager
def numpyro_scope() -> Iterator[None]:
    """In float64, and in one thread at a time, as NumPyro keeps a single stack of handlers for a process."""
    import jax

    with _HANDLERS, jax.enable_x64(True):
        yield
