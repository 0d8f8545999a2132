import jax
import jax.numpy as jnp
import numpy as np

from probgm.inference import compiling
from probgm.inference.compiling import compiled


def test_other_data_reuse_the_machine_code_and_give_their_own_answer():
    rng, answers = np.random.default_rng(0), []
    before = compiling.shared_build.cache_info().misses
    with jax.enable_x64(True):
        for data in rng.standard_normal((3, 7, 5)):
            found = compiled(lambda x, data=data: {"y": jnp.tanh(data @ x)})(np.ones(5))
            answers.append(np.abs(found["y"] - np.tanh(data.sum(axis=1))).max())
    assert max(answers) < 1e-14
    assert compiling.shared_build.cache_info().misses == before + 1


def test_values_inside_a_program_are_never_mistaken_for_another_programs():
    for shift in (1.0, 2.0):
        table = np.zeros(5000, np.float32)
        table[2500] = shift
        inner = jax.jit(lambda x, table=table: (x * table).sum())

        def calls_back(x, shift=shift):
            return jax.pure_callback(lambda x: x + np.float32(shift), jax.ShapeDtypeStruct((), x.dtype), x)

        one = np.float32(1)
        assert compiled(lambda x, shift=shift: x * shift)(one) == shift
        assert compiled(lambda x, inner=inner: inner(x))(one) == shift
        assert compiled(calls_back)(one) == 1 + shift
