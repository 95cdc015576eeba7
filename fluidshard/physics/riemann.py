"""Riemann solvers: the flux through a face normal to x, from the gas on its two sides.

Energy takes no part in finding the waves, so for an isothermal gas it is simply left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics.arrays import Array, dot, vector, where
from fluidshard.physics.equations import Conserved, Physics, transport

RiemannSolver = Callable[[Gas, Gas, Physics], Conserved]


def signal_speeds(left: Gas, right: Gas, physics: Physics) -> tuple[Array, Array]:
    """Bounds on the slowest and the fastest wave (Davis 1988)."""
    c_left, c_right = physics.fast_speed(left), physics.fast_speed(right)
    return (
        jnp.minimum(left.v[0] - c_left, right.v[0] - c_right),
        jnp.maximum(left.v[0] + c_left, right.v[0] + c_right),
    )


def rusanov(left: Gas, right: Gas, physics: Physics) -> Conserved:
    """The mean flux, with diffusion at the fastest signal speed (Rusanov 1961).

    The most robust solver, and the most diffusive.
    """
    speed = jnp.maximum(physics.signal_speed(left, 0), physics.signal_speed(right, 0))
    jump = physics.conserved(right) - physics.conserved(left)
    return (physics.flux(left) + physics.flux(right) - jump * speed) * 0.5


def hll(left: Gas, right: Gas, physics: Physics) -> Conserved:
    """Two waves (Harten, Lax & van Leer 1983).

    Robust, but smears contacts; prefer `hllc` or `hlld`.
    """
    slowest, fastest = signal_speeds(left, right, physics)
    slowest, fastest = jnp.minimum(slowest, 0), jnp.maximum(fastest, 0)
    jump = physics.conserved(right) - physics.conserved(left)
    upwind = physics.flux(left) * fastest - physics.flux(right) * slowest
    return (upwind + jump * (slowest * fastest)) / (fastest - slowest)


class _Wave(NamedTuple):
    """An outer wave, and the undisturbed gas that it runs into."""

    gas: Gas
    pressure: Array  # total
    speed: Array
    swept: Array  # mass per area and time, negative on the left


def _fan(left: Gas, right: Gas, physics: Physics) -> tuple[_Wave, _Wave, Array, Array]:
    """The outer waves, and the speed and total pressure between them (Batten et al. 1997)."""
    a, b = (
        _Wave(gas, physics.total_pressure(gas), speed, gas.rho * (speed - gas.v[0]))
        for gas, speed in zip((left, right), signal_speeds(left, right, physics), strict=True)
    )
    momentum = b.swept * right.v[0] - a.swept * left.v[0]
    contact = (momentum + (a.pressure - b.pressure)) / (b.swept - a.swept)
    from_left, from_right = (w.pressure + w.swept * (contact - w.gas.v[0]) for w in (a, b))
    return a, b, contact, 0.5 * (from_left + from_right)


def _energy_behind(wave: _Wave, energy: Array, contact: Array, pressure: Array) -> Array:
    """The jump condition for energy, without magnetic tension, times `wave.speed - contact`."""
    u = wave.gas.v[0]
    return (wave.speed - u) * energy - wave.pressure * u + pressure * contact


def hllc(left: Gas, right: Gas, physics: Physics) -> Conserved:
    """Two sound waves and the contact (Toro, Spruce & Speares 1994). The default for Euler."""
    if physics.magnetic:
        raise ValueError("hllc has no magnetic waves; use fs.hlld or fs.hll with fs.MHD")
    a, b, contact, pressure = _fan(left, right, physics)
    wave = where(contact >= 0, a, b)
    gas, inverse = wave.gas, 1 / (wave.speed - contact)
    energy = physics.conserved(gas).energy
    behind = None if energy is None else _energy_behind(wave, energy, contact, pressure) * inverse
    rho, u, energy, pressure = where(
        (a.speed >= 0) | (b.speed <= 0),
        (gas.rho, gas.v[0], energy, gas.p),
        (wave.swept * inverse, contact, behind, pressure),
    )
    return transport(rho, vector(u, *gas.v[1:]), None, energy, pressure)


class _Star(NamedTuple):
    """The gas between a fast wave and an Alfvén wave; `v` and `B` are the transverse parts."""

    inverse: Array  # 1 / (the fast wave's speed - the contact's)
    root: Array  # of the density
    v: Array
    B: Array


def _behind_fast_wave(wave: _Wave, contact: Array) -> _Star:
    gas, bx, gap = wave.gas, wave.gas.B[0], wave.speed - contact
    inverse, inertia, kick = 1 / gap, wave.swept * gap, contact - gas.v[0]
    # The transverse jumps have a pole where the Alfvén wave catches up with the estimate of the
    # fast one, which a strong field along the normal does reach. The bounds keep clear of it.
    clearance = jnp.minimum(0.5 * (wave.swept * kick), 0.25 * inertia)
    clearance = jnp.maximum(clearance, jnp.finfo(bx.dtype).eps ** 0.5 * inertia)
    push = kick / jnp.maximum(inertia - bx * bx, clearance)
    v, B = gas.v[1:] - gas.B[1:] * (bx * push), gas.B[1:] * (1 + wave.swept * push)
    return _Star(inverse, jnp.sqrt(wave.swept * inverse), v, B)


def hlld(left: Gas, right: Gas, physics: Physics) -> Conserved:
    """Fast waves, Alfvén waves and the contact (Miyoshi & Kusano 2005). The default for MHD.

    The state on the face is picked first, so that only one flux is formed.
    """
    if not physics.magnetic:
        raise ValueError("hlld needs a magnetic field; use fs.hllc or fs.hll with fs.Euler")
    bx = left.B[0]
    wave_a, wave_b, contact, pressure = _fan(left, right, physics)
    a, b = (_behind_fast_wave(wave, contact) for wave in (wave_a, wave_b))

    # Between the Alfvén waves.
    sign, mean = jnp.where(bx > 0, 1, -1).astype(bx.dtype), 1 / (a.root + b.root)
    weight_a, weight_b, signed = a.root * mean, b.root * mean, sign * mean
    inner_v = (weight_a * a.v + weight_b * b.v) + signed * (b.B - a.B)
    inner_B = (weight_a * b.B + weight_b * a.B) + (signed * (a.root * b.root)) * (b.v - a.v)

    wave, star, toward = where(contact >= 0, (wave_a, a, -sign), (wave_b, b, sign))
    gas, energy = wave.gas, physics.conserved(wave.gas).energy
    between = jnp.abs(contact) * star.root < jnp.abs(bx)
    v, B = where(between, (inner_v, inner_B), (star.v, star.B))
    v, B = vector(contact, *v), vector(bx, *B)
    behind = None
    if energy is not None:
        star_work = dot(vector(contact, *star.v), vector(bx, *star.B))
        tension = bx * (dot(gas.v, gas.B) - star_work)
        behind = (_energy_behind(wave, energy, contact, pressure) + tension) * star.inverse
        behind = behind + toward * star.root * (star_work - dot(v, B))

    rho, v, B, energy, pressure = where(
        (wave_a.speed >= 0) | (wave_b.speed <= 0),
        (gas.rho, gas.v, gas.B, energy, wave.pressure),
        (wave.swept * star.inverse, v, B, behind, pressure),
    )
    return transport(rho, v, B, energy, pressure)
