"""Shock tubes."""

import functools
import math

import jax
import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import Points
from fluidshard.physics.boundaries import outflow
from fluidshard.physics.equations import MHD, Euler, Physics
from fluidshard.problems.exact import exact_riemann
from fluidshard.problems.problem import Cells, Problem, box


def tube(left: Gas, right: Gas, physics: Physics, until: float, cells: Cells = None) -> Problem:
    """Two uniform states that meet in the middle of the unit interval."""

    def initial(at: Points) -> Gas:
        gas: Gas = jax.tree.map(functools.partial(np.where, at.x < 0.5), left, right)
        return gas

    def exact(at: Points) -> Gas:
        if at.t == 0:
            return initial(at)
        return exact_riemann(left, right, float(physics.gamma), (at.x - 0.5) / at.t)

    solution = None if physics.magnetic or physics.isothermal else exact
    return Problem(box(cells, (400,)), physics, initial, until, {"x": outflow}, solution)


def sod(cells: Cells = None) -> Problem:
    """A shock, a contact and a rarefaction (Sod 1978)."""
    return tube(Gas(rho=1, p=1), Gas(rho=0.125, p=0.1), Euler(1.4), 0.2, cells)


def shu_osher(cells: Cells = None) -> Problem:
    """A Mach 3 shock runs into a density wave (Shu & Osher 1989)."""

    def initial(at: Points) -> Gas:
        shocked = at.x < -4
        return Gas(
            rho=np.where(shocked, 3.857143, 1 + 0.2 * np.sin(5 * at.x)),
            p=np.where(shocked, 10.33333, 1),
            v=(np.where(shocked, 2.629369, 0), 0, 0),
        )

    return Problem(box(cells, (400,), -5, 5), Euler(1.4), initial, 1.8, {"x": outflow})


def brio_wu(cells: Cells = None) -> Problem:
    """A magnetised tube with a compound wave (Brio & Wu 1988)."""
    left, right = Gas(rho=1, p=1, B=(0.75, 1, 0)), Gas(rho=0.125, p=0.1, B=(0.75, -1, 0))
    return tube(left, right, MHD(2), 0.1, cells)


def ryu_jones_2a(cells: Cells = None) -> Problem:
    """A tube with all seven MHD waves (Ryu & Jones 1995)."""
    b = 1 / math.sqrt(4 * math.pi)
    left = Gas(rho=1.08, p=0.95, v=(1.2, 0.01, 0.5), B=(2 * b, 3.6 * b, 2 * b))
    return tube(left, Gas(rho=1, p=1, B=(2 * b, 4 * b, 2 * b)), MHD(5 / 3), 0.2, cells)
