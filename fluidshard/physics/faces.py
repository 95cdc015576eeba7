"""The gas on the two sides of each face, and the flux between them."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics.arrays import Array, above, below, turned, vector
from fluidshard.physics.equations import Conserved, Physics
from fluidshard.physics.reconstruction import Characteristic, Reconstruction, bounded, reach
from fluidshard.physics.riemann import RiemannSolver
from fluidshard.physics.waves import MagneticWaves, SoundWaves

ENTROPY = "(entropy)"  # the name of a passive scalar that is no mass fraction: p**(1/gamma) / rho


class Methods(NamedTuple):
    physics: Physics
    riemann: RiemannSolver
    reconstruction: Reconstruction


def face_flux(gas: Gas, faces: Array, axis: int, methods: Methods, drop: Array = None) -> Conserved:
    """The flux through each cell's lower face along `axis`.

    `drop` is the rise in pressure across each cell that would balance gravity.
    """
    physics, riemann, method = methods
    lower, upper = _edges(turned(replace(gas, scalars=None), axis), axis, methods, drop)
    left, right = jax.tree.map(functools.partial(below, axis=axis), upper), lower
    if physics.magnetic:
        left, right = (replace(side, B=vector(faces[axis], *side.B[1:])) for side in (left, right))
    flux: Conserved = turned(riemann(left, right, physics), -axis)

    def carried(name: str, q: Array) -> Array:
        """Upwind of the mass flux, which keeps a fraction within its range (Larrouturou 1991)."""
        if name == ENTROPY:
            # Its density is uniform at a contact, and so must be its flux.
            pair = _positive(method(q * gas.rho, axis - 3), q * gas.rho, axis, method)
            down, up = pair[0] / lower.rho, pair[1] / upper.rho
        else:
            low, high = jnp.maximum(2 * q - 1, 0), jnp.minimum(2 * q, 1)
            down, up = (
                e if bounded(method) else jnp.clip(e, low, high) for e in method(q, axis - 3)
            )
        return flux.rho * jnp.where(flux.rho > 0, below(up, axis), down)

    scalars = {name: carried(name, q) for name, q in (gas.scalars or {}).items()}
    return replace(flux, scalars=scalars or None)


def _edges(gas: Gas, axis: int, methods: Methods, drop: Array) -> tuple[Gas, Gas]:
    """The gas on each cell's lower and upper face.

    With gravity, only the pressure's departure from balance is reconstructed, so that an
    atmosphere has no jumps at its faces, and stays at rest (Käppeli & Mishra 2016).
    """
    physics, _, method = methods
    cells = reach(method)
    around = jax.tree.map(lambda q: _around(q, axis, cells), gas)
    half: Any = 0
    if drop is not None:
        half = jnp.clip(0.5 * drop, -0.5 * gas.p, 0.5 * gas.p)
        around = replace(around, p=around.p - _balance(half, axis, cells))

    def centre(q: Array) -> tuple[Array, ...]:
        return tuple(edge[cells] for edge in method(q, 0))

    if isinstance(method, Characteristic):
        waves = (MagneticWaves if physics.magnetic else SoundWaves)(gas, physics)
        pairs = map(centre, waves.amplitudes(around))
        edges = [jax.tree.map(jnp.add, gas, waves.change(a)) for a in zip(*pairs, strict=True)]
    else:
        variables, structure = jax.tree.flatten(gas)
        sides = zip(*(method(q, axis - 3) for q in variables), strict=True)
        edges = [jax.tree.unflatten(structure, edge) for edge in sides]
        if drop is not None:
            edges = [replace(e, p=gas.p + p) for e, p in zip(edges, centre(around.p), strict=True)]

    p = [e.p for e in edges] if drop is None else [edges[0].p - half, edges[1].p + half]
    p = _positive(p, gas.p, axis, method if drop is None else None)
    rho = _positive([e.rho for e in edges], gas.rho, axis, method)
    if physics.isothermal:
        rho = [q * (1 / (physics.sound_speed * physics.sound_speed)) for q in p]
    return replace(edges[0], rho=rho[0], p=p[0]), replace(edges[1], rho=rho[1], p=p[1])


def _around(q: Array, axis: int, cells: int) -> Array:
    """Each neighbour's excess over a cell, along a new axis before those of the grid."""
    return jnp.stack([jnp.roll(q, -n, axis - 3) - q for n in range(-cells, cells + 1)], -4)


def _balance(half: Array, axis: int, cells: int) -> Array:
    """`_around` for a pressure that rises by `half` across each half of each cell."""
    rise, excess = half + below(half, axis), [jnp.zeros_like(half)]
    for n in range(cells):
        excess = [excess[0] - jnp.roll(rise, n, axis - 3), *excess]
        excess = [*excess, excess[-1] + jnp.roll(rise, -n - 1, axis - 3)]
    return jnp.stack(excess)


def _positive(edges: Any, q: Array, axis: int, method: Any) -> Any:
    """No face value is below half of that in the lower of its two cells."""
    if bounded(method):
        return edges
    least = 0.5 * jnp.minimum(q, below(q, axis))
    return [jnp.maximum(least, edges[0]), jnp.maximum(above(least, axis), edges[1])]
