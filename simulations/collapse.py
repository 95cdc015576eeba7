"""A spinning cloud falls into a disc with two cores. An argument sets the cells along a side."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fluidshard as fs

CELLS = int(sys.argv[1]) if sys.argv[1:] else 64
FREE_FALL = np.sqrt(3 * np.pi / 32)  # for G = rho = 1


def cloud(at):
    inside = 0.5 - 0.5 * np.tanh((np.sqrt(at.x**2 + at.y**2 + at.z**2) - 1) / 0.05)
    bar = 1 + 0.5 * np.cos(2 * np.arctan2(at.y, at.x))
    spin = 1.5 * inside
    return fs.Gas(rho=0.01 + inside * bar, v=(-spin * at.y, spin * at.x, 0))


grid = fs.Grid([CELLS] * 3, lower=-1.3, upper=1.3)
model = fs.Model(grid, fs.Euler(sound_speed=0.3), boundaries=fs.diode, sources=fs.SelfGravity(G=1))
state = fs.evolve(model, model.state(cloud), until=1.2 * FREE_FALL)

figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for axis, panel in zip("zy", panels, strict=True):
    fs.plot(state, "rho", project=axis, log=True, ax=panel)
figure.savefig("collapse.png")
