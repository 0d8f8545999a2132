"""NUTS for any NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpyro import handlers, infer
from numpyro.distributions import biject_to
from numpyro.infer.util import initialize_model

from probgm.inference.draws import Draws, check_memory
from probgm.inference.methods import NUTS
from probgm.inference.progress import progress_bar

_BLOCK = 25  # steps between updates of the progress bar

Values = Mapping[str, np.ndarray]


def run_nuts(
    model: Callable[[], Any],
    method: NUTS,
    seed: int,
    starts: Sequence[Values] | None = None,
    progress: bool = False,
    sites: Sequence[str] | None = None,
) -> Draws:
    """Run the chains one after another, in float64, with one compilation.

    `starts` has values for each chain. `sites` are those to keep, or None for all.
    """
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(seed), method.chains)
        strategies = [infer.init_to_median()] * method.chains
        if starts is not None:
            strategies = [infer.init_to_value(values=jax.tree.map(np.array, dict(start))) for start in starts]
        first = initialize_model(keys[0], model, init_strategy=strategies[0])
        sizes = [x.size for name, x in first.param_info.z.items() if sites is None or name in sites]
        check_memory(method.chains * method.draws, sum(sizes))
        kernel = infer.NUTS(
            potential_fn=first.potential_fn,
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
            values = first.postprocess_fn(state.z)
            return state, ({name: values[name] for name in sites or values}, stats)

        begin = jax.jit(lambda key, position: kernel.init(key, method.warmup, position, (), {}))
        run_block = jax.jit(lambda state: jax.lax.scan(step, state, length=_BLOCK))
        length, chains = method.warmup + method.draws, []
        with progress_bar("NUTS", progress, method.chains * length) as bar:
            for key, strategy in zip(keys, strategies, strict=True):
                state, kept = begin(key, _position(key, model, strategy)), []
                for done in range(0, length, _BLOCK):
                    state, block = run_block(state)
                    wanted = slice(max(method.warmup - done, 0), length - done)
                    kept.append(jax.tree.map(lambda x, wanted=wanted: np.array(np.asarray(x)[wanted]), block))
                    bar.update(min(_BLOCK, length - done))
                chains.append(jax.tree.map(lambda *parts: np.concatenate(parts), *kept))
    values, stats = jax.tree.map(lambda *parts: np.stack(parts), *chains)
    return Draws(values, f"{method.chains} chains of NUTS.", stats)


def _position(key: Any, model: Callable[[], Any], strategy: Any) -> dict[str, Any]:
    """Where a chain starts, in the unconstrained space."""
    seeded = handlers.substitute(handlers.seed(model, key), substitute_fn=strategy)
    return {
        name: np.asarray(biject_to(site["fn"].support).inv(site["value"]))
        for name, site in handlers.trace(seeded).get_trace().items()
        if site["type"] == "sample" and not site["is_observed"]
    }
