"""Constrained transport: the field lives on faces, and changes by the curl of edge EMFs."""

from collections.abc import Collection, Mapping, Sequence

import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics.arrays import Array, above, across, below, vector
from fluidshard.physics.equations import Conserved

# Upwinding is complete once the gas crosses this fraction of a cell in a stage. Switching on the
# bare sign of the mass flux would blow round-off up wherever the gas is at rest.
_UPWIND_COURANT = 1 / 1024


def centred(faces: Array, axes: Collection[int]) -> Array:
    """The field at cell centres."""
    return vector(*(0.5 * (b + above(b, a)) if a in axes else b for a, b in enumerate(faces)))


def field_change(gas: Gas, fluxes: Mapping[int, Conserved], courant: Mapping[int, Array]) -> Array:
    """-dt curl E on the faces, from the fluxes and dt / dx along each axis of the grid."""
    lean = {}
    for axis, flux in fluxes.items():
        crossed = courant[axis] * flux.rho / (gas.rho + below(gas.rho, axis))
        lean[axis] = jnp.clip(crossed * (1 / _UPWIND_COURANT), -0.5, 0.5)
    return minus_curl([_edge_emf(gas, fluxes, lean, axis) for axis in range(3)], courant)


def minus_curl(emf: Sequence[Array], courant: Mapping[int, Array]) -> Array:
    """-dt curl E on the faces, from E on the edges."""

    def derivative(component: int, axis: int) -> Array:
        return courant[axis] * across(emf[component], axis) if axis in courant else 0

    return vector(*(derivative(s, t) - derivative(t, s) for s, t in ((1, 2), (2, 0), (0, 1))))


def _edge_emf(
    gas: Gas, fluxes: Mapping[int, Conserved], lean: Mapping[int, Array], axis: int
) -> Array:
    """E along `axis` on the edges, upwinded by the contact (Gardiner & Stone 2005, eq. 41, 50).

    `lean` goes from -1/2 to 1/2 as the mass flux through a face turns positive.
    """
    s, t = (axis + 1) % 3, (axis + 2) % 3
    on = {a: -fluxes[a].B[t] if a == s else fluxes[a].B[s] for a in (s, t) if a in fluxes}
    if len(on) < 2:
        return next(iter(on.values()), None)
    centre = gas.v[t] * gas.B[s] - gas.v[s] * gas.B[t]
    diagonal = below(below(centre, s), t)

    def upwinding(normal: int, beside: int) -> Array:
        """From the two faces of this normal that touch the edge."""
        jump = on[beside] - below(on[beside], normal)
        near = lean[normal] * ((centre - below(centre, normal)) - jump)
        far = below(lean[normal], beside) * ((below(centre, beside) - diagonal) - jump)
        return near + far

    faces = (on[s] + below(on[s], t)) + (on[t] + below(on[t], s))
    centres = (centre + diagonal) + (below(centre, s) + below(centre, t))
    return 0.5 * faces + 0.25 * ((upwinding(s, t) + upwinding(t, s)) - centres)
