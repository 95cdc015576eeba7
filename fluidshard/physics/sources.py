"""What a source may do to the gas, and the hooks through which it does so."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics import induction
from fluidshard.physics.arrays import Array, across, vector
from fluidshard.physics.equations import Conserved


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Rates:
    """What a source does, per unit time. Anything may be left out, and numbers are uniform.

    Args:
        acceleration: A vector. The solver adds the work that it does.
        gravity: The same, for a force that pressure may balance: an atmosphere stays at rest.
        heating: Energy per volume; negative for cooling.
        mass: Per volume. It has the cell's scalars, but no momentum or energy of its own.
        momentum: A vector, per volume, with no energy of its own.
        scalars: By name, the mass of each per volume.
        momentum_flux: A vector for each of the three axes, through each cell's lower face.
        energy_flux: A value for each axis, on the same faces.
        emf: An electric field, each component on the cell's lower edge along it.
        dt: The longest step that this source allows. It may depend only on each cell's own gas.
            Its sign is ignored.
    """

    acceleration: Any = None
    gravity: Any = None
    heating: Any = None
    mass: Any = None
    momentum: Any = None
    scalars: Any = None
    momentum_flux: Any = None
    energy_flux: Any = None
    emf: Any = None
    dt: Any = None


class Source(eqx.Module):
    """A source that needs more than a function `f(gas, at) -> Rates`. Define any of the hooks.

    Its arrays are traced, so other values of them compile nothing.
    """

    each_stage: ClassVar[bool] = True  # if not, `fields` and `means` are taken once a step

    def start(self, grid: Any) -> dict[str, Any]:
        """Small arrays to remember, which checkpoints hold. The hooks see them as `at.memory`."""
        return {}

    def fields(self, gas: Gas, at: Any) -> dict[str, Array]:
        """Arrays for `at.fields`, made pointwise or by `at.poisson` and `at.convolve`."""
        return {}

    def means(self, gas: Gas, at: Any) -> dict[str, Array]:
        """Arrays whose means over the whole grid are given to the hooks below as `at.means`."""
        return {}

    def __call__(self, gas: Gas, at: Any) -> Rates:
        return Rates()

    def split(self, gas: Gas, at: Any) -> Gas:
        """The gas a time `at.dt` later, for a stiff process. It has half of each step twice."""
        return gas

    def renew(self, at: Any) -> dict[str, Any]:
        """The memory at the end of the step that starts at `at.t`, and lasts `at.dt`."""
        memory: dict[str, Any] = at.memory
        return memory


def total(*terms: Array) -> Array:
    """The sum of the terms that are not None; None if there are none."""
    given = [term for term in terms if term is not None]
    return functools.reduce(operator.add, given) if given else None


def combined(several: Sequence[Rates], scalars: Sequence[str]) -> Rates:
    """The sum of rates that spell every vector out, with None for each value that is absent."""
    vectors = dict.fromkeys(
        ["acceleration", "gravity", "momentum", "energy_flux", "emf"], (None,) * 3
    )
    none = Rates(**vectors, momentum_flux=((None,) * 3,) * 3, scalars=dict.fromkeys(scalars))
    result: Rates = jax.tree.map(total, none, *several, is_leaf=lambda value: value is None)
    return result


def change(rates: Rates, gas: Gas, dt: Array, courant: Mapping[int, Array]) -> Conserved:
    """What `rates` add in a time `dt`, with None for each value that they leave as it is."""

    def times(a: Array, b: Array) -> Array:
        return None if a is None or b is None else a * b

    def gain(rate: Array, fluxes: Sequence[Array] = (None,) * 3) -> Array:
        through = ((a, fluxes[a]) for a in courant if fluxes[a] is not None)
        return total(*(-courant[a] * across(flux, a) for a, flux in through), times(dt, rate))

    force = [
        times(gas.rho, total(*pair)) for pair in zip(rates.acceleration, rates.gravity, strict=True)
    ]
    momentum = [
        gain(total(force[i], rates.momentum[i]), [flux[i] for flux in rates.momentum_flux])
        for i in range(3)
    ]
    energy = gain(total(*map(times, force, gas.v), rates.heating), rates.energy_flux)
    scalars = {
        n: gain(total(r, times(rates.mass, gas.scalars[n]))) for n, r in rates.scalars.items()
    }
    B = None
    if any(e is not None for e in rates.emf):
        zero = jnp.zeros_like(gas.rho)
        B = induction.minus_curl([zero if e is None else e for e in rates.emf], courant)
    return Conserved(rho=gain(rates.mass), momentum=momentum, energy=energy, B=B, scalars=scalars)


def flux(rates: Rates, axis: int) -> Conserved:
    """What `rates` add to the flux along an axis, in the form that `change` gives."""
    momentum, energy = rates.momentum_flux[axis], rates.energy_flux[axis]
    return Conserved(rho=None, momentum=momentum, energy=energy, scalars={})


def changed(u: Conserved, by: Conserved) -> Conserved:
    """`u` plus what `change` gave."""
    return replace(
        u,
        rho=total(u.rho, by.rho),
        momentum=vector(*map(total, u.momentum, by.momentum)),
        energy=None if u.energy is None else total(u.energy, by.energy),
        B=total(u.B, by.B),
        scalars=u.scalars and {n: total(q, by.scalars.get(n)) for n, q in u.scalars.items()},
    )
