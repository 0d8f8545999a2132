"""Array operations that run on both NumPy and JAX, and a map over nested tuples of arrays."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np


def namespace(array: Any) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return array.__array_namespace__()


def special_functions(array: Any) -> Any:
    """`scipy.special` or `jax.scipy.special`, likewise."""
    return import_module("scipy.special" if isinstance(array, np.ndarray) else "jax.scipy.special")


def set_at(array: Any, index: Any, values: Any) -> Any:
    """`array[index] = values`. Use the result: NumPy writes in place, and JAX cannot."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values)
    array[index] = values
    return array


def add_at(array: Any, index: Any, values: Any) -> Any:
    """`array[index] += values`, as in `set_at`. No entry may be indexed twice."""
    if not isinstance(array, np.ndarray):
        return array.at[index].add(values)
    array[index] += values
    return array


def repeat_while[Tree](
    xp: Any, condition: Callable[[Tree], Any], step: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """A while loop that JAX can compile, so `step` must keep every shape."""
    if xp is not np:
        from jax import lax

        return lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def map_tree[Tree](function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply a function to the matching arrays of nested lists and tuples. None stays None."""
    if not isinstance(tree, list | tuple):
        return tree if tree is None else function(tree, *others)
    items = (map_tree(function, *branches) for branches in zip(tree, *others, strict=True))
    return getattr(tree, "_make", type(tree))(items)
