"""NUTS for any NumPyro model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import infer
from numpyro.infer.util import constrain_fn, potential_energy

from probgm.errors import InputError
from probgm.inference.compiling import compiled
from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import NUTS
from probgm.inference.programs import OTHER_START, Program, Values, start_position
from probgm.inference.progress import progress_bar
from probgm.inference.scope import numpyro_scope

_BLOCK = 25  # steps between updates of the progress bar


def run_nuts(
    model: Program,
    method: NUTS,
    seed: int,
    starts: Sequence[Values],
    progress: bool = False,
    sites: Sequence[str] | None = None,
) -> Draws:
    """Run the chains one after another, in float64, with one compilation.

    `starts` has values for each chain. `sites` are those to keep, or None for all.
    NumPyro's kernel is stepped here and not by its `MCMC`, which compiles anew in each run: on a small
    regression and a small factor model, that took twice the memory or more, about twice the time for a first
    fit, and 3 to 25 times the time for the next.
    """
    with numpyro_scope():
        keys = jax.random.split(jax.random.key(seed), method.chains)
        find_position = compiled(partial(start_position, model))
        positions = [find_position(key, dict(start)) for key, start in zip(keys, starts, strict=True)]
        sizes = [x.size for name, x in positions[0].items() if sites is None or name in sites]
        check_memory(method.chains * method.draws, sum(sizes))
        kernel = infer.NUTS(
            potential_fn=partial(potential_energy, model, (), {}),
            target_accept_prob=method.target_accept,
            max_tree_depth=method.max_tree_depth,
        )

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = kernel.sample(state, (), {})
            stats = {
                "diverging": state.diverging,
                "lp": -state.potential_energy,
                "energy": state.energy,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
            }
            values = constrain_fn(model, (), {}, state.z, return_deterministic=True)
            return state, ({name: values[name] for name in sites or values}, stats)

        begin = compiled(lambda key, position: kernel.init(key, method.warmup, position, (), {}))
        run_block = compiled(lambda state: jax.lax.scan(step, state, length=_BLOCK), optimise=True)
        length, chains = method.warmup + method.draws, []
        with progress_bar("NUTS", progress, method.chains * length) as bar:
            for key, position in zip(keys, positions, strict=True):
                state, kept = begin(key, position), []
                if not np.isfinite(state.potential_energy):
                    raise InputError("The density is not finite where a chain starts.", OTHER_START)
                for done in range(0, length, _BLOCK):
                    state, block = run_block(state)
                    wanted = slice(max(method.warmup - done, 0), length - done)
                    kept.append(jax.tree.map(lambda x, wanted=wanted: np.array(np.asarray(x)[wanted]), block))
                    bar.update(min(_BLOCK, length - done))
                chains.append(jax.tree.map(lambda *parts: np.concatenate(parts), *kept))
    values, stats = jax.tree.map(lambda *parts: np.stack(parts), *chains)
    return Draws(values, f"{method.chains} chains of NUTS.", stats)
