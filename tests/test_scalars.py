"""Passive scalars."""

import dataclasses

import h5py
import numpy as np
import pytest
from helpers import after, assert_same
from schemes import SCHEMES

import fluidshard as fs
from fluidshard.physics.repair import Repairs

slow = pytest.mark.slow
GRID, PHYSICS = fs.Grid(64), fs.Euler(1.4, scalars=["one", "hat"])
MODEL = fs.Model(GRID, PHYSICS)


def dyed(at, **gas):
    return fs.Gas(**gas, scalars={"one": 1, "hat": 1.0 * (abs(at.x - 0.45) < 0.2)})


def drifting(at):
    return dyed(at, rho=1 + 0.3 * np.sin(2 * np.pi * at.x), p=1, v=(1, 0, 0))


def violent(at):
    return dyed(at, rho=10 ** (3 * at.noise(1)), p=10 ** (3 * at.noise(2)), v=(at.noise(3), 0, 0))


def test_scalars_ride_with_the_gas_and_leave_it_alone():
    gas = after(MODEL, drifting, until=0.25)
    inside = abs(GRID.centers[0] - 0.7) < 0.2
    np.testing.assert_array_equal(gas.scalars["hat"] > 0.5, inside)
    plain = after(
        fs.Model(GRID, fs.Euler(1.4)),
        lambda at: dataclasses.replace(drifting(at), scalars=None),
        until=0.25,
    )
    assert_same(dataclasses.replace(gas, scalars=None), plain)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"dtype": "float32"}, marks=slow),
        *(pytest.param(options, marks=slow) for options in list(SCHEMES.values())[1:]),
    ],
    ids=str,
)
def test_fractions_stay_in_range_also_when_the_fallback_fires(options):
    model = fs.Model(GRID, PHYSICS, cfl=0.9, **options)
    first = state = model.state(violent)
    for _ in range(30):
        state = fs.evolve(model, state, steps=5)
        scalars = state.gather().scalars
        np.testing.assert_array_equal(scalars["one"], 1)
        assert 0 <= scalars["hat"].min() <= scalars["hat"].max() <= 1
    assert state.repairs.first_order_cells > 0
    rounding = 100 * float(np.finfo(state.dtype).eps)
    assert state.totals()["hat"] == pytest.approx(first.totals()["hat"], rel=rounding)


def test_scalars_are_stored_resumed_and_drawn(tmp_path):
    def run(name, until):
        every = fs.Every(time=0.1)
        series = [fs.Snapshots(every), fs.Snapshots(every, fields="hat", name="dye")]
        return fs.run(MODEL, drifting, until=until, directory=tmp_path / name, snapshots=series)

    run("parts", 0.1)
    state = run("parts", 0.2).state
    assert_same(state.gather(), run("whole", 0.2).state.gather())
    output, hat = fs.open(tmp_path / "parts"), state.gather().scalars["hat"]
    for file in (output.snapshots[-1], output.series["dye"][-1], output.checkpoints[-1]):
        np.testing.assert_array_equal(file.scalars["hat"], hat)
        np.testing.assert_array_equal(fs.plot(file, "hat").axes[0].lines[0].get_ydata(), hat)
    np.testing.assert_array_equal(fs.plot(state, "hat").axes[0].lines[0].get_ydata(), hat)
    np.testing.assert_allclose(output.history["hat"], state.totals()["hat"], 1e-14)
    with h5py.File(output.snapshots[-1].path) as file:
        np.testing.assert_array_equal(file["hat"], hat)

    more = fs.Model(fs.Grid(128), fs.Euler(1.4, scalars="hat new one"))
    branch = more.state(output.checkpoints[-1]).gather().scalars
    np.testing.assert_allclose(branch["hat"], hat.repeat(2), 1e-15)
    assert not branch["new"].any()
    with pytest.raises(ValueError, match="scalar hat, which the model would lose"):
        fs.Model(GRID, fs.Euler(1.4, scalars="one")).state(output.checkpoints[-1])


@pytest.mark.parametrize("name", ["rho", "Bx", "time", "2nd", "a/b", "dye dye", *Repairs._fields])
def test_names_that_would_clash_are_refused(name):
    with pytest.raises(ValueError, match="scalar"):
        fs.MHD(scalars=name)


@pytest.mark.parametrize(
    ("scalars", "message"),
    [(None, "just those names"), ({"one": 1, "hat": 2}, r"scalar hat is 2.*from 0 to 1")],
)
def test_bad_fractions_are_refused(scalars, message):
    with pytest.raises(ValueError, match=message):
        MODEL.state(fs.Gas(rho=1, p=1, scalars=scalars))
