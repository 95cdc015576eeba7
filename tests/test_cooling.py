"""Cooling against exact curves."""

import numpy as np
import pytest
from helpers import after

import fluidshard as fs

TABLE = np.geomspace(1e-2, 1e2, 9)


def cooled(rates, start, until, rho=2.0, table=TABLE, **options):
    """The temperature of uniform gas in a box so wide that it takes one step."""
    cooling = fs.Cooling(table, rates, **options)
    model = fs.Model(fs.Grid(4, upper=1e6), fs.Euler(), sources=cooling)
    return after(model, fs.Gas(rho=rho, p=rho * start), until=until).p[0] / rho


@pytest.mark.parametrize("slope", [-1.5, 0, 0.5, 1, 2, 6])
@pytest.mark.parametrize("start", [0.7, 10, 300])
def test_a_power_law_is_exact_in_one_step(slope, start):
    time = start ** (1 - slope) / (2 / 3 * 2)
    for share in (1e-6, 0.1, 0.39):
        fall = np.exp(-share) if slope == 1 else (1 - (1 - slope) * share) ** (1 / (1 - slope))
        if (until := share * time) < 1e3:
            assert cooled(TABLE**slope, start, until) == pytest.approx(start * fall, 1e-12)


@pytest.mark.parametrize("table", [TABLE, TABLE * (1 + 0.3 * np.sin(np.arange(9)))])
def test_a_broken_law_takes_the_time_that_its_integral_gives(table):
    rates = np.array([1e-3, 1, 30, 8, 2, 2, 6, 9, 20])
    for end in (0.02, 0.3, 5):
        T = np.geomspace(end, 50, 400_001)
        time = np.trapezoid(1 / np.exp(np.interp(np.log(T), np.log(table), np.log(rates))), T)
        assert cooled(rates, 50, time / (2 / 3 * 2), table=table) == pytest.approx(end, 1e-7)


def test_gas_stops_at_the_end_of_the_table():
    assert cooled(TABLE**0.5, 5, 1e3) == pytest.approx(1e-2, 1e-12)
    assert cooled(TABLE**0.5, 1e-3, 1e3) == pytest.approx(1e-3, 1e-14)


def test_heating_and_cooling_come_into_balance():
    assert cooled(TABLE, 1, 50, heating=6) == pytest.approx(3, 5e-3)


def test_single_precision_in_cgs():
    proton, k, table = 1.67e-24, 1.38e-16, np.geomspace(1e4, 1e8, 9)
    cooling = fs.Cooling(table, 2e-27 * table**0.5, mass=proton, temperature_scale=proton / k)
    model = fs.Model(fs.Grid(4, upper=3e21), fs.Euler(), sources=cooling, dtype="float32")
    time = 1.5 * k * 1e7 / (2e-27 * 1e7**0.5)
    gas = after(model, fs.Gas(rho=proton, p=k * 1e7), until=time)
    np.testing.assert_allclose(gas.p / k, 1e7 / 4, 1e-5)


@pytest.mark.slow
def test_a_cooling_flow_is_second_order_in_time():
    def pressure(cfl):
        cooling = fs.Cooling(TABLE, TABLE**2, heating=0.5)
        model = fs.Model(fs.Grid(16), fs.Euler(), sources=cooling, cfl=cfl, integrator=fs.rk2)
        wave = lambda at: fs.Gas(rho=1 + 0.3 * np.sin(2 * np.pi * at.x), p=2)  # noqa: E731
        return after(model, wave, until=0.5).p

    coarse, fine = (abs(pressure(cfl) - pressure(0.002)).mean() for cfl in (0.1, 0.05))
    assert coarse / fine > 3.6
