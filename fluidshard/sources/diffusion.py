"""Viscosity, thermal conduction and Ohmic resistivity: explicit, centred and second order."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from fluidshard.gas import Gas
from fluidshard.options import function_of_gas
from fluidshard.physics.arrays import Array
from fluidshard.physics.equations import positive
from fluidshard.physics.sources import Rates, Source


def _mean(q: Array, axis: int, at: Any, side: int = 1) -> Array:
    """With the cell below along an axis; or with `side` -1, the one above."""
    return 0.5 * (q + jnp.roll(q, side, axis)) if axis in at.grid.axes else q


def _slope(q: Array, axis: int, at: Any) -> Array:
    """On the lower face."""
    if axis not in at.grid.axes:
        return jnp.zeros_like(q)
    return (q - jnp.roll(q, 1, axis)) * (1 / at.grid.spacing[axis])


def _in_series(q: Array, axis: int) -> Array:
    """The harmonic mean on the lower face. It is at most twice either cell's, at any contrast."""
    other = jnp.roll(q, 1, axis)
    return 2 * (q * other) / (q + other + np.finfo(float).tiny)


class _Diffusion(Source):
    diffusivity: Any

    def __init__(self, diffusivity: Any) -> None:
        name = f"the diffusivity of {type(self).__name__}"
        self.diffusivity = (
            function_of_gas(diffusivity, name)
            if callable(diffusivity)
            else positive(diffusivity, name, zero=True)
        )

    def _local(self, gas: Gas, at: Any) -> Array:
        given = self.diffusivity(gas, at) if callable(self.diffusivity) else self.diffusivity
        return jnp.broadcast_to(given, gas.rho.shape)

    def _longest_step(self, diffusivity: Array, at: Any) -> Array:
        """Half of the limit in a uniform gas, to allow for the means on the faces."""
        return 0.25 / (diffusivity * sum(at.grid.spacing[axis] ** -2 for axis in at.grid.axes))


class Viscosity(_Diffusion):
    """Shear viscosity, given as the kinematic one: a number, or a function `f(gas, at)`."""

    def __call__(self, gas: Gas, at: Any) -> Rates:
        nu, axes = self._local(gas, at), at.grid.axes

        def beside(component: int, along: int, axis: int) -> Array:
            """A slope across a lower face, from the four cells around it."""
            v = gas.v[component]
            ends = (jnp.roll(v, n, along) + jnp.roll(v, (n, 1), (along, axis)) for n in (-1, 1))
            return (next(ends) - next(ends)) * (0.25 / at.grid.spacing[along])

        momentum: list[Any] = [None] * 3
        energy: list[Any] = [None] * 3
        for axis in axes:
            others, mu = [a for a in axes if a != axis], -_in_series(gas.rho * nu, axis)
            strain = [_slope(v, axis, at) for v in gas.v]
            for a in others:
                strain[a] = strain[a] + beside(axis, a, axis)
            sideways = sum(beside(a, a, axis) for a in others)
            strain[axis] = (4 / 3) * strain[axis] - (2 / 3) * sideways
            momentum[axis] = [mu * s for s in strain]
            x, y, z = (_mean(v, axis, at) * f for v, f in zip(gas.v, momentum[axis], strict=True))
            energy[axis] = (x + y) + z
        return Rates(
            momentum_flux=momentum, energy_flux=energy, dt=self._longest_step(4 / 3 * nu, at)
        )


class Conduction(_Diffusion):
    """A heat flux of -rho diffusivity grad e, where e is the thermal energy per mass.

    The diffusivity is a number, or a function `f(gas, at)`.
    """

    def __call__(self, gas: Gas, at: Any) -> Rates:
        if at.physics.isothermal:
            raise ValueError("an isothermal gas has no heat to conduct")
        chi, e = self._local(gas, at), gas.p / gas.rho * (1 / (at.physics.gamma - 1))
        flux = [
            -_in_series(gas.rho * chi, axis) * _slope(e, axis, at) if axis in at.grid.axes else None
            for axis in range(3)
        ]
        return Rates(energy_flux=flux, dt=self._longest_step(chi, at))


class Resistivity(_Diffusion):
    """An electric field of curl B times the diffusivity: a number, or a function `f(gas, at)`."""

    def __call__(self, gas: Gas, at: Any) -> Rates:
        if gas.B is None:
            raise ValueError("fs.Resistivity needs fs.MHD")
        eta, turns = self._local(gas, at), ((1, 2), (2, 0), (0, 1))
        emf = [
            _mean(_mean(eta, s, at), t, at)
            * (_slope(gas.faces[t], s, at) - _slope(gas.faces[s], t, at))
            for s, t in turns
        ]

        def poynting(axis: int, e: int, b: int) -> Array:
            """One term of E x B, from the two edges of a face."""
            return _mean(emf[e] * _mean(gas.faces[b], axis, at), b, at, -1)

        flux = [poynting(a, s, t) - poynting(a, t, s) for a, (s, t) in enumerate(turns)]
        return Rates(emf=emf, energy_flux=flux, dt=self._longest_step(eta, at))
