"""Heavy gas on top of light gas. An argument sets the cells across."""

import sys

import numpy as np

import fluidshard as fs

CELLS = int(sys.argv[1]) if sys.argv[1:] else 256
G, WIDTH = 0.5, 0.005


def layers(at):
    rho = 2 + np.tanh(at.y / WIDTH)
    column = 2 * at.y + WIDTH * np.logaddexp(at.y / WIDTH, -at.y / WIDTH)
    ripples = sum(np.cos(2 * np.pi * n * at.x + n * n) for n in range(3, 9))
    return fs.Gas(rho=rho, p=2.5 - G * column, v=(0, 0.01 * ripples * np.exp(-30 * abs(at.y)), 0))


grid = fs.Grid((CELLS, CELLS), lower=-0.5, upper=0.5)
model = fs.Model(
    grid, fs.Euler(gamma=1.4), boundaries={"y": fs.reflecting}, sources=fs.Gravity((0, -G, 0))
)
state = fs.evolve(model, model.state(layers), until=3)
fs.plot(state, "rho").savefig("rayleigh_taylor.png")
