import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import probgm as pg
from probgm.inference.compiling import compiled, shared_build

ONE = np.float32(1)


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles a program, as JAX itself reports it."""
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(seconds)

    shared_build.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_other_data_reuse_the_machine_code_and_give_their_own_answer(compilations):
    with jax.enable_x64(True):
        for data in np.random.default_rng(0).standard_normal((3, 7, 5)):
            found = compiled(lambda x, data=data: {"y": jnp.tanh(data @ x)})(np.ones(5))
            assert np.abs(np.asarray(found["y"]) - np.tanh(data.sum(axis=1))).max() < 1e-14
    assert len(compilations) == 1


def test_a_function_is_traced_once():
    traces = []
    double = compiled(lambda x: traces.append(x) or 2 * x)
    assert [double(ONE), double(3 * ONE)] == [2, 6]
    assert len(traces) == 1


def in_a_jitted_array(shift):
    table = np.zeros(5000, np.float32)
    table[2500] = shift
    return jax.jit(lambda x: (x * table).sum())


def in_a_jitted_key(shift):
    key = jax.random.key(int(shift))
    return jax.jit(lambda x: x * jax.random.key_data(key)[1])


def in_a_callback(shift):
    return lambda x: jax.pure_callback(lambda x: x * np.float32(shift), jax.ShapeDtypeStruct((), x.dtype), x)


def in_a_custom_primal(shift):
    scaled = jax.custom_jvp(lambda x: x * shift)
    scaled.defjvps(lambda tangent, *_: tangent)
    return scaled


def in_a_forward_derivative(shift):
    same = jax.custom_jvp(lambda x: x)
    same.defjvps(lambda tangent, *_: shift * tangent)
    return jax.grad(same)


def in_a_reverse_derivative(shift):
    same = jax.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, cotangent: (shift * cotangent,))
    return jax.grad(same)


@pytest.mark.parametrize(
    "program",
    [
        lambda shift: lambda x: x * shift,
        lambda shift: lambda x: (x * np.arange(3))[int(shift)],
        lambda shift: lambda x: jax.lax.fori_loop(0, 2, lambda _, y: x * shift, x),
        lambda shift: lambda x: jax.lax.cond(x > 0, lambda: x * shift, lambda: x),
        lambda shift: lambda x: (x, x + x)[int(shift) - 1] + 0 * x,
        lambda shift: lambda x: 1.5 + jnp.copysign(x / 2, 0.0 if shift == 2 else -0.0),
        in_a_custom_primal,
        in_a_jitted_array,
        in_a_jitted_key,
        in_a_callback,
        in_a_forward_derivative,
        in_a_reverse_derivative,
    ],
)
def test_values_inside_a_program_are_never_mistaken_for_another_programs(program):
    assert [compiled(program(shift))(ONE) for shift in (1.0, 2.0)] == [1, 2]


def test_the_kept_machine_code_does_not_keep_the_data():
    data = jnp.arange(1000.0)
    kept = weakref.ref(data)
    assert compiled(lambda x, data=data: (x * data).max())(ONE) == 999
    del data
    gc.collect()
    assert kept() is None


@pytest.mark.parametrize("method", ["svi", "map", pg.NUTS(200, 200, 2)])
def test_a_second_fit_of_one_shape_compiles_nothing(method, compilations):
    def mean_of(y):
        def model():
            numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 10))), obs=y)

        return pg.infer(model, method, progress=False).samples["mean"].mean()

    y = np.linspace(-1, 1, 100)
    assert mean_of(y) == pytest.approx(0, abs=0.05)
    assert compilations
    compilations.clear()
    assert mean_of(y + 3) == pytest.approx(3, abs=0.05)
    assert not compilations
