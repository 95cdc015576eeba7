"""Problems in two and three dimensions."""

import math
from typing import Any

import numpy as np
from numpy import cos, pi, sin

from fluidshard.gas import Gas
from fluidshard.grid import Grid, Points
from fluidshard.physics.boundaries import outflow, reflecting
from fluidshard.physics.equations import MHD, Euler
from fluidshard.problems.problem import Cells, Problem, box


def _smooth_step(distance: Any, width: float) -> Any:
    """1 well inside a surface, where `distance` is negative, and 0 well outside it."""
    return (1 - np.tanh(distance / width)) / 2


def _radius(at: Points) -> Any:
    return np.sqrt(at.x**2 + at.y**2 + at.z**2)


def _cube(cells: Cells, side: int) -> Grid:
    """A unit box about the origin, which is a square unless `cells` lists one or three axes."""
    dimensions = np.size(cells) if np.ndim(cells) else 2  # type: ignore[arg-type]
    return box(cells, (side,) * dimensions, -0.5, 0.5)


def orszag_tang(cells: Cells = None) -> Problem:
    """A vortex that breaks into interacting MHD shocks (Orszag & Tang 1979)."""

    def initial(at: Points) -> Gas:
        x, y = 2 * pi * (at.x - 0.5), 2 * pi * (at.y - 0.5)  # from the centre of symmetry
        potential = (cos(2 * x) / 2 - cos(y)) / (2 * pi * math.sqrt(4 * pi))
        return Gas(rho=25 / (36 * pi), p=5 / (12 * pi), v=(sin(y), -sin(x), 0), A=(0, 0, potential))

    return Problem(box(cells, (256, 256)), MHD(5 / 3), initial, 0.5)


def field_loop(cells: Cells = None) -> Problem:
    """A weak loop of field, carried across the grid (Gardiner & Stone 2005)."""

    def initial(at: Points) -> Gas:
        potential = 1e-3 * np.maximum(0.3 - np.hypot(at.x, at.y), 0)
        return Gas(rho=1, p=1, v=(2, 1, 0), A=(0, 0, potential))

    return Problem(box(cells, (256, 128), (-1, -0.5), (1, 0.5)), MHD(5 / 3), initial, 1.0)


def rotor(cells: Cells = None) -> Problem:
    """A dense, spinning disc winds up a uniform field (Balsara & Spicer 1999)."""

    def initial(at: Points) -> Gas:
        r = np.sqrt(at.x**2 + at.y**2)
        disc = np.clip((0.115 - r) / 0.015, 0, 1)
        omega = 2 * disc / np.maximum(r, 0.1)
        field = (5 / math.sqrt(4 * pi), 0, 0)
        return Gas(rho=1 + 9 * disc, p=1, v=(-omega * at.y, omega * at.x, 0), B=field)

    sides = {"x": outflow, "y": outflow}
    return Problem(box(cells, (256, 256), -0.5, 0.5), MHD(1.4), initial, 0.15, sides)


def sedov(cells: Cells = None) -> Problem:
    """A unit of energy, released in a few cells of a cold gas (Sedov 1959)."""
    grid, gamma = _cube(cells, 256), 1.4
    width, dimensions = 2 * max(grid.spacing[axis] for axis in grid.axes), len(grid.axes)

    def initial(at: Points) -> Gas:
        energy = np.exp(-((_radius(at) / width) ** 2)) / (math.sqrt(pi) * width) ** dimensions
        return Gas(rho=1, p=1e-5 + (gamma - 1) * energy)

    # By then the shock is 0.4 from the centre.
    return Problem(grid, Euler(gamma), initial, (0.26, 0.16, 0.093)[dimensions - 1], outflow)


def mhd_blast(cells: Cells = None) -> Problem:
    """A blast that an oblique field stretches (Gardiner & Stone 2008)."""

    def initial(at: Points) -> Gas:
        p = 0.1 + 9.9 * _smooth_step(_radius(at) - 0.12, 0.02)
        return Gas(rho=1, p=p, B=(math.sqrt(0.5), math.sqrt(0.5), 0))

    return Problem(_cube(cells, 256), MHD(5 / 3), initial, 0.1)


def kelvin_helmholtz(cells: Cells = None) -> Problem:
    """Two smooth shear layers roll up (after Lecoanet et al. 2016)."""

    def initial(at: Points) -> Gas:
        from_layer = abs(at.y) - 0.25
        stripe = _smooth_step(from_layer, 0.025)
        nudge = 0.01 * sin(4 * pi * at.x) * np.exp(-((from_layer / 0.1) ** 2))
        return Gas(rho=1 + stripe, p=2.5, v=(stripe - 0.5, nudge, 0))

    return Problem(box(cells, (256, 256), -0.5, 0.5), Euler(5 / 3), initial, 2.0)


def implosion(cells: Cells = None) -> Problem:
    """A jet that forms only if the diagonal symmetry is kept (Liska & Wendroff 2003)."""

    def initial(at: Points) -> Gas:
        corner = _smooth_step(at.x + at.y - 0.15, 0.003)
        return Gas(rho=1 - 0.875 * corner, p=1 - 0.86 * corner)

    sides = {"x": reflecting, "y": reflecting}
    return Problem(box(cells, (192, 192), 0, 0.3), Euler(1.4), initial, 2.5, sides)
