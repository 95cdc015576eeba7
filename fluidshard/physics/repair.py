"""Telling when a cell has gone bad or is too cold to trust, and putting it right.

The pressure is what remains of the total energy after the kinetic and magnetic parts. Where that is
a tiny share, it is mostly their error. It is then taken from the entropy, which is advected through
the stage for the purpose, except in shocks (Ryu et al. 1993; Balsara & Spicer 1999).
"""

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics import induction, update
from fluidshard.physics.arrays import Array, above, below, dot, where
from fluidshard.physics.equations import Conserved, Physics, ordered_energy
from fluidshard.physics.faces import ENTROPY
from fluidshard.physics.sources import total

COLD = 1e-3  # the least share of the total energy that is trusted as heat
_COOL = 0.05  # and the least where first order has failed, as it does at the foot of MHD shocks
FLOOR = 1e-2  # the least share of its density, or a floored cell's of its pressure, kept in a stage
_AGREE = 1e-7  # energy and entropy that differ by less than this need no reset
_ROUND_OFF = 8  # units in the last place
_SHOCK_JUMP = 1.3  # the least ratio of pressures across a shock
_SHOCK_HEAT = 0.05  # and its least pressure, over the jumps in ram and magnetic pressure


class Repairs(NamedTuple):
    """What has been done to keep the gas physical. A cell counts once in each step."""

    first_order_cells: Array = 0.0
    shortened_steps: Array = 0.0
    floored_cells: Array = 0.0
    floor_mass: Array = 0.0
    floor_energy: Array = 0.0
    entropy_cells: Array = 0.0
    entropy_energy: Array = 0.0


def physical(gas: Gas, rate: Array) -> Array:
    """A NaN or an infinity in any field makes the pressure or the crossing rate one too."""
    finite = (jnp.abs(q) < jnp.inf for q in (gas.scalars or {}).values())
    sound = (gas.rho > 0) & (gas.rho < jnp.inf) & (gas.p > 0) & (rate < jnp.inf)
    return functools.reduce(jnp.logical_and, finite, sound)


def cold(u: Conserved, physics: Physics) -> Array:
    """Of a state with its field at cell centres."""
    if physics.isothermal:
        return jnp.zeros_like(u.rho, bool)
    return u.energy - ordered_energy(u) < COLD * u.energy


def drained(new: Conserved, base: Conserved) -> Array:
    """Where a stage has all but emptied a cell, or has taken a fraction out of its range."""
    slack = 2 * _ROUND_OFF * jnp.finfo(new.rho.dtype).eps * jnp.maximum(new.rho, base.rho)
    outside = ((q < -slack) | (q > new.rho + slack) for q in (new.scalars or {}).values())
    return functools.reduce(jnp.logical_or, outside, new.rho < FLOOR * base.rho)


def within_range(u: Conserved) -> Conserved:
    """Without the round-off that takes a fraction past 0 or 1, which would otherwise pile up."""

    def clipped(q: Array) -> Array:
        return jnp.where(q < 0, 0, jnp.where(q > u.rho, u.rho, q))

    return replace(u, scalars=jax.tree.map(clipped, u.scalars))


def advance(
    base: Conserved, previous: Conserved, sweep: update.Sweep, marked: Array = None
) -> tuple[Conserved, Array, Repairs]:
    """`update.advance`, then entropy and floors. Also gives the bad cells, and what was done.

    A value that is not finite is bad, but is left as it is: no floor can say what it should be.
    """
    physics, axes = sweep.methods.physics, sweep.inverse_width
    before, gas = (update.cell_gas(u, physics, axes) for u in (base, previous))
    if physics.isothermal:
        new, _ = update.advance(base, previous, sweep, marked)
    else:
        carrying = (_with_entropy(*pair, physics) for pair in ((base, before), (previous, gas)))
        new, forced = update.advance(next(carrying), next(carrying), sweep, marked)
        scalars = dict(new.scalars)
        entropy, new = scalars.pop(ENTROPY), replace(new, scalars=scalars or None)

    finite = functools.reduce(
        jnp.logical_and,
        (jnp.abs(q) < jnp.inf for q in physics.to_fields(update.centred(new, axes))),
    )
    bad, thin = drained(new, base), new.rho < FLOOR * base.rho
    gas_only = replace(new, B=None, energy=None)
    u = where(thin, replace(base, B=None, energy=None) * FLOOR, gas_only)
    u = within_range(replace(u, B=new.B, energy=new.energy))
    done = Repairs(floor_mass=u.rho - new.rho)
    if not physics.isothermal:
        ordered, heat = ordered_energy(update.centred(u, axes)), 1 / (physics.gamma - 1)
        rest, rounding = new.energy - ordered, _ROUND_OFF * jnp.finfo(u.rho.dtype).eps * ordered
        positive = entropy > 0
        adiabatic = jnp.where(positive, heat * jnp.where(positive, entropy, 1) ** physics.gamma, 0)
        adiabatic = total(adiabatic, _heating(forced, gas, axes))
        small = rest < COLD * new.energy
        most = 2 * COLD * new.energy
        most = most if marked is None else jnp.where(marked, _COOL * new.energy, most)
        reset = small & (adiabatic > 0) & (adiabatic < most) & ~thin
        starved = thin | (small & ~reset & (rest <= jnp.maximum(rounding, FLOOR * adiabatic)))
        needless = jnp.abs(rest - adiabatic) <= _AGREE * adiabatic + 0.5 * rounding
        if sweep.final:  # the errors of a predictor would pass for a shock
            needless |= _in_shock(gas, rest / heat, axes) & (rest > adiabatic)
        reset &= ~(needless & (rest > rounding))
        least = FLOOR * heat * before.p
        thermal = jnp.where(thin, least, jnp.where(reset, adiabatic, jnp.maximum(adiabatic, least)))
        energy = ordered + jnp.maximum(thermal, 2 * rounding)
        u = replace(u, energy=jnp.where((reset | starved) & finite, energy, new.energy))
        added, bad = u.energy - new.energy, bad | starved
        done = done._replace(
            floor_energy=jnp.where(starved, added, 0),
            entropy_cells=reset,
            entropy_energy=jnp.where(reset, added, 0),
        )
    return u, bad | ~finite, done


def _with_entropy(u: Conserved, gas: Gas, physics: Physics) -> Conserved:
    """The density of this entropy is continuous at a contact, so mixing keeps the pressure."""
    return replace(u, scalars={**(u.scalars or {}), ENTROPY: gas.p ** (1 / physics.gamma)})


def _heating(forced: Conserved, gas: Gas, axes: Collection[int]) -> Array:
    """The part of the sources' energy that is neither kinetic nor magnetic."""
    work = [-v * m for v, m in zip(gas.v, forced.momentum, strict=True) if m is not None]
    if forced.rho is not None:
        work.append(0.5 * dot(gas.v[::-1], gas.v[::-1]) * forced.rho)
    if forced.B is not None:
        work.append(-dot(gas.B[::-1], induction.centred(forced.B, axes)[::-1]))
    return total(*work, forced.energy)


def _in_shock(gas: Gas, pressure: Array, axes: Collection[int]) -> Array:
    """Where the flow converges along some axis, with a pressure jump that is in keeping.

    It must be so with the jumps along every axis, or the errors of one would pass for a weak shock
    along another.
    """
    losses = {axis: below(gas.v[axis], axis) - above(gas.v[axis], axis) for axis in axes}
    jumps = [gas.rho * (loss * loss) for loss in losses.values()]
    if gas.B is not None:
        magnetic = 0.5 * dot(gas.B[::-1], gas.B[::-1])
        changes = (jnp.abs(above(magnetic, axis) - below(magnetic, axis)) for axis in axes)
        jumps = [ram + change for ram, change in zip(jumps, changes, strict=True)]
    least = _SHOCK_HEAT * functools.reduce(jnp.maximum, jumps)

    def along(axis: int) -> Array:
        sides, loss = (below(gas.p, axis), above(gas.p, axis)), losses[axis]
        high = jnp.maximum(jnp.maximum(*sides), pressure)
        steep = (high > _SHOCK_JUMP * jnp.minimum(*sides)) & (high > least)
        return steep & (gas.rho * (loss * jnp.abs(loss)) > _SHOCK_HEAT**2 * high)

    return functools.reduce(jnp.logical_or, map(along, axes))
