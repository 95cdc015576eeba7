"""One stage of the finite-volume update, and the limit on its time step."""

import functools
import operator
from collections.abc import Collection, Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics import induction
from fluidshard.physics.arrays import Array, across, below, turned, vector
from fluidshard.physics.equations import Conserved, Physics
from fluidshard.physics.integrators import Stage
from fluidshard.physics.reconstruction import Reconstruction, constant
from fluidshard.physics.riemann import RiemannSolver


def cell_gas(u: Conserved, physics: Physics, axes: Collection[int]) -> Gas:
    """The gas at cell centres, from a state whose field is on faces."""
    return physics.primitive(replace(u, B=induction.centred(u.B, axes)) if physics.magnetic else u)


def face_flux(
    gas: Gas,
    faces: Array,
    axis: int,
    physics: Physics,
    riemann: RiemannSolver,
    reconstruction: Reconstruction,
) -> Conserved:
    """The flux through each cell's lower face along `axis`."""
    variables, structure = jax.tree.flatten(turned(gas, axis))
    lower, upper = zip(*(reconstruction(q, axis - 3) for q in variables), strict=True)
    left = jax.tree.unflatten(structure, [below(q, axis) for q in upper])
    right = jax.tree.unflatten(structure, lower)
    if physics.magnetic:
        left, right = (replace(side, B=vector(faces[axis], *side.B[1:])) for side in (left, right))
    flux: Conserved = turned(riemann(left, right, physics), -axis)
    return flux


def advance(
    start: Conserved,
    previous: Conserved,
    stage: Stage,
    courant: Mapping[int, Array],
    physics: Physics,
    riemann: RiemannSolver,
    reconstruction: Reconstruction,
) -> Conserved:
    """The state after a stage. `courant` is dt / dx along each axis of the grid."""
    courant = {axis: stage.step * value for axis, value in courant.items()}
    reconstruction = constant if stage.first_order else reconstruction
    gas = cell_gas(previous, physics, courant)
    fluxes = {a: face_flux(gas, previous.B, a, physics, riemann, reconstruction) for a in courant}
    outflows = [
        jax.tree.map(functools.partial(across, axis=axis), replace(flux, B=None)) * courant[axis]
        for axis, flux in fluxes.items()
    ]
    if stage.keep:
        start = start + (previous - start) * stage.keep
    new = replace(start, B=None) - functools.reduce(operator.add, outflows)
    if physics.magnetic:
        new = replace(new, B=start.B + induction.field_change(gas, fluxes, courant))
    return new


def crossing_rate(u: Conserved, physics: Physics, inverse_width: Mapping[int, Array]) -> Array:
    """Cells that the fastest signal crosses in unit time; infinite where the gas is unphysical."""
    gas = cell_gas(u, physics, inverse_width)
    rates = [physics.signal_speed(gas, axis) * value for axis, value in inverse_width.items()]
    rate = functools.reduce(jnp.maximum, rates)
    # A NaN or an infinity in any field makes the pressure or the rate one too.
    healthy = (gas.rho > 0) & (gas.rho < jnp.inf) & (gas.p > 0) & (rate < jnp.inf)
    return jnp.where(healthy, rate, jnp.inf)
