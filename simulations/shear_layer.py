"""A magnetised shear layer as a batch run. Submit it until it finishes; see requeue.slurm."""

import sys

import numpy as np

import fluidshard as fs


def layer(at):
    side = np.tanh(at.y / 0.03)
    nudge = 0.01 * (np.sin(2 * np.pi * at.x) + at.noise(1)) * np.exp(-((at.y / 0.1) ** 2))
    return fs.Gas(rho=1.5 - 0.5 * side, p=2.5, v=(0.5 * side, nudge, 0), B=(0.05, 0, 0))


grid = fs.Grid((384, 384), lower=-0.5, upper=0.5)
model = fs.Model(grid, fs.MHD(), boundaries={"y": fs.reflecting})
result = fs.run(
    model,
    layer,
    until=3,
    directory="shear_layer",
    snapshots=fs.Snapshots(fs.Every(time=0.05), dtype="float32"),
    integrals={"vertical_energy": lambda gas, at: gas.rho * gas.v[1] ** 2 / 2},
)
if result.finished:
    fs.plot(result.state, ["rho", "B"], field_lines=True).savefig("shear_layer.png")
sys.exit(result.exit_status)
