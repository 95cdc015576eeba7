"""How strong a field along a shear layer has to be to stop it rolling up.

Run it alone, or as `mpiexec -n 4 python sweep.py`. Run again, it computes only what is missing.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import fluidshard as fs

FIELDS = np.linspace(0, 0.6, 7)  # which are also the Alfven speeds
CELLS = [64, 128]


def stirring(case):
    """The rms velocity across the layer, at the end."""
    field, cells = case

    def layer(at):
        nudge = 0.01 * np.sin(2 * np.pi * at.x) * np.exp(-((at.y / 0.1) ** 2))
        return fs.Gas(rho=1, p=2.5, v=(0.5 * np.tanh(at.y / 0.04), nudge, 0), B=(field, 0, 0))

    grid = fs.Grid((cells, cells), lower=-0.5, upper=0.5)
    model = fs.Model(grid, fs.MHD(), boundaries={"y": fs.reflecting})
    return fs.evolve(model, model.state(layer), until=2).gather().v[1].std()


cases = [(field, cells) for cells in CELLS for field in FIELDS]
results = fs.ensemble(stirring, cases, directory="sweep")

if results.finished and results.process == 0:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for cells, row in zip(CELLS, np.reshape(results, (len(CELLS), -1)), strict=True):
        axes.semilogy(FIELDS, row, "o-", label=f"{cells} x {cells} cells")
    axes.set(xlabel="Alfven speed", ylabel="rms $v_y$ at time 2")
    axes.legend()
    figure.savefig("sweep.png")
sys.exit(results.exit_status)
