"""Hard problems: near-vacuum, very strong shocks, and fields that dwarf the gas pressure."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import Points
from fluidshard.physics.arrays import namespace
from fluidshard.physics.boundaries import outflow, reflecting
from fluidshard.physics.equations import MHD, Euler
from fluidshard.problems.problem import Cells, Problem, box
from fluidshard.problems.tubes import tube


def _either(condition: Any, chosen: Gas, otherwise: Gas) -> Gas:
    def pick(a: Any, b: Any) -> Any:
        return namespace(condition, a, b).where(condition, a, b)

    gas: Gas = jax.tree.map(pick, chosen, otherwise)
    return gas


def einfeldt(cells: Cells = None) -> Problem:
    """Two rarefactions that leave a near-vacuum (Einfeldt et al. 1991)."""
    left, right = (Gas(rho=1, p=0.4, v=(speed, 0, 0)) for speed in (-2, 2))
    return tube(left, right, Euler(1.4), 0.15, cells)


def leblanc(cells: Cells = None) -> Problem:
    """A tube with jumps of 1e3 in density and 1e9 in pressure (Leblanc, in Benson 1992)."""
    return tube(Gas(rho=1, p=0.2 / 3), Gas(rho=1e-3, p=0.2e-9 / 3), Euler(5 / 3), 0.5, cells)


def interacting_blasts(cells: Cells = None) -> Problem:
    """Two blasts between walls run into each other (Woodward & Colella 1984)."""

    def initial(at: Points) -> Gas:
        return Gas(rho=1, p=np.where(at.x < 0.1, 1000, np.where(at.x < 0.9, 0.01, 100)))

    return Problem(box(cells, (400,)), Euler(1.4), initial, 0.038, {"x": reflecting})


def _noh_solution(at: Any) -> Gas:
    xp = namespace(at.x)
    r = xp.sqrt(at.x**2 + at.y**2)
    rho = 1 + at.t / r
    falling = Gas(rho=rho, p=1e-6 * rho ** (5 / 3), v=(-at.x / r, -at.y / r, 0))
    return _either(r < at.t / 3, Gas(rho=16, p=16 / 3), falling)


def _noh_inflow(gas: Gas, at: Any) -> Gas:
    return _noh_solution(at)


def noh(cells: Cells = None) -> Problem:
    """Cold gas falls onto an axis at Mach 800, and is stopped by a shock (Noh 1987)."""
    sides = dict.fromkeys("xy", (reflecting, _noh_inflow))
    return Problem(box(cells, (128, 128)), Euler(5 / 3), _noh_solution, 2.0, sides, _noh_solution)


def _oblique_shock(at: Any) -> Gas:
    shocked = Gas(rho=8, p=116.5, v=(8.25 * math.sqrt(0.75), -4.125, 0))
    return _either(at.x < 1 / 6 + (at.y + 20 * at.t) / math.sqrt(3), shocked, Gas(rho=1.4, p=1))


def _shock_moves_on(gas: Gas, at: Any) -> Gas:
    return _oblique_shock(at)


def _wedge(gas: Gas, at: Any) -> Gas:
    mirrored = replace(gas, v=(gas.v[0], -gas.v[1], gas.v[2]))
    return _either(at.x < 1 / 6, _oblique_shock(at), mirrored)


def double_mach(cells: Cells = None) -> Problem:
    """A Mach 10 shock reflects off a wedge (Woodward & Colella 1984)."""
    sides = {"x": (_shock_moves_on, outflow), "y": (_wedge, _shock_moves_on)}
    return Problem(box(cells, (480, 120), 0, (4, 1)), Euler(1.4), _oblique_shock, 0.2, sides)


def quirk(cells: Cells = None) -> Problem:
    """A Mach 6 shock along the grid, which noise must not break up (Quirk 1994)."""
    shocked = Gas(rho=216 / 41 * 1.4, p=251 / 6, v=(175 / 36, 0, 0))

    def exact(at: Points) -> Gas:
        return _either(at.x < 1 + 6 * at.t, shocked, Gas(rho=1.4, p=1))

    def initial(at: Points) -> Gas:
        return replace(gas := exact(at), rho=gas.rho * (1 + 1e-3 * at.noise(0)))

    sides = {"x": outflow, "y": reflecting}
    return Problem(box(cells, (800, 20), 0, (40, 1)), Euler(1.4), initial, 6.0, sides, exact)


def low_beta_blast(cells: Cells = None) -> Problem:
    """A blast into gas with a plasma beta of 2.5e-4 (Balsara & Spicer 1999)."""

    def initial(at: Points) -> Gas:
        p = np.where(at.x**2 + at.y**2 + at.z**2 < 0.01, 1000, 0.1)
        return Gas(rho=1, p=p, B=(100 / math.sqrt(4 * math.pi), 0, 0))

    return Problem(box(cells, (128, 128), -0.5, 0.5), MHD(1.4), initial, 0.01)


def current_sheet(cells: Cells = None) -> Problem:
    """Two sheets at a plasma beta of 0.1 are shaken until they tear (Gardiner & Stone 2005)."""

    def initial(at: Points) -> Gas:
        v = (0.1 * np.sin(2 * np.pi * at.y), 0, 0)
        return Gas(rho=1, p=0.05, v=v, B=(0, np.where(abs(at.x) < 0.25, -1, 1), 0))

    return Problem(box(cells, (128, 128), -0.5, 0.5), MHD(5 / 3), initial, 5.0)


_JET_FIELD = (0, math.sqrt(2000), 0)


def _nozzle(gas: Gas, at: Any) -> Gas:
    """The field is given on the whole side.

    Were it copied beside the nozzle, the face on the rim would hand the beam a field across it,
    whose EMF pumps flux into the nozzle without end.
    """
    beam = Gas(rho=1.4, p=1, v=(0, 800, 0), B=_JET_FIELD)
    return _either(jnp.abs(at.x) < 0.05, beam, replace(gas, v=tuple(gas.v), B=_JET_FIELD))


def jet(cells: Cells = None) -> Problem:
    """A Mach 800 jet along a field with a plasma beta of 1e-3 (Wu & Shu 2018)."""

    def initial(at: Points) -> Gas:
        return Gas(rho=0.14, p=1, B=_JET_FIELD)

    grid = box(cells, (160, 240), (-0.5, 0), (0.5, 1.5))
    return Problem(grid, MHD(1.4), initial, 0.002, {"x": outflow, "y": (_nozzle, outflow)})
