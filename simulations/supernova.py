"""A supernova remnant in a clumpy medium, in cgs units and single precision."""

import numpy as np

import fluidshard as fs

PARSEC, YEAR, PROTON = 3.086e18, 3.156e7, 1.673e-24
ENERGY, CORE = 1e51, 2 * PARSEC


def explosion(at):
    r2 = at.x**2 + at.y**2 + at.z**2
    clumps = np.sin(at.x / (2 * PARSEC)) * np.sin(at.y / (3 * PARSEC)) * np.cos(at.z / (2 * PARSEC))
    heat = ENERGY * np.exp(-r2 / CORE**2) / (np.sqrt(np.pi) * CORE) ** 3
    return fs.Gas(rho=PROTON * np.exp(clumps), p=1e-11 + 2 / 3 * heat)


grid = fs.Grid((64, 64, 64), -20 * PARSEC, 20 * PARSEC)
model = fs.Model(grid, fs.Euler(gamma=5 / 3), boundaries=fs.outflow, dtype="float32")
state = fs.evolve(model, model.state(explosion), until=10_000 * YEAR)
print(f"{state.step} steps; energy {state.totals()['energy']:.4g} erg")
fs.plot(state, ["rho", "speed"]).savefig("supernova.png")
