"""Diffusion along shocks that line up with the grid, against the carbuncle (Quirk 1994).

A solver that keeps contacts sharp does not damp ripples along such a shock, and they grow. The
faces that cut across its front get some of HLL's diffusion, as in Sanders et al. (1998).
"""

import functools
from collections.abc import Collection
from dataclasses import replace

import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics.arrays import above, below, dot
from fluidshard.physics.equations import Conserved, Physics

_WEAKEST = 0.75  # the loss of speed over two cells that counts as a shock, in fast speeds
_DIFFUSION = 0.5  # its speed, as a share of the loss beyond that


def diffusion(
    u: Conserved, gas: Gas, physics: Physics, axes: Collection[int]
) -> dict[int, Conserved]:
    """A flux to add on the lower faces along each axis. Away from strong shocks it is zero."""
    if len(axes) < 2:
        return {}
    stiffness, u = physics.index * gas.p, replace(u, B=None)
    if physics.magnetic:
        doubled = dot(gas.B[::-1], gas.B[::-1])
        stiffness = stiffness + doubled
        u = u if physics.isothermal else replace(u, energy=u.energy - 0.5 * doubled)
    least = _WEAKEST * jnp.sqrt(stiffness * (1 / gas.rho))
    loss = {axis: below(gas.v[axis], axis) - above(gas.v[axis], axis) for axis in axes}
    excess = jnp.maximum(functools.reduce(jnp.maximum, loss.values()) - least, 0)

    def flux(axis: int) -> Conserved:
        # An axis that loses as much as the others crosses the front, and needs nothing.
        speed = _DIFFUSION * jnp.maximum(excess - jnp.abs(loss[axis]), 0)
        jump = jax.tree.map(lambda q: below(q, axis) - q, u)
        result: Conserved = jump * jnp.maximum(speed, below(speed, axis))
        return result

    return {axis: flux(axis) for axis in axes}
