"""Bad input is refused with its cause, and input as people type it is understood."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, swirl

import fluidshard as fs

SQUARE = fs.Grid((8, 6))


def euler(**options):
    return fs.Model(SQUARE, fs.Euler(), **options)


def mhd(**options):
    return fs.Model(SQUARE, fs.MHD(), **options)


def still():
    return euler().state(fs.Gas(rho=1, p=1))


REFUSALS = {
    "whole number": lambda: fs.Grid((8, 2.5)),
    "1 to 3 axes": lambda: fs.Grid((2, 2, 2, 2)),
    "y runs from 0.0 to -1.0": lambda: fs.Grid((8, 8), upper=(1, -1)),
    "each of the 2 axes": lambda: fs.Grid((8, 8), upper=(1, 1, 1)),
    "gamma must exceed 1": lambda: fs.Euler(gamma=1),
    "gamma must be a finite": lambda: fs.MHD(gamma=float("nan")),
    "physics must be": lambda: fs.Model(SQUARE, fs.MHD),
    "hllc has no magnetic waves": lambda: mhd(riemann=fs.hllc),
    "hlld needs a magnetic field": lambda: euler(riemann=fs.hlld),
    "unknown riemann 'roe'": lambda: euler(riemann="roe"),
    "must return an fs.Conserved": lambda: euler(riemann=lambda left, right, physics: left),
    "unstable above 1/2": lambda: euler(cfl=0.8),
    "cfl must be above 0": lambda: euler(cfl=0),
    "names axis 'q'": lambda: euler(boundaries={"q": fs.outflow}),
    "names axis 'z'": lambda: euler(boundaries={"z": fs.outflow}),
    "both sides or neither": lambda: euler(boundaries={"x": (fs.periodic, fs.outflow)}),
    "could mean axes or sides": lambda: euler(boundaries=(fs.outflow, fs.reflecting)),
    "dtype must be": lambda: euler(dtype="float16"),
    "unknown kernel": lambda: euler(kernel="fast"),
    "TB of memory": lambda: fs.Model(fs.Grid((9000,) * 3), fs.MHD()).state(swirl(True)),
    r"pressure p is -1 in cell \[4, 0\]": lambda: euler().state(
        lambda at: fs.Gas(rho=1, p=jnp.where(at.x > 0.5, -1, 1))
    ),
    "density rho is 0": lambda: euler().state(fs.Gas(rho=0, p=1)),
    "velocity vy is nan": lambda: euler().state(fs.Gas(rho=1, p=1, v=(0, np.nan, 0))),
    "v must have three components": lambda: euler().state(fs.Gas(rho=1, p=1, v=(1, 0))),
    r"rho has shape \(6,\)": lambda: euler().state(fs.Gas(rho=np.ones(6), p=1)),
    "must return an fs.Gas": lambda: euler().state(lambda at: {"rho": 1}),
    "would ignore": lambda: euler().state(fs.Gas(rho=1, p=1, B=(1, 0, 0))),
    "needs a field": lambda: mhd().state(fs.Gas(rho=1, p=1)),
    "divergence on the grid": lambda: mhd().state(
        lambda at: fs.Gas(rho=1e-24, p=1e-12, B=(1e-9 * np.sin(2 * np.pi * at.x), 0, 0))
    ),
    "differs between the two x sides": lambda: mhd().state(
        lambda at: fs.Gas(rho=1, p=1, A=(0, 0, at.x * at.y))
    ),
    "By threads the lower y wall": lambda: mhd(boundaries={"y": fs.reflecting}).state(
        fs.Gas(rho=1, p=1, B=(1, 0.1, 0))
    ),
    "B is not the mean of faces": lambda: mhd().state(
        dataclasses.replace(mhd().state(swirl(True)).gather(), B=(1, 0, 0))
    ),
    "float32 rounds it away": lambda: euler(dtype="float32").state(
        fs.Gas(rho=1, p=1e-4, v=(100, 0, 0))
    ),
    "give either": lambda: fs.evolve(euler(), still()),
    "until must be a finite": lambda: fs.evolve(euler(), still(), until=np.inf),
    "steps must be a whole": lambda: fs.evolve(euler(), still(), steps=-1),
    "lies before": lambda: fs.evolve(euler(), still(), until=-1),
    "comes from model.state": lambda: fs.evolve(euler(), fs.Gas(rho=1, p=1), until=1),
    "the state has walls": lambda: fs.evolve(
        mhd(boundaries="reflecting"), mhd(boundaries="outflow").state(swirl(True)), until=1
    ),
    "the state has fields": lambda: fs.evolve(mhd(), still(), until=1),
    "the state has grid": lambda: fs.evolve(fs.Model(fs.Grid(8), fs.Euler()), still(), until=1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        REFUSALS[message]()


def test_loose_input_makes_the_same_model():
    clean = mhd(boundaries={"x": (fs.outflow, fs.reflecting)}, riemann=fs.hll, dtype="float32")
    loose = fs.Model(
        fs.Grid([8.0, np.int32(6)], lower=[0, 0], upper=np.float32(1)),
        fs.MHD(gamma=np.array(5 / 3)),
        boundaries={"X": ["Outflow", fs.reflecting], "y": "periodic"},
        riemann="HLL",
        dtype=jnp.float32,
        kernel="Auto",
    )
    assert loose == clean
    assert dataclasses.replace(clean, cfl=0.3) == clean


def test_whole_arrays_give_the_state_that_a_function_gives():
    (x, y), (edge_x, edge_y) = np.ix_(*SQUARE.centers), np.ix_(*SQUARE.edges)

    def gas(x, y, edge_x, edge_y):
        A = [0, 0, np.sin(2 * np.pi * edge_x) * np.cos(2 * np.pi * edge_y)]
        return fs.Gas(rho=1 + x * y, p=2, v=[y, 0, x], B=[y, x, x * y], A=A)

    wanted = mhd().state(lambda at: gas(at.x, at.y, at.x, at.y)).gather()
    assert_same(mhd().state(gas(x, y, edge_x, edge_y)).gather(), wanted)
    assert_same(mhd().state(gas(x, y, edge_x[:-1], edge_y[:, :-1])).gather(), wanted, 1e-14)
    np.testing.assert_array_equal(wanted.rho, 1 + x * y)


def test_noise_is_uniform_and_seeded_and_makes_a_valid_field():
    model = fs.Model(fs.Grid((64, 64)), fs.MHD())

    def state(seed):
        return model.state(lambda at: fs.Gas(rho=2 + at.noise(seed), p=1, A=(0, 0, at.noise(seed))))

    first, again, other = (state(seed).gather().rho - 2 for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert first.std() == pytest.approx(3**-0.5, rel=0.03)
    for partner in (other, first.T, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), partner.ravel())[0, 1]) < 0.06
    assert state(1).div_B() < 1e-15
