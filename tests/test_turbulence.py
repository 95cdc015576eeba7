"""Driven turbulence: its power, its modes, and what must not change them."""

import dataclasses

import numpy as np
import pytest
from helpers import after, assert_same, swirl

import fluidshard as fs

slow = pytest.mark.slow
CALM = fs.Gas(rho=1, p=1)


def driven(cells=(16, 12), physics=None, power=0.3, time=0.2, options=None, **driving):
    source = fs.Turbulence(power, time, **driving)
    return fs.Model(fs.Grid(cells), physics or fs.Euler(), sources=source, **options or {})


def force_modes(model, **changes):
    """From the velocity after a very short step. They are scaled to a unit sum of squares."""
    state, grid = model.state(CALM), model.grid
    v = fs.evolve(model, state, until=1e-14).gather().v
    n = np.array(np.meshgrid(*(np.fft.fftfreq(c, 1 / c) for c in grid.cells), indexing="ij"))
    centred = np.exp(-1j * np.pi * np.tensordot(1 / np.array(grid.cells), n, 1))
    modes = np.fft.fftn(v, axes=range(1, v.ndim))[: grid.ndim] * centred
    return n, modes / np.linalg.norm(modes)


@pytest.mark.parametrize("start", [CALM, swirl(False)], ids=["from rest", "in motion"])
def test_the_power_is_as_asked_and_no_momentum_is_added(start):
    def error(cfl):
        model = driven(options={"cfl": cfl})
        first = model.state(start)
        before, later = first.totals(), fs.evolve(model, first, until=1).totals()
        for name in ("momentum_x", "momentum_y"):
            assert abs(later[name] - before[name]) < 1e-3
        return abs((later["energy"] - before["energy"]) / 0.3 - 1)

    # The force is scaled for the flow at the start of each step, which is first order.
    assert error(0.075) < 0.005
    assert error(0.15) / error(0.075) > 1.9


def test_the_band_and_the_compressive_share():
    for share in (0, 0.3, 1):
        found = []
        for seed in range(60):
            n, modes = force_modes(driven(compressive=share, seed=seed))
            size = np.linalg.norm(n, axis=0)
            assert np.linalg.norm(modes[:, (size < 1) | (size > 3)]) < 1e-5
            found.append(np.linalg.norm((n * modes).sum(0) / np.maximum(size, 1)) ** 2)
        assert np.mean(found) == pytest.approx(share, abs=0.04 if share % 1 else 1e-10)


def test_modes_forget_in_a_correlation_time():
    model, series = driven(time=1e-3, power=1e-9), []
    state = model.state(CALM)
    for n in range(1, 401):
        state = fs.evolve(model, state, until=n * 1e-3)
        series.append(np.ravel(state.memory["Turbulence"]["after"]))
    series = np.array(series)
    assert series.std() == pytest.approx(1, abs=0.02)
    assert (series[1:] * series[:-1]).mean() == pytest.approx(np.exp(-1), abs=0.02)


@slow
def test_one_seed_gives_the_same_modes_on_any_grid():
    def low(cells, seed):
        modes = force_modes(driven([cells] * 3, seed=seed))[1]
        return modes[:, *np.ix_(*[range(-3, 4)] * 3)]

    np.testing.assert_allclose(low(16, 5), low(32, 5), atol=1e-6)
    assert abs(low(16, 5) - low(16, 6)).max() > 0.05


def test_a_restart_between_draws_changes_nothing(tmp_path):
    model = driven()
    whole = fs.evolve(model, model.state(CALM), until=0.5)
    stop = [(fs.Every(steps=13), lambda state: state.step and (tmp_path / "STOP").touch())]
    assert not fs.run(model, CALM, until=0.5, directory=tmp_path, callbacks=stop).finished
    (tmp_path / "STOP").unlink(missing_ok=True)
    branch = model.state(fs.open(tmp_path).checkpoints[-1])
    assert 0 < branch.step < whole.step
    resumed = fs.run(model, CALM, until=0.5, directory=tmp_path).state
    assert_same(resumed.gather(), whole.gather())
    assert_same(resumed.memory, whole.memory)
    assert_same(fs.evolve(model, branch, until=0.5).gather(), whole.gather())


@slow
@pytest.mark.parametrize("integrator", [fs.vl2, fs.rk3])
def test_single_precision_mhd_in_cgs(integrator):
    speed, size, rho = 1e6, 3e19, 1e-22
    power, time = rho * speed**3 / size, size / speed
    model = fs.Model(
        fs.Grid((12, 10, 8), upper=size),
        fs.MHD(),
        sources=fs.Turbulence(power, time),
        integrator=integrator,
        cfl=0.1,
        dtype="float32",
    )
    start = model.state(fs.Gas(rho=rho, p=rho * speed**2, B=(1e-6, 0, 0)))
    gain = fs.evolve(model, start, until=time).totals()["energy"] - start.totals()["energy"]
    assert gain == pytest.approx(power * time * size**3, 0.02)


@slow
def test_cold_gas_starts_gently_and_voids_do_not_shorten_the_step():
    model = driven()
    start = model.state(fs.Gas(rho=1, p=1e-6))
    state = fs.evolve(model, start, steps=1)
    assert abs(state.v).max() * state.time < 0.2 / 16

    def void(at):
        return fs.Gas(rho=(rho := np.where(at.x < 0.2, 1e-8, 1)), p=rho, v=(0, 1, 0))

    later = dataclasses.replace(model.state(void), time=np.float64(1))
    free = fs.evolve(fs.Model(model.grid, fs.Euler()), later, steps=1).time - 1
    assert fs.evolve(model, later, steps=1).time - 1 > 0.99 * free


@slow
def test_a_line_takes_a_compressive_force():
    model = driven(32, fs.Euler(sound_speed=1), compressive=1)
    gas = after(model, CALM, until=1e-3)
    assert (gas.rho * gas.v[0] ** 2).mean() / 2 == pytest.approx(0.3e-3, 1e-3)
