"""Derivatives of `evolve`, against central differences and against each other."""

import dataclasses
import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu_host import as_card
from gradient_cases import HOOKS, POINT, assert_close, differences, objective, poisoned
from launch import python, script

import fluidshard as fs
from fluidshard.gradients.checkpoints import in_reverse
from fluidshard.stencil.cpu import memory

CASES = Path(__file__).parent / "gradient_cases.py"
LINE = (23,)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def undefined_is_nan(monkeypatch):
    monkeypatch.setattr(memory, "empty", poisoned)


def check(loss, forward=False):
    gradient = jax.grad(loss)(POINT)
    assert_close(gradient, differences(loss), 1e-6)
    if forward:
        assert_close(jax.jvp(loss, (POINT,), (POINT,))[1], gradient @ POINT, 1e-12)
    return gradient


@pytest.mark.parametrize("magnetic", [False, pytest.param(True, marks=slow)])
def test_both_modes_with_walls_and_a_diode(magnetic):
    sides = {"x": (fs.diode, fs.outflow), "y": fs.reflecting}
    loss = objective(magnetic, (11, 13), boundaries=sides)
    assert abs(check(loss, forward=True)[:3]).min() > 1e-4


@slow
@pytest.mark.parametrize(
    ("magnetic", "cells", "options"),
    [
        (True, (7, 6, 9), {}),
        (False, (7, 6, 9), {"boundaries": {"x": fs.reflecting, "z": fs.diode}}),
        (True, (11, 13), {"boundaries": {"x": fs.threaded_wall}, "riemann": fs.hll}),
        (True, (11, 13), {"isothermal": True, "integrator": fs.rk2}),
        (False, (2, 13), {"boundaries": fs.reflecting, "riemann": fs.rusanov}),
        (False, LINE, {"reconstruction": fs.constant}),
        *[
            (False, LINE, {"reconstruction": fs.PLM(limiter), "isothermal": True})
            for limiter in (fs.minmod, fs.monotonized_central, fs.superbee)
        ],
        *[
            (magnetic, LINE, {"reconstruction": wrap(method), "integrator": fs.rk3})
            for magnetic in (False, True)
            for method in (fs.ppm, fs.weno_z)
            for wrap in (lambda method: method, fs.Characteristic)
        ],
    ],
    ids=str,
)
def test_every_scheme(magnetic, cells, options):
    check(objective(magnetic, cells, **options), forward=True)


@pytest.mark.parametrize(
    "name", [name if name == "stirring" else pytest.param(name, marks=slow) for name in HOOKS]
)
def test_the_parameters_of_sources_and_boundaries(name):
    magnetic = name in ("wind", "resistivity")
    loss = objective(magnetic, (11, 9) if magnetic else LINE, more=HOOKS[name])
    assert abs(check(loss, forward=name != "stirring")[3]) > 1e-5


@slow
@pytest.mark.parametrize("options", [{}, {"more": HOOKS["wind"]}, {"boundaries": fs.diode}])
def test_the_kernels_of_cpus_and_gpus_agree_with_xla(options):
    def both(**more):
        loss = objective(True, LINE, **options, **more)
        return np.append(jax.grad(loss)(POINT), jax.jvp(loss, (POINT,), (POINT,))[1])

    with as_card():
        on_card = both()
    assert_close(both(), wanted := both(kernel="xla"), 1e-11)
    assert_close(on_card, wanted, 1e-11)


@slow
def test_the_gpu_kernels_in_three_dimensions():
    loss = objective(False, (7, 6, 9), boundaries={"y": fs.reflecting})
    with as_card():
        on_card = jax.grad(loss)(POINT)
    assert_close(on_card, jax.grad(loss)(POINT), 1e-12)


@slow
def test_turbulence():
    """Its force is rounded to 24 bits, so differences need a long step, and are less exact."""
    loss = objective(False, (11, 9), more=lambda s: {"sources": fs.Turbulence(s, 0.1 * s)})
    assert_close(jax.grad(loss)(POINT), differences(loss, step=1e-4), 1e-4)


@slow
def test_float32():
    single, double = (jax.grad(objective(True, LINE, dtype=d))(POINT) for d in ("float32", float))
    assert_close(single, double, 1e-4)


@slow
@pytest.mark.parametrize(
    "case",
    [
        "plane:ShardMap(split=(2,2))",
        "line:ShardMap(4)",
        "line:AutoShard(4)",
        "stirred:ShardMap(3)",
        "stirred:AutoShard(2)",
        "windy:ShardMap(split=(2,2))",
        "heavy:ShardMap(4)",
        "heavy:AutoShard(split=(2,2))",
    ],
)
def test_several_devices_agree_with_one(case):
    python(CASES, case, devices=4)


def test_several_mpi_ranks_are_refused():
    code = """
        import jax, pytest, fluidshard as fs
        def end(rho, until):
            model = fs.Model(fs.Grid(20), fs.Euler(), parallel=fs.MPI())
            return fs.evolve(model, model.state(fs.Gas(rho=rho, p=1)), until=until).time
        for which in range(2):
            with pytest.raises(NotImplementedError, match="whole grid in one process"):
                jax.grad(end, which)(1.0, 0.1)
        print("refused")
    """
    assert script(code, ranks=2).stdout.count("refused") == 2


@pytest.mark.parametrize(
    ("field", "method"),
    [
        (None, fs.plm),
        *(
            pytest.param(field, method, marks=slow)
            for method in (fs.plm, fs.ppm, fs.Characteristic(fs.weno_z))
            for field in [(0, 0, 0), (1, 0, 0)]  # in the second, all three waves have one speed
        ),
    ],
)
def test_gradients_are_finite_in_gas_at_rest(field, method):
    physics = fs.MHD(2) if field else fs.Euler(2)
    model = fs.Model(fs.Grid(LINE), physics, reconstruction=method)

    def total(rho, v, B):
        state = model.state(fs.Gas(rho=rho, p=0.5, v=(v, 0, 0), B=field and (field[0], B, 0)))
        state = fs.evolve(model, state, steps=4)
        return state.rho.sum() + (state.rho * state.v[0]).sum() + 0 * state.time

    by_rho, by_v, by_B = jax.grad(total, (0, 1, 2))(np.ones(23), np.zeros(23), np.zeros(23))
    np.testing.assert_allclose([by_rho, by_v, by_B + 1], 1, 1e-12)  # as both are conserved


@slow
@pytest.mark.parametrize("cells", [(40,), (14, 11)])
def test_through_steps_that_need_care(cells):
    def final(parameters):
        speed, gamma = parameters
        model = fs.Model(fs.Grid(cells), fs.Euler(gamma), boundaries=fs.outflow)

        def apart(at):
            v = speed * jnp.tanh(37 * (at.x - 0.47)), -speed * jnp.tanh(29 * (at.y - 0.52)), 0
            return fs.Gas(rho=1 + 0.1 * at.x + 0.2 * at.y, p=1e-3 * (1 + at.x * at.y), v=v)

        return fs.evolve(model, model.state(apart), steps=9)

    def loss(parameters):
        return jnp.log((state := final(parameters)).p * state.rho).mean()

    point = np.array([3, 1.4])
    assert final(point).repairs.entropy_cells
    assert_close(gradient := jax.grad(loss)(point), differences(loss, point), 1e-6)
    assert_close(jax.jit(jax.grad(loss))(point), gradient, 1e-9)
    assert_close(jax.jacfwd(loss)(point), gradient, 1e-9)


@slow
def test_under_jit_and_vmap_and_through_two_calls():
    model = fs.Model(fs.Grid(LINE), fs.Euler())

    def loss(amplitude, legs=(3, 4)):
        state = model.state(lambda at: fs.Gas(rho=1, p=1 + amplitude * jnp.sin(6 * at.x)))
        for steps in legs:
            state = fs.evolve(model, state, steps=steps)
        return (state.rho**2).sum() * state.time

    amplitudes = np.array([0.1, 0.3, 0.5])
    wanted = [jax.grad(loss)(amplitude, [7]) for amplitude in amplitudes]
    assert_close(jax.jit(jax.vmap(jax.grad(loss)))(amplitudes), wanted, 1e-11)
    assert_close(jax.grad(lambda a: jax.vmap(loss)(a).sum())(amplitudes), wanted, 1e-11)
    assert_close(jax.grad(jax.jit(loss))(0.1), wanted[0], 1e-11)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(loss)(0.1)
    with pytest.raises(Exception, match="max_steps"):
        state = model.state(fs.Gas(rho=1, p=1))
        jax.jit(jax.grad(lambda t: fs.evolve(model, state, until=t, max_steps=3).time))(1.0).item()


@slow
def test_a_users_own_rules_are_kept():
    @jax.custom_jvp
    def rounded(x):
        return jnp.round(x)

    rounded.defjvps(lambda t, *_: 2 * t)

    def heat(strength, through):
        source = jax.tree_util.Partial(
            lambda s, gas, _: fs.Rates(heating=through(s * gas.rho)), strength
        )
        model = fs.Model(fs.Grid(LINE), fs.Euler(2), sources=source)
        return fs.evolve(model, model.state(fs.Gas(rho=1, p=1)), until=0.1).p.mean()

    assert jax.grad(heat)(1.2, rounded) == pytest.approx(0.2)
    assert jax.grad(heat)(1.2, lambda x: x + jax.lax.stop_gradient(x)) == pytest.approx(0.1)


def test_too_few_steps_are_an_error():
    model = fs.Model(fs.Grid(LINE), fs.Euler())
    state = model.state(fs.Gas(rho=1, p=1))
    with pytest.raises(RuntimeError, match="max_steps=3 reach only time"):
        jax.grad(lambda t: fs.evolve(model, state, until=t, max_steps=3).time)(1.0)
    assert fs.evolve(model, dataclasses.replace(state, step=7), until=0.02, max_steps=2).step == 9


@pytest.mark.parametrize(("steps", "slots"), [(0, 3), (1, 1), (9, 1), (30, 3), (100, 12), (700, 4)])
def test_checkpoints_take_the_fewest_steps_that_can_be(steps, slots):
    def undo(carry, live):
        (expected, wrong, taken), (at, since) = carry, live
        return expected - 1, wrong + (at != expected), taken + since

    zero = np.int64(0)
    left, wrong, taken = in_reverse(
        zero,
        steps,
        slots,
        lambda at: (at, zero),
        lambda live, count: (live[0] + count, live[1] + count),
        lambda live: live[0],
        undo,
        (steps - 1, zero, zero),
    )
    repeats = next(t for t in range(1000) if math.comb(slots + t, t) >= steps)
    assert (left, wrong) == (-1, 0)
    assert taken == repeats * steps - math.comb(slots + repeats, slots + 1)


@slow
def test_a_function_may_close_over_what_varies():
    def inner(strength):
        def doubled(value, factor=2 * strength):
            return factor * value

        return {"sources": lambda gas, at: fs.Rates(heating=doubled(gas.rho) + strength)}

    assert abs(check(objective(False, LINE, more=inner))[3]) > 1e-4


@slow
def test_the_examples_converge():
    folder = Path(__file__).parents[1] / "simulations"
    blast = runpy.run_path(str(folder / "fit_blast.py"))
    np.testing.assert_allclose(blast["guess"], blast["truth"], 1e-6)
    assert runpy.run_path(str(folder / "learn_cooling.py"))["error"] < 0.05
