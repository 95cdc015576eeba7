"""One stage of the finite-volume update, and the limit on its time step."""

import functools
import operator
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics import induction, shocks, sources
from fluidshard.physics.arrays import Array, across, below, where
from fluidshard.physics.equations import Conserved, Physics
from fluidshard.physics.faces import Methods, face_flux
from fluidshard.physics.reconstruction import constant
from fluidshard.physics.riemann import rusanov
from fluidshard.physics.sources import Rates


class Sweep(NamedTuple):
    """A stage's methods and numbers. Lengths are in units of the narrowest width of a cell."""

    methods: Methods
    dt: Array
    inverse_width: Mapping[int, Array]  # along each axis of the grid
    rates: Rates
    final: bool  # whether its fluxes go into the step's result, or only predict

    @property
    def courant(self) -> dict[int, Array]:
        return {axis: self.dt * value for axis, value in self.inverse_width.items()}


def centred(u: Conserved, axes: Collection[int]) -> Conserved:
    """A state whose field is on faces, with the field at cell centres."""
    return u if u.B is None else replace(u, B=induction.centred(u.B, axes))


def cell_gas(u: Conserved, physics: Physics, axes: Collection[int]) -> Gas:
    return physics.primitive(centred(u, axes))


def advance(
    base: Conserved, previous: Conserved, sweep: Sweep, marked: Array = None
) -> tuple[Conserved, Conserved]:
    """`base` plus the change that the rates of `previous` make; and the sources' part in that.

    The faces of `marked` cells take the first-order Rusanov flux of `base` instead, under which
    a gas stays positive.
    """
    physics, courant = sweep.methods.physics, sweep.courant
    gas = acted_on = cell_gas(previous, physics, courant)
    fluxes = _fluxes(previous, sweep, sweep.methods)
    kept = replace(base, B=None)
    if sweep.final and len(courant) > 1:
        kept = kept + shocks.diffusion(previous, gas, physics, courant, marked)
    if marked is not None:
        safe = _fluxes(base, sweep, Methods(physics, rusanov, constant))
        touched = {axis: marked | below(marked, axis) for axis in courant}
        fluxes = {axis: where(touched[axis], safe[axis], fluxes[axis]) for axis in courant}
        gas = where(marked, cell_gas(base, physics, courant), gas)

    def outflow(axis: int) -> Conserved:
        flux = sources.changed(replace(fluxes[axis], B=None), sources.flux(sweep.rates, axis))
        result: Conserved = jax.tree.map(functools.partial(across, axis=axis), flux) * courant[axis]
        return result

    new = kept - functools.reduce(operator.add, map(outflow, courant))
    if physics.magnetic:
        new = replace(new, B=base.B + induction.field_change(gas, fluxes, courant))
    local = replace(sweep.rates, momentum_flux=((None,) * 3,) * 3, energy_flux=(None,) * 3)
    forced, locally = (sources.change(r, acted_on, sweep.dt, courant) for r in (sweep.rates, local))
    return sources.changed(new, locally), forced


def _fluxes(u: Conserved, sweep: Sweep, methods: Methods) -> dict[int, Conserved]:
    gas, fluxes = cell_gas(u, methods.physics, sweep.inverse_width), {}
    for axis, inverse_width in sweep.inverse_width.items():
        g = sweep.rates.gravity[axis] if methods is sweep.methods else None
        drop = None if g is None else gas.rho * (g * (1 / inverse_width))
        fluxes[axis] = face_flux(gas, u.B, axis, methods, drop)
    return fluxes


def crossing_rate(gas: Gas, physics: Physics, inverse_width: Mapping[int, Array]) -> Array:
    """Cells that the fastest signal crosses in unit time."""
    rates = [physics.signal_speed(gas, axis) * value for axis, value in inverse_width.items()]
    return functools.reduce(jnp.maximum, rates)
