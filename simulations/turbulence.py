"""Driven isothermal MHD turbulence, and its spectra. An argument sets the cells along a side."""

import sys

import matplotlib.pyplot as plt

import fluidshard as fs

CELLS = int(sys.argv[1]) if sys.argv[1:] else 48

driving = fs.Turbulence(power=4, correlation_time=0.25, band=(1, 3), seed=1)
model = fs.Model(fs.Grid([CELLS] * 3), fs.MHD(sound_speed=1), sources=driving)
state = fs.evolve(model, model.state(fs.Gas(rho=1, B=(0.3, 0, 0))), until=0.8)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fs.plot(state, "rho", project="z", ax=left)
for energy in ("kinetic", "magnetic"):
    fs.spectrum(state, energy).plot(right)
figure.savefig("turbulence.png")
