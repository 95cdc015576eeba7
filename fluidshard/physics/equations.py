"""The Euler and ideal MHD equations for an ideal gas."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.gas import Gas
from fluidshard.physics.arrays import Array, dot, turned, vector


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Conserved:
    """Densities of the conserved quantities, or their fluxes. They add, subtract and scale."""

    rho: Array
    momentum: Array
    energy: Array
    B: Array = None

    __array_ufunc__ = None  # so that a NumPy number times this comes to __rmul__

    def _each(self, function: Callable[..., Array], *others: "Conserved") -> "Conserved":
        result: Conserved = jax.tree.map(function, self, *others)
        return result

    def __add__(self, other: "Conserved") -> "Conserved":
        return self._each(operator.add, other)

    def __sub__(self, other: "Conserved") -> "Conserved":
        return self._each(operator.sub, other)

    def __neg__(self) -> "Conserved":
        return self._each(operator.neg)

    def __mul__(self, factor: Array) -> "Conserved":
        return self._each(lambda q: q * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Array) -> "Conserved":
        return self * (1 / divisor)


class Field(NamedTuple):
    """One stored array. Its unit is density**density * speed**speed."""

    name: str
    density: float
    speed: int
    component: int | None = None  # of a vector
    on_faces: bool = False  # those normal to the component

    @functools.cache  # noqa: B019 (there are only a few fields)
    def extra(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """How many more values than cells it has along each axis, on a grid with these axes."""
        return tuple(int(self.on_faces and a == self.component and a in axes) for a in range(3))


_GAS = (
    Field("rho", 1, 0),
    *(Field(f"momentum_{name}", 1, 1, axis) for axis, name in enumerate("xyz")),
    Field("energy", 1, 2),
)
_FIELD = tuple(Field(f"B_{name}", 0.5, 1, axis, on_faces=True) for axis, name in enumerate("xyz"))


def number(value: Any, name: str) -> Array:
    """A physical parameter as a float64 array, so that another value compiles nothing."""
    if isinstance(value, jax.core.Tracer):
        return jnp.asarray(value, float)
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf" or not np.isfinite(array):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return array.astype(float)


class Physics(eqx.Module):
    """What `Euler` and `MHD` share: everything, but for whether `B` is None."""

    gamma: Array = 5 / 3
    magnetic: eqx.AbstractClassVar[bool]

    def __init__(self, gamma: Any = 5 / 3) -> None:
        self.gamma = number(gamma, "gamma")
        if isinstance(self.gamma, np.ndarray) and not self.gamma > 1:
            raise ValueError(f"gamma must exceed 1, not {gamma}")

    @property
    def fields(self) -> tuple[Field, ...]:
        return _GAS + _FIELD if self.magnetic else _GAS

    def to_fields(self, u: Conserved) -> list[Array]:
        return [u.rho, *u.momentum, u.energy, *(u.B if self.magnetic else ())]

    def from_fields(self, fields: Sequence[Array]) -> Conserved:
        B = vector(*fields[5:8]) if self.magnetic else None
        return Conserved(rho=fields[0], momentum=vector(*fields[1:4]), energy=fields[4], B=B)

    def conserved(self, gas: Gas) -> Conserved:
        energy = gas.p * (1 / (self.gamma - 1)) + 0.5 * gas.rho * dot(gas.v, gas.v)
        if self.magnetic:
            energy = energy + 0.5 * dot(gas.B, gas.B)
        return Conserved(rho=gas.rho, momentum=gas.rho * gas.v, energy=energy, B=gas.B)

    def primitive(self, u: Conserved) -> Gas:
        v = u.momentum * (1 / u.rho)
        # In this order x and y are the components that `dot` treats alike.
        doubled = dot(u.momentum[::-1], v[::-1])
        if self.magnetic:
            doubled = doubled + dot(u.B[::-1], u.B[::-1])
        return Gas(rho=u.rho, v=v, p=(self.gamma - 1) * (u.energy - 0.5 * doubled), B=u.B)

    def total_pressure(self, gas: Gas) -> Array:
        return gas.p + 0.5 * dot(gas.B, gas.B) if self.magnetic else gas.p

    def fast_speed(self, gas: Gas) -> Array:
        """The speed of the fastest wave along x relative to the gas; for Euler, that of sound."""
        stiffness = self.gamma * gas.p
        if self.magnetic:
            _, by, bz = gas.B
            transverse, b2 = by * by + bz * bz, dot(gas.B, gas.B)
            root = jnp.sqrt((b2 - stiffness) ** 2 + 4 * stiffness * transverse)
            stiffness = 0.5 * (b2 + stiffness + root)
        return jnp.sqrt(stiffness * (1 / gas.rho))

    def flux(self, gas: Gas) -> Conserved:
        """The flux along x."""
        return transport(
            gas.rho, gas.v, gas.B, self.conserved(gas).energy, self.total_pressure(gas)
        )

    def signal_speed(self, gas: Gas, axis: int) -> Array:
        """The speed of the fastest wave along `axis`, either way, relative to the grid."""
        return jnp.abs(gas.v[axis]) + self.fast_speed(turned(gas, axis))


class Euler(Physics):
    """Compressible, inviscid gas dynamics with adiabatic index `gamma`."""

    magnetic: ClassVar[bool] = False


class MHD(Physics):
    """Ideal magnetohydrodynamics with adiabatic index `gamma`. Magnetic pressure is B²/2."""

    magnetic: ClassVar[bool] = True


def transport(rho: Array, v: Array, B: Array, energy: Array, total_pressure: Array) -> Conserved:
    """The flux along x of a state whose energy and pressure are given apart, as inside a fan."""
    mass = rho * v[0]
    momentum = vector(mass * v[0] + total_pressure, mass * v[1], mass * v[2])
    energy = (energy + total_pressure) * v[0]
    if B is None:
        return Conserved(rho=mass, momentum=momentum, energy=energy)
    return Conserved(
        rho=mass,
        momentum=momentum - B[0] * B,
        energy=energy - B[0] * dot(v, B),
        B=v[0] * B - B[0] * v,
    )
