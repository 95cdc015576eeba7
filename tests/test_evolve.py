"""The time loop: its goals, its kernels, its compilation and its failures."""

import dataclasses
import os
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import after, assert_same, physics, swirl

import fluidshard as fs


@pytest.fixture(scope="module")
def model():
    return fs.Model(fs.Grid((19, 23)), fs.MHD())


@pytest.fixture(scope="module")
def state(model):
    return model.state(swirl(True))


def test_goals_are_met_exactly_and_the_input_is_kept(model, state):
    before = state.gather()
    assert fs.evolve(model, state, until=0.1234).time == 0.1234
    assert fs.evolve(model, state, steps=7.0).step == 7
    assert_same(fs.evolve(model, state, until=0).gather(), before)
    assert_same(state.gather(), before)


def test_steps_in_parts_have_the_bits_of_steps_in_one_go(model, state):
    parts = state
    for steps in (1, 2, 5, 0, 3):
        parts = fs.evolve(model, parts, steps=steps)
    whole = fs.evolve(model, state, steps=11)
    assert_same(parts.gather(), whole.gather())
    assert parts.time == whole.time


def test_attributes_agree_with_gather(model, state):
    gas = state.gather()
    assert state.v.shape == (3, 19, 23)
    assert [f.shape for f in gas.faces] == [(20, 23), (19, 24), (19, 23)]
    assert_same([state.rho, state.v, state.p, state.B], [gas.rho, gas.v, gas.p, gas.B])
    assert_same(model.state(gas).gather(), gas, 1e-15)


def test_the_thread_count_changes_no_bit(monkeypatch):
    model, results = fs.Model(fs.Grid((150, 70)), fs.MHD()), []
    for threads in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        assert f"{threads} thread" in model.explain()
        results.append(after(model, swirl(True), steps=40))
    assert_same(*results)


@pytest.mark.parametrize(
    ("magnetic", "cells", "options"),
    [
        (True, (6, 7, 5), {"boundaries": {"x": (fs.reflecting, fs.outflow), "z": fs.outflow}}),
        (False, (2, 11), {"boundaries": fs.reflecting, "integrator": fs.rk2}),
    ],
)
def test_xla_agrees_with_the_fused_kernel(magnetic, cells, options):
    xla, fused = (
        fs.Model(fs.Grid(cells), physics(magnetic), kernel=k, **options) for k in ("xla", "fused")
    )
    assert (xla.explain().fused, fused.explain().fused) == (False, True)
    assert_same(after(xla, swirl(magnetic), steps=9), after(fused, swirl(magnetic), steps=9), 1e-13)


def test_other_numbers_compile_nothing(model, state, caplog):
    fs.evolve(model, state, steps=1)
    with jax.log_compiles():
        other = fs.Model(fs.Grid([19, 23]), fs.MHD(gamma=2), cfl=0.2)
        start = other.state(swirl(True))
        results = [fs.evolve(other, start, until=t) for t in (1, 0.01)]
        fs.evolve(model, results[1], steps=100)
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]
    assert results[1].step > fs.evolve(model, state, until=0.01).step


def test_under_jit_ahead_of_time_and_with_donation(model, state):
    wanted = fs.evolve(model, state, steps=5).gather()
    step = jax.jit(lambda m, s, n: fs.evolve(m, s, steps=n), donate_argnums=1)
    compiled = step.lower(model, state, 5).compile()
    for _ in range(2):
        assert_same(compiled(model, jax.tree.map(jnp.copy, state), 5).gather(), wanted)
    assert_same(jax.jit(lambda: fs.evolve(model, state, steps=5))().gather(), wanted)


def test_under_vmap_from_traced_initial_data():
    def density(gamma, speed):
        model = fs.Model(fs.Grid(37), fs.Euler(gamma))
        state = model.state(
            lambda at: fs.Gas(rho=1, p=1, v=(speed * np.sin(2 * np.pi * at.x), 0, 0))
        )
        return fs.evolve(model, state, until=0.1).rho

    gammas, speeds = jnp.array([1.4, 2.0]), jnp.array([0.1, 0.9])
    wanted = [density(float(g), float(s)) for g, s in zip(gammas, speeds, strict=True)]
    np.testing.assert_allclose(jax.vmap(density)(gammas, speeds), wanted, 1e-13)


def test_a_batch_of_states_has_batches_of_values(model):
    batch = jax.vmap(lambda rho: model.state(fs.Gas(rho=rho, p=1, B=0)))(jnp.array([1.0, 100]))
    np.testing.assert_array_equal(batch.rho[:, 3, 4], [1, 100])
    assert batch.v.shape == (2, 3, 19, 23)
    with pytest.raises(ValueError, match="batch"):
        batch.gather()


def test_a_users_own_methods_run_fused(model, state):
    def lax_friedrichs(left, right, physics):
        def speed(gas):
            return jnp.abs(gas.v[0]) + physics.fast_speed(gas)

        jump = physics.conserved(right) - physics.conserved(left)
        mean = 0.5 * (physics.flux(left) + physics.flux(right))
        return mean - 0.5 * jnp.maximum(speed(left), speed(right)) * jump

    def wide(q, axis):
        slope = (jnp.roll(q, -2, axis) - jnp.roll(q, 2, axis)) / 4
        return q - slope / 2, q + slope / 2

    rk3 = fs.Integrator(
        "rk3", [fs.Stage(1), fs.Stage(1 / 4, keep=1 / 4), fs.Stage(2 / 3, keep=2 / 3)]
    )
    own, built_in = (
        fs.Model(model.grid, fs.MHD(), riemann=r) for r in (lax_friedrichs, fs.rusanov)
    )
    assert own.explain().fused
    assert "lax_friedrichs" in own.explain()
    wanted = fs.evolve(built_in, state, until=0.02).gather()
    assert_same(fs.evolve(own, state, until=0.02).gather(), wanted, 1e-13)
    other = fs.Model(model.grid, fs.MHD(), reconstruction=wide, integrator=rk3, kernel="fused")
    assert other.explain().reach == 3
    np.testing.assert_allclose(fs.evolve(other, state, until=0.02).rho, wanted.rho, 0.02)


def test_a_solver_that_cannot_be_fused_runs_through_xla_unless_fusing_is_demanded():
    def special(left, right, physics):
        return fs.hll(left, right, physics) * jnp.sign(jax.lax.lgamma(left.rho + 3))

    def model(**options):
        return fs.Model(fs.Grid(37), fs.Euler(), **options)

    assert "only XLA can run lgamma" in model(riemann=special).explain()
    results = [after(model(riemann=r), swirl(False), steps=5) for r in (special, fs.hll)]
    assert_same(*results, 1e-13)
    with pytest.raises(ValueError, match=r"fused.*lgamma"):
        model(riemann=special, kernel="fused").explain()


def test_an_unphysical_run_names_step_time_cell_and_variable():
    def spoiling(gas, at):
        return fs.Rates(heating=jnp.where((at.t > 0.01) & (abs(at.x - 0.505) < 1e-3), jnp.nan, 0))

    model = fs.Model(fs.Grid(100), fs.Euler(1.4), sources=spoiling)
    pattern = r"step 5, time [\d.e-]+: pressure .* in cell \[50\] \(x = 0\.505\)"
    with pytest.raises(fs.UnphysicalError, match=pattern) as caught:
        fs.evolve(model, model.state(fs.Gas(rho=1, p=1)), until=1)
    assert caught.value.state.step == 5


def planted(state, name, value):
    fields = state.fields | {name: state.fields[name].at[3, 4, 0].set(value)}
    return dataclasses.replace(state, fields=fields)


@pytest.mark.parametrize(
    ("name", "value", "variable"),
    [("momentum_y", np.nan, "velocity vy"), ("energy", -1, "pressure"), ("rho", np.inf, "density")],
)
def test_a_planted_fault_is_found(model, state, name, value, variable):
    with pytest.raises(fs.UnphysicalError, match=rf"step 0.*{variable}.*cell \[3, 4\]"):
        fs.evolve(model, planted(state, name, value), until=1)


def test_a_fault_under_jit_raises_too(model, state):
    with pytest.raises(Exception, match="became unphysical"):
        jax.jit(lambda s: fs.evolve(model, s, until=1).rho)(planted(state, "rho", np.nan)).item(0)


def test_a_collapsed_time_step_ends_the_run(model, state):
    with pytest.raises(fs.UnphysicalError, match=r"collapsed.*cell \[3, 4\]"):
        fs.evolve(model, planted(state, "energy", 1e40), until=1)


def test_ctrl_c_stops_a_long_run():
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import fluidshard as fs; p = fs.problems.kelvin_helmholtz(64); m = p.model()\n"
        "s = fs.evolve(m, m.state(p.initial), steps=1); print(flush=True)\n"
        "fs.evolve(m, s, until=1e9)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_importing_starts_nothing_and_threads_follow_affinity():
    script = (
        "import os, sys; os.environ.pop('OMP_NUM_THREADS', None)\n"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "import fluidshard as fs, jax._src.xla_bridge as bridge\n"
        "assert not bridge.backends_are_initialized()\n"
        "assert not {'matplotlib', 'mpi4py.MPI'} & set(sys.modules)\n"
        "print(fs.Model(fs.Grid((512, 512)), fs.Euler()).explain())"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "1 thread\n" in result.stdout
