"""Gravity: from outside, and of the gas itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from fluidshard.gas import Gas, components
from fluidshard.grid import AXES
from fluidshard.options import function_of_gas
from fluidshard.physics.arrays import Array
from fluidshard.physics.equations import number, positive
from fluidshard.physics.sources import Rates, Source


def _vector(given: Any, name: str) -> tuple[Array, ...]:
    """With None for a plain zero, which then costs nothing."""
    parts = components(given, name)
    return tuple(None if isinstance(c, int | float) and c == 0 else number(c, name) for c in parts)


def _falling(g: Sequence[Array], gas: Gas, at: Any) -> Rates:
    """In a step, cold gas falls only part of a cell, and warm gas gains part of its sound speed."""
    pull = sum(jnp.abs(c) for c in g if c is not None) + np.finfo(float).tiny
    width = min(at.grid.spacing[axis] for axis in at.grid.axes)
    return Rates(gravity=tuple(g), dt=0.5 * jnp.sqrt(gas.p / gas.rho + pull * width) / pull)


class Gravity(Source):
    """A uniform acceleration, as in `Gravity((0, -1, 0))`, or that of a `potential(at)`."""

    acceleration: Any
    potential: Any

    def __init__(self, acceleration: Any = None, *, potential: Any = None) -> None:
        if (acceleration is None) == (potential is None) or callable(acceleration):
            raise ValueError("Gravity takes either an acceleration (x, y, z), or potential=f(at)")
        self.acceleration = None if acceleration is None else _vector(acceleration, "acceleration")
        self.potential = (
            None if potential is None else function_of_gas(potential, "the potential", "f(at)")
        )

    def __call__(self, gas: Gas, at: Any) -> Rates:
        def across_cell(axis: int) -> Array:
            name, width = AXES[axis], at.grid.spacing[axis]
            sides = (replace(at, **{name: getattr(at, name) + way * width / 2}) for way in (-1, 1))
            return (self.potential(next(sides)) - self.potential(next(sides))) * (1 / width)

        g = self.acceleration or [across_cell(a) if a in at.grid.axes else None for a in range(3)]
        return _falling(g, gas, at)


class PointMass(Source):
    """The potential -GM / √(r² + softening²). The softening is by default one cell."""

    GM: Array
    position: Array
    softening: Array

    def __init__(self, GM: Any, position: Any = (0, 0, 0), softening: Any = None) -> None:
        self.GM = positive(GM, "GM", zero=True)
        self.position = tuple(number(c, "position") for c in components(position, "position"))
        self.softening = None if softening is None else positive(softening, "softening", zero=True)

    def __call__(self, gas: Gas, at: Any) -> Rates:
        width = max(at.grid.spacing[axis] for axis in at.grid.axes)
        x, y, z = (c - here for c, here in zip(self.position, (at.x, at.y, at.z), strict=True))
        squared = (x * x + y * y) + (
            z * z + (width if self.softening is None else self.softening) ** 2
        )
        pull = self.GM / (squared * jnp.sqrt(squared))
        return _falling([pull * x, pull * y, pull * z], gas, at)


class SelfGravity(Source):
    """The gravity of the gas, from a potential whose Laplacian is 4π G rho.

    `isolated` says whether there is nothing outside the box, for all axes or for each. By default
    that holds along the axes that are not periodic.
    """

    G: Array
    isolated: Any = eqx.field(static=True)

    def __init__(self, G: Any = 1.0, *, isolated: Any = None) -> None:
        self.G = positive(G, "G")
        self.isolated = tuple(isolated) if isinstance(isolated, list) else isolated

    def fields(self, gas: Gas, at: Any) -> dict[str, Array]:
        return {"potential": 4 * math.pi * self.G * at.poisson(gas.rho, self.isolated)}

    def __call__(self, gas: Gas, at: Any) -> Rates:
        g = [None if slope is None else -slope for slope in at.gradient(at.fields["potential"])]
        return Rates(gravity=g, dt=0.5 / jnp.sqrt(4 * math.pi * self.G * gas.rho))
