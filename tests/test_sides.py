"""Users' boundary functions."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import after, assert_same, swirl
from numpy import pi

import fluidshard as fs

slow = pytest.mark.slow


class Wave(eqx.Module):
    """An exact solution: a pattern of density that a supersonic wind carries along."""

    speed: float

    def __call__(self, gas, at):
        rho = 1 + 0.2 * jnp.sin(2 * pi * (at.x - self.speed * at.t))
        return fs.Gas(rho=rho, p=1, v=(self.speed, 0, 0))


def wave_error(cells, speed, **options):
    wave = Wave(speed)
    model = fs.Model(fs.Grid(cells), fs.Euler(), boundaries=wave, **options)
    rho = after(model, lambda at: wave(None, at), until=0.7).rho
    return abs(rho - 1 - 0.2 * np.sin(2 * pi * (model.grid.centers[0] - 0.7 * speed))).mean()


@pytest.mark.parametrize("speed", [2.0, -2.0])
@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"dtype": "float32"}, marks=slow),
        pytest.param({"reconstruction": fs.weno_z, "integrator": fs.rk3}, marks=slow),
    ],
)
def test_a_wave_comes_in_at_second_order(speed, options):
    coarse, fine = (wave_error(n, speed, **options) for n in (32, 64))
    assert fine < 1.5e-3
    assert coarse / fine > 3.4


def test_other_parameters_compile_nothing(caplog):
    wave_error(32, 2.0)
    with jax.log_compiles():
        wave_error(32, 3.0)
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]


@slow
@pytest.mark.parametrize(("magnetic", "cells"), [(False, 16), (True, (12, 9))])
def test_handing_the_gas_back_is_outflow(magnetic, cells):
    grid, physics = fs.Grid(cells), fs.MHD() if magnetic else fs.Euler()
    ours, theirs = (
        after(fs.Model(grid, physics, boundaries=rule), swirl(magnetic), steps=12)
        for rule in (lambda gas, at: gas, fs.outflow)
    )
    assert_same(ours, theirs, 1e-13)


def oblique(gas, at):
    """An Alfvén wave of finite size, which is exact, in a wind along the diagonal."""
    xp = jnp if gas else np
    phase = 2 * pi * (at.x + at.y) - 2 * pi * np.sqrt(2) * 3 * at.t
    side, up = 0.2 * xp.sin(phase) / np.sqrt(2), 0.2 * xp.cos(phase)
    wind, mean = 2 / np.sqrt(2), 1 / np.sqrt(2)
    return fs.Gas(
        rho=1,
        p=0.3,
        v=(wind + side, wind - side, -up),
        B=(mean, mean, up),
        A=(0, 0, up / (2 * pi * np.sqrt(2))),
    )


@slow
def test_a_magnetised_wave_crosses_every_side_at_second_order():
    def error(cells):
        model = fs.Model(fs.Grid((cells, cells), upper=0.8), fs.MHD(), boundaries=oblique)
        state = fs.evolve(model, model.state(lambda at: oblique(None, at)), until=1 / np.sqrt(2))
        assert state.div_B() < 1e-13
        return abs(state.B - model.state(lambda at: oblique(None, at)).B).mean()

    coarse, fine = error(24), error(48)
    assert fine < 2e-3
    assert coarse / fine > 3.4


def nozzle(gas, at):
    """A pulsing jet with a field around it, in a side that is otherwise open."""
    r2 = (at.y - 0.5) ** 2 + (at.z - 0.5 * (at.grid.ndim > 2)) ** 2
    inside, loop = r2 < 0.09, 2 * jnp.maximum(0.09 - r2, 0) * jnp.minimum(10 * at.t, 1)
    vx = jnp.where(inside, 4 + jnp.sin(20 * at.t), gas.v[0])
    return dataclasses.replace(
        gas,
        rho=jnp.where(inside, 0.5, gas.rho),
        p=jnp.where(inside, 1, gas.p),
        v=(vx, 0, 0),
        B=(0.3, 0, 0),
        A=(loop, 0, 0),
        scalars={"jet": 1.0 * inside},
    )


@slow
@pytest.mark.parametrize("cells", [(24, 16), (12, 10, 9)])
def test_a_magnetised_jet_keeps_div_B_at_round_off(cells, tmp_path):
    sides = {"x": (nozzle, fs.diode), "y": (fs.reflecting, fs.outflow)}
    model = fs.Model(fs.Grid(cells), fs.MHD(scalars="jet"), boundaries=sides)
    calm = fs.Gas(rho=1, p=1, B=(0.3, 0, 0), scalars={"jet": 0})
    first = fs.run(model, calm, until=0.2, directory=tmp_path).state
    state = fs.run(model, calm, until=1, directory=tmp_path).state
    assert_same(state.gather(), fs.evolve(model, first, until=1).gather())
    assert state.div_B() < 1e-13
    assert abs(state.B[2]).max() > 0.1
    assert state.scalars["jet"].max() > 0.99


@pytest.mark.parametrize(
    ("function", "physics", "message"),
    [
        (lambda gas, at: None, fs.Euler(), r"lower x boundary must return an fs\.Gas"),
        (lambda gas, at: fs.Gas(rho=1), fs.Euler(), "needs a pressure"),
        (lambda gas, at: fs.Gas(rho=1, p=1), fs.MHD(), "must give B or A"),
        (lambda gas, at: fs.Gas(rho=1, p=1, B=(1, 0, 0)), fs.Euler(), "neither"),
        (lambda gas, at: fs.Gas(rho=1, p=1), fs.Euler(scalars="dye"), "dye"),
        (lambda gas, at: fs.Gas(rho=np.exp(at.t), p=1), fs.Euler(), r"jax\.numpy"),
        (lambda gas, at: fs.Gas(rho=gas.rho.mean(), p=1), fs.Euler(), "whole grid"),
        (lambda gas, at: fs.Gas(rho=jnp.roll(gas.rho, 1, 0), p=1), fs.Euler(), "one cell"),
        (lambda gas, at: fs.Gas(rho=jnp.roll(gas.rho, -1, 0), p=1, B=0), fs.MHD(), "one cell"),
    ],
)
def test_bad_functions(function, physics, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fs.Model(fs.Grid(8), physics, boundaries={"x": (function, fs.outflow)}).explain()
