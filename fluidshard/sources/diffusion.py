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
    return _rise(q, axis) * (1 / at.grid.spacing[axis])


def _conductance(q: Array, axis: int, at: Any) -> Array:
    """The flux through the lower face per rise across it, for a coefficient `q`.

    A harmonic mean is at most twice either cell's value, at any contrast.
    """
    other = jnp.roll(q, 1, axis)
    return (q * other) / (q + other + np.finfo(float).tiny) * (-2 / at.grid.spacing[axis])


def _rise(q: Array, axis: int) -> Array:
    """Across the lower face."""
    return q - jnp.roll(q, 1, axis)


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

        def beside(component: int, along: int, axis: int, factor: float = 1.0) -> Array:
            """A slope within a lower face, from the four cells around it, times a cell's width."""
            v, spacing = gas.v[component], at.grid.spacing
            ends = (jnp.roll(v, n, along) + jnp.roll(v, (n, 1), (along, axis)) for n in (-1, 1))
            return (next(ends) - next(ends)) * (0.25 * factor * spacing[axis] / spacing[along])

        momentum: list[Any] = [None] * 3
        energy: list[Any] = [None] * 3
        for axis in axes:
            strain = [_rise(v, axis) for v in gas.v]
            strain[axis] = (4 / 3) * strain[axis]
            for a in (a for a in axes if a != axis):
                strain[a] = strain[a] + beside(axis, a, axis)
                strain[axis] = strain[axis] - beside(a, a, axis, 2 / 3)
            mu = _conductance(gas.rho * nu, axis, at)
            momentum[axis] = [mu * s for s in strain]
            pairs = zip(gas.v, momentum[axis], strict=True)
            x, y, z = ((v + jnp.roll(v, 1, axis)) * flux for v, flux in pairs)
            energy[axis] = 0.5 * ((x + y) + z)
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
            _conductance(gas.rho * chi, axis, at) * _rise(e, axis) if axis in at.grid.axes else None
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
