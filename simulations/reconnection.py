"""A resistive current sheet tears and reconnects. An argument sets the cells across the sheet."""

import sys

import numpy as np

import fluidshard as fs

CELLS = int(sys.argv[1]) if sys.argv[1:] else 128
WIDTH, ETA = 0.04, 4e-4


def harris_sheet(at):
    rho = 0.5 + 1 / np.cosh(at.y / WIDTH) ** 2
    pinch = 0.01 * np.cos(np.pi * at.x) * np.cos(np.pi * at.y)
    flux = WIDTH * np.log(np.cosh(at.y / WIDTH)) + pinch
    return fs.Gas(rho=rho, p=rho / 2, A=(0, 0, flux))


model = fs.Model(
    fs.Grid((2 * CELLS, CELLS), (-1, -0.5), (1, 0.5)),
    fs.MHD(),
    boundaries={"y": fs.reflecting},
    sources=[fs.Resistivity(ETA), fs.Viscosity(ETA)],
)
state = fs.evolve(model, model.state(harris_sheet), until=6)
fs.plot(state, "current", field_lines=True).savefig("reconnection.png")
