"""A cooling cloud in a hot wind, in cgs units. An argument sets the cells across the wind."""

import sys

import numpy as np

import fluidshard as fs

CELLS = int(sys.argv[1]) if sys.argv[1:] else 72
PARSEC, PARTICLE, BOLTZMANN = 3.086e18, 1e-24, 1.381e-16
RADIUS, SPEED, CONTRAST = 10 * PARSEC, 2e7, 50
RHO, PRESSURE = 1e-2 * PARTICLE, 1e-2 * BOLTZMANN * 1e6


def wind(gas, at):
    return fs.Gas(rho=RHO, p=PRESSURE, v=(SPEED, 0, 0), scalars={"cloud": 0})


def cloud(at):
    inside = 0.5 - 0.5 * np.tanh(20 * (np.hypot(at.x, at.y) / RADIUS - 1))
    rho = RHO * (1 + (CONTRAST - 1) * inside) * (1 + 0.05 * inside * at.noise(1))
    share = CONTRAST * inside / (1 + (CONTRAST - 1) * inside)
    return fs.Gas(rho=rho, p=PRESSURE, v=(SPEED * (1 - share), 0, 0), scalars={"cloud": share})


# A sketch of a cooling curve, in K and erg cm³/s.
cooling = fs.Cooling(
    temperatures=[2e4, 1e5, 3e5, 1e6, 1e7],
    rates=[1e-22, 5e-22, 3e-22, 2e-23, 1e-23],
    mass=PARTICLE,
    temperature_scale=PARTICLE / BOLTZMANN,
)
model = fs.Model(
    fs.Grid((3 * CELLS, CELLS), (-4 * RADIUS, -4 * RADIUS), (20 * RADIUS, 4 * RADIUS)),
    fs.Euler(scalars="cloud"),
    boundaries={"x": (wind, fs.diode), "y": fs.outflow},
    sources=cooling,
)
crushing_time = np.sqrt(CONTRAST) * RADIUS / SPEED
state = fs.evolve(model, model.state(cloud), until=5 * crushing_time)
fs.plot(state, "rho", log=True).savefig("cloud.png")
