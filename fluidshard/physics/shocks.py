"""Diffusion along shocks that line up with the grid, against the carbuncle (Quirk 1994).

A solver that keeps contacts sharp does not damp ripples along such a shock, and they grow. The
faces that cut across its front get some of HLL's diffusion, as in Sanders et al. (1998).
"""

import functools
import operator
from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics import induction
from fluidshard.physics.arrays import Array, above, below, dot, where
from fluidshard.physics.equations import Conserved, Physics

_WEAKEST = 0.75  # the loss of speed over two cells that counts as a shock, in fast speeds
_DIFFUSION = 0.5  # its speed, as a share of the loss beyond that


def diffusion(
    u: Conserved, gas: Gas, physics: Physics, courant: Mapping[int, Array], marked: Array = None
) -> Conserved:
    """What each cell gains from its neighbours: nothing, but near strong shocks.

    Nothing crosses the faces of `marked` cells.
    """
    stiffness = physics.index * gas.p
    stiffness = stiffness + dot(gas.B[::-1], gas.B[::-1]) if physics.magnetic else stiffness
    losses = (below(gas.v[axis], axis) - above(gas.v[axis], axis) for axis in courant)
    excess = functools.reduce(jnp.maximum, losses) - _WEAKEST * jnp.sqrt(stiffness * (1 / gas.rho))

    # The rest rolls nothing but `u` and `excess`, and is all in one `where`. So the kernel stores
    # none of it, and skips it away from shocks.
    def cell(axis: int, offset: int) -> tuple[Conserved, Array]:
        """A cell's gas without its field, and the speed at which that diffuses along an axis."""
        roll = functools.partial(jnp.roll, shift=-offset, axis=axis - 3)
        here = jax.tree.map(roll, u)
        v = [side(here.momentum[axis], axis) / side(here.rho, axis) for side in (below, above)]
        if physics.magnetic and not physics.isothermal:
            B = induction.centred(here.B, courant)[::-1]
            here = replace(here, energy=here.energy - 0.5 * dot(B, B))
        # An axis that loses as much as the others crosses the front, and needs nothing.
        return replace(here, B=None), roll(excess) - jnp.abs(v[0] - v[1])

    def gain(axis: int, offset: int) -> Conserved:
        (own, speed), (other, its_speed) = cell(axis, 0), cell(axis, offset)
        share = (_DIFFUSION * courant[axis]) * jnp.maximum(jnp.maximum(speed, its_speed), 0)
        if marked is not None:
            share = jnp.where(marked | jnp.roll(marked, -offset, axis - 3), 0, share)
        return (other - own) * share

    total = functools.reduce(operator.add, (gain(axis, -1) + gain(axis, 1) for axis in courant))
    near = (side(excess, axis) for axis in courant for side in (below, above))
    shocked = functools.reduce(jnp.maximum, near, excess) > 0
    return where(shocked, total, jax.tree.map(jnp.zeros_like, total))
