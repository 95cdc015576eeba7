"""Viscosity, conduction and resistivity against the decay rates of linear theory."""

import numpy as np
import pytest
from helpers import after, swirl
from numpy import pi

import fluidshard as fs

slow = pytest.mark.slow
D, GAMMA, SMALL = 0.02, 5 / 3, 1e-7
SOURCES = {
    "shear": fs.Viscosity,
    "sound": fs.Viscosity,
    "heat": fs.Conduction,
    "field": fs.Resistivity,
}


def eigenmode(kind, k):
    """The rate, and the amplitudes of rho, p, v along k, v across it and B, for rho = p = 1."""
    if kind in ("shear", "field"):
        return -D * k * k, np.eye(5)[3 + (kind == "field")]
    nu, chi = D * k * k * (kind == "sound"), D * k * k * (kind == "heat")
    matrix = [[0, 0, -1j * k], [chi, -chi, -1j * k * GAMMA], [0, -1j * k, -4 / 3 * nu]]
    rates, modes = np.linalg.eig(matrix)
    which = rates.imag.argmax() if kind == "sound" else abs(rates.imag).argmin()
    return rates[which], [*modes[:, which], 0, 0]


def rate_error(kind, cells):
    """For a wave along the diagonal of a box with unequal sides."""
    sides = np.array([1, 1.25, 0.8][: len(cells)])
    grid, k = fs.Grid(cells, upper=sides), np.pad(2 * pi / sides, (0, 3 - len(cells)))
    size = np.linalg.norm(k)
    across = np.cross(k, (0.3, -0.5, 1)) / size
    rate, (rho, p, along, shear, field) = eigenmode(kind, size)

    def wave(at):
        mode = SMALL * np.exp(1j * (k[0] * at.x + k[1] * at.y + k[2] * at.z))
        v = [(c * mode).real for c in along * k / size + shear * across]
        A = [(c * mode).real for c in across] if field else None
        return fs.Gas(rho=1 + (rho * mode).real, p=1 + (p * mode).real, v=v, A=A)

    def amplitude(gas):
        q = gas.B[2] if field else gas.v[1] if shear else gas.rho
        return abs(np.fft.fftn(q)[(1,) * grid.ndim])

    model = fs.Model(grid, (fs.MHD if field else fs.Euler)(GAMMA), sources=SOURCES[kind](D))
    start, end = (amplitude(after(model, wave, until=t)) for t in (0, -0.5 / rate.real))
    return abs(np.log(start / end) / 0.5 - 1)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("ndim", [1, pytest.param(2, marks=slow), pytest.param(3, marks=slow)])
def test_decay_rates(kind, ndim):
    coarse, fine = (rate_error(kind, [n] * ndim) for n in (32, 64))
    assert fine < 5e-3
    assert coarse / fine > 3.6


def test_ohmic_heat_appears_where_the_current_is():
    models = [fs.Model(fs.Grid(64), fs.MHD(GAMMA), sources=fs.Resistivity(d)) for d in (D, 0)]
    x = 2 * pi * models[0].grid.centers[0]
    start = fs.Gas(rho=1, p=1 - 0.5 * np.sin(x) ** 2, B=(0, np.sin(x), 0))
    resistive, ideal = (after(model, start, until=1e-6).p for model in models)
    heating = (resistive - ideal) / (1e-6 * (GAMMA - 1))
    np.testing.assert_allclose(heating, D * (2 * pi * np.cos(x)) ** 2, atol=4e-3)


def test_viscous_heat_appears_where_the_shear_is():
    model = fs.Model(fs.Grid(64), fs.Euler(GAMMA), sources=fs.Viscosity(D))
    x = 2 * pi * model.grid.centers[0]
    gas = after(model, fs.Gas(rho=3, p=1, v=(0, np.sin(x), 0)), until=1e-6)
    wanted = 3 * D * (2 * pi * np.cos(x)) ** 2
    np.testing.assert_allclose((gas.p - 1) / (1e-6 * (GAMMA - 1)), wanted, atol=0.012)


def test_strong_conduction_is_stable_across_a_jump_in_density():
    model = fs.Model(fs.Grid(32), fs.Euler(GAMMA), sources=fs.Conduction(100), cfl=1)
    start = model.state(lambda at: fs.Gas(rho=np.where(at.x < 0.5, 1e4, 1), p=1))
    state = fs.evolve(model, start, steps=3000)
    assert state.repairs == start.repairs
    assert (state.p / state.rho).min() >= 1e-4
    assert (state.p / state.rho).max() < 1e-2


@slow
@pytest.mark.parametrize("boundaries", [fs.periodic, fs.reflecting])
def test_all_three_at_once_are_stable_and_conserve(boundaries):
    sources = [
        fs.Viscosity(lambda gas, at: 2 / gas.rho),
        fs.Conduction(lambda gas, at: (gas.p / gas.rho) ** 2.5),
        fs.Resistivity(lambda gas, at: 2 + 0 * at.x),
    ]
    model = fs.Model(fs.Grid((12, 10, 9)), fs.MHD(), sources=sources, boundaries=boundaries)
    start = model.state(swirl(True))
    state = fs.evolve(model, start, until=0.5)
    assert state.repairs == start.repairs
    assert state.div_B() < 1e-12 * abs(start.B).max() / abs(state.B).max()
    assert np.ptp(state.v, (1, 2, 3)).max() < 0.1
    for name in ("mass", "energy"):
        assert state.totals()[name] == pytest.approx(start.totals()[name], 1e-13)
