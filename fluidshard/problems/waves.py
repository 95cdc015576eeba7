"""Smooth waves that cross a periodic box, oblique to every axis, and come back unchanged."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import Grid, Points
from fluidshard.physics.equations import MHD, Euler
from fluidshard.problems.problem import Cells, Problem

FAMILIES = ("sound", "entropy", "shear", "fast", "alfven", "slow", "mhd-entropy")


class _Wave:
    """One wavelength along each axis of a box of 1 x 1/2 x 1/2."""

    def __init__(self, cells: Cells, default: tuple[int, ...]) -> None:
        counts = Grid(default if cells is None else cells).cells
        self.grid = Grid(counts, upper=(1, 0.5, 0.5)[: len(counts)])
        self.k = 2 * np.pi * np.array([n * (a in self.grid.axes) for a, n in enumerate((1, 2, 2))])
        self.wavenumber = float(np.linalg.norm(self.k))
        along = self.k / self.wavenumber
        beside = np.cross((0, 0, 1) if along[2] < 1 else (0, 1, 0), along)
        beside /= np.linalg.norm(beside)
        self.frame = np.array([along, beside, np.cross(along, beside)])

    def phase(self, at: Points, speed: float) -> Any:
        travelled = self.wavenumber * speed * at.t
        return self.k[0] * at.x + self.k[1] * at.y + self.k[2] * at.z - travelled

    def on_grid(self, *components: Any) -> tuple[Any, ...]:
        """A vector from its components along the wave and across it."""
        return tuple(
            sum(c * e for c, e in zip(components, row, strict=True)) for row in self.frame.T
        )

    def problem(self, speed: float, gas: Callable[[Points], Gas], mean_field: Any) -> Problem:
        """`gas` gives both the whole `B` and the potential `A` of its departure from the mean."""

        def initial(at: Points) -> Gas:
            return dataclasses.replace(gas(at), B=mean_field and self.on_grid(*mean_field))

        def exact(at: Points) -> Gas:
            return dataclasses.replace(gas(at), A=None)

        period = 2 * np.pi / self.wavenumber / speed
        # A potential would give cell means of B beside point values of the rest: second order.
        start = initial if len(self.grid.axes) > 1 else exact
        return Problem(self.grid, MHD() if mean_field else Euler(), start, period, exact=exact)


def linear_wave(cells: Cells = None, family: str = "fast", amplitude: float = 1e-6) -> Problem:
    """A wave of small amplitude, on the background of Stone et al. (2008).

    The families are sound, entropy and shear for Euler, and fast, alfven, slow and mhd-entropy.
    """
    if family not in FAMILIES:
        raise ValueError(f"unknown wave family {family!r}; choose from {', '.join(FAMILIES)}")
    wave, magnetic = _Wave(cells, (128,)), family in FAMILIES[3:]
    # The density, the speed of sound and the field along the wave are all 1.
    transverse = np.array([math.sqrt(2), 0.5])
    speed, drift = (
        {"fast": 2.0, "slow": 0.5}.get(family, 1.0),
        "entropy" in family or family == "shear",
    )
    compression, field = float(family in ("sound", "fast", "slow")), np.zeros(2)
    if family in ("fast", "slow"):
        field = transverse * speed**2 / (speed**2 - 1)
    elif family == "alfven":
        field = np.array([-transverse[1], transverse[0]]) / np.linalg.norm(transverse)
    shear = np.array([0.8, 0.6]) if family == "shear" else -field / speed

    def gas(at: Points) -> Gas:
        phase = wave.phase(at, speed)
        swing, potential = amplitude * np.sin(phase), amplitude * np.cos(phase) / wave.wavenumber
        B = wave.on_grid(1, *(b + db * swing for b, db in zip(transverse, field, strict=True)))
        return Gas(
            rho=1 + (compression or "entropy" in family) * swing,
            p=0.6 + compression * swing,
            v=wave.on_grid(drift + compression * speed * swing, *(s * swing for s in shear)),
            B=B if magnetic else None,
            A=wave.on_grid(0, -field[1] * potential, field[0] * potential) if magnetic else None,
        )

    return wave.problem(speed, gas, (1, *transverse) if magnetic else None)


def circular_alfven(cells: Cells = None) -> Problem:
    """A circularly polarised Alfvén wave, exact at any amplitude (Tóth 2000)."""
    wave = _Wave(cells, (128, 64))

    def gas(at: Points) -> Gas:
        phase = wave.phase(at, 1)
        b1, b2 = 0.1 * np.sin(phase), 0.1 * np.cos(phase)
        A = wave.on_grid(0, b1 / wave.wavenumber, b2 / wave.wavenumber)
        return Gas(rho=1, p=0.1, v=wave.on_grid(0, -b1, -b2), B=wave.on_grid(1, b1, b2), A=A)

    return wave.problem(1, gas, (1, 0, 0))
