"""The Euler and ideal MHD equations for an ideal gas."""

import functools
import operator
import re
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
    energy: Array = None  # as for an isothermal gas
    B: Array = None
    scalars: Any = None  # by name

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
# What files, plots and the history call other things.
_RESERVED = """x y z p v vx vy vz b bx by bz density pressure velocity speed temperature mach j
vorticity current beta step time dt mass kinetic magnetic kinetic_energy magnetic_energy div_b
vtkhdf first_order_cells shortened_steps floored_cells floor_mass floor_energy entropy_cells
entropy_energy"""


def number(value: Any, name: str) -> Array:
    """A physical parameter as a float64 array, so that another value compiles nothing."""
    if isinstance(value, jax.core.Tracer):
        return jnp.asarray(value, float)
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf" or not np.isfinite(array):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return array.astype(float)


def positive(value: Any, name: str, zero: bool = False) -> Array:
    """A `number` above zero, or if `zero` is allowed then not below it."""
    checked = number(value, name)
    if isinstance(checked, np.ndarray) and (checked < 0 or (checked == 0 and not zero)):
        raise ValueError(f"{name} must be {'at least' if zero else 'above'} 0, not {value}")
    return checked


def _scalar_names(given: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(given.replace(",", " ").split() if isinstance(given, str) else given)
    taken = {*_RESERVED.split(), *(field.name.lower() for field in _GAS + _FIELD)}
    for name in names:
        if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
            raise ValueError(
                f"a scalar's name is a letter, then letters, digits or _; got {name!r}"
            )
        if name.lower() in taken:
            raise ValueError(f"a scalar cannot be named {name!r}, since that name is taken")
        taken.add(name.lower())
    return names


class Physics(eqx.Module):
    """What `Euler` and `MHD` share: everything, but for whether `B` is None.

    Args:
        gamma: The adiabatic index; by default 5/3.
        sound_speed: Makes the gas isothermal, with p = rho sound_speed² and no energy equation.
        scalars: The names of passive scalars, which are mass fractions from 0 to 1.
    """

    gamma: Array = None  # as for an isothermal gas
    sound_speed: Array = None
    scalars: tuple[str, ...] = eqx.field(static=True, default=())
    magnetic: eqx.AbstractClassVar[bool]

    def __init__(
        self, gamma: Any = None, *, sound_speed: Any = None, scalars: str | Sequence[str] = ()
    ) -> None:
        self.scalars = _scalar_names(scalars)
        if sound_speed is None:
            self.gamma, self.sound_speed = number(5 / 3 if gamma is None else gamma, "gamma"), None
            if isinstance(self.gamma, np.ndarray) and not self.gamma > 1:
                raise ValueError(
                    f"gamma must exceed 1, not {gamma}; for an isothermal gas give sound_speed="
                )
        elif gamma is None:
            self.gamma, self.sound_speed = None, positive(sound_speed, "sound_speed")
        else:
            raise ValueError("give gamma, or sound_speed for an isothermal gas, but not both")

    @property
    def isothermal(self) -> bool:
        return self.sound_speed is not None

    @property
    def index(self) -> Array:
        """d log p / d log rho in a sound wave."""
        return 1.0 if self.isothermal else self.gamma

    @property
    def fields(self) -> tuple[Field, ...]:
        """Those on faces come last."""
        scalars = (Field(name, 1, 0) for name in self.scalars)
        return (*_GAS[: 4 if self.isothermal else 5], *scalars, *_FIELD * self.magnetic)

    def in_units(self, speed: Array) -> "Physics":
        """The same equations, for velocities that are measured in `speed`."""
        scaled: Physics = jax.tree.map(lambda c: c / speed, self) if self.isothermal else self
        return scaled

    def to_fields(self, u: Conserved) -> list[Array]:
        energy = () if self.isothermal else (u.energy,)
        scalars = (u.scalars[name] for name in self.scalars)
        return [u.rho, *u.momentum, *energy, *scalars, *(() if u.B is None else u.B)]

    def from_fields(self, fields: Sequence[Array]) -> Conserved:
        named = {field.name: fields[i] for i, field in enumerate(self.fields)}
        return Conserved(
            rho=named["rho"],
            momentum=vector(*(named[field.name] for field in _GAS[1:4])),
            energy=named.get("energy"),
            B=vector(*(named[field.name] for field in _FIELD)) if self.magnetic else None,
            scalars={name: named[name] for name in self.scalars} or None,
        )

    def conserved(self, gas: Gas) -> Conserved:
        energy = None
        if not self.isothermal:
            energy = gas.p * (1 / (self.gamma - 1)) + 0.5 * gas.rho * dot(gas.v, gas.v)
            energy = energy + 0.5 * dot(gas.B, gas.B) if self.magnetic else energy
        scalars = jax.tree.map(lambda fraction: gas.rho * fraction, gas.scalars)
        return Conserved(
            rho=gas.rho, momentum=gas.rho * gas.v, energy=energy, B=gas.B, scalars=scalars
        )

    def primitive(self, u: Conserved) -> Gas:
        v = u.momentum * (1 / u.rho)
        if self.isothermal:
            p = u.rho * (self.sound_speed * self.sound_speed)
        else:
            p = (self.gamma - 1) * (u.energy - ordered_energy(u))
        # A true division, so that a fraction of 1 stays 1.
        scalars = jax.tree.map(lambda density: density / u.rho, u.scalars)
        return Gas(rho=u.rho, v=v, p=p, B=u.B, scalars=scalars)

    def total_pressure(self, gas: Gas) -> Array:
        return gas.p + 0.5 * dot(gas.B, gas.B) if self.magnetic else gas.p

    def fast_speed(self, gas: Gas) -> Array:
        """The speed of the fastest wave along x relative to the gas; for Euler, that of sound."""
        stiffness = self.index * gas.p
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
    """Compressible, inviscid gas dynamics, with adiabatic index `gamma` or isothermal."""

    magnetic: ClassVar[bool] = False


class MHD(Physics):
    """Ideal magnetohydrodynamics, adiabatic or isothermal. Magnetic pressure is B²/2."""

    magnetic: ClassVar[bool] = True


def ordered_energy(u: Conserved) -> Array:
    """The kinetic and the magnetic energy, from a field at cell centres."""
    # In this order x and y are the components that `dot` treats alike.
    doubled = dot(u.momentum[::-1], (u.momentum * (1 / u.rho))[::-1])
    return 0.5 * (doubled if u.B is None else doubled + dot(u.B[::-1], u.B[::-1]))


def transport(rho: Array, v: Array, B: Array, energy: Array, total_pressure: Array) -> Conserved:
    """The flux along x of a state whose energy and pressure are given apart, as inside a fan."""
    mass = rho * v[0]
    momentum = vector(mass * v[0] + total_pressure, mass * v[1], mass * v[2])
    if energy is not None:
        energy = (energy + total_pressure) * v[0]
        energy = energy if B is None else energy - B[0] * dot(v, B)
    if B is None:
        return Conserved(rho=mass, momentum=momentum, energy=energy)
    return Conserved(rho=mass, momentum=momentum - B[0] * B, energy=energy, B=v[0] * B - B[0] * v)
