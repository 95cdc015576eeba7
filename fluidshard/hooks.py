"""Calling users' sources and boundary functions, which work in float64 and in physical units."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from fluidshard.fields import Units, squeezed
from fluidshard.gas import Gas, components, require_complete
from fluidshard.grid import AXES, Grid, noise
from fluidshard.physics.arrays import Array, vector
from fluidshard.physics.equations import Physics
from fluidshard.physics.sources import Rates, Source
from fluidshard.stencil.walker import PROBE


@dataclass(frozen=True)
class Hooks:
    """A model's sources and boundary functions, without the values of their arrays."""

    structure: Any
    fixed: tuple[Any, ...]  # each leaf, or the shape and type of one that is an array
    grid: Grid

    @classmethod
    def of(cls, model: Any) -> "Hooks | None":
        leaves, structure = jax.tree.flatten(_tree(model))
        if _tree(model) == ((), {}):
            return None
        fixed = [jax.ShapeDtypeStruct(x.shape, x.dtype) if eqx.is_array(x) else x for x in leaves]
        return cls(structure, tuple(fixed), model.grid)

    @property
    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [leaf for leaf in self.fixed if isinstance(leaf, jax.ShapeDtypeStruct)]

    def filled(self, arrays: Sequence[Array]) -> tuple[dict[str, Any], dict[tuple[int, int], Any]]:
        """The sources by name, and the boundary functions by axis and side."""
        given = iter(arrays)
        leaves = [next(given) if isinstance(x, jax.ShapeDtypeStruct) else x for x in self.fixed]
        sources, sides = jax.tree.unflatten(self.structure, leaves)
        return named(sources), sides


def _tree(model: Any) -> Any:
    sides = {(a, s): rule for a in range(3) for s, rule in enumerate(model.boundaries[a])}
    return model.sources, {key: b.function for key, b in sides.items() if b.function is not None}


def arrays_of(model: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(_tree(model)) if eqx.is_array(leaf)]


def label(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def named(sources: Sequence[Any]) -> dict[str, Any]:
    """By their own names, with a number after each that comes again."""
    names = [label(source) for source in sources]
    counts = [names[: i + 1].count(name) for i, name in enumerate(names)]
    return {
        name if count == 1 else f"{name} {count}": source
        for name, count, source in zip(names, counts, sources, strict=True)
    }


def hook(source: Any, name: str) -> Any:
    """One of a source's hooks, if it has its own."""
    own = isinstance(source, Source) and getattr(type(source), name) is not getattr(Source, name)
    return getattr(source, name) if own else None


def first_memory(sources: Mapping[str, Any], grid: Grid) -> dict[str, dict[str, Array]]:
    starts = {name: hook(source, "start") for name, source in sources.items()}
    with jax.ensure_compile_time_eval():
        return {
            name: {key: jnp.asarray(value, float) for key, value in start(grid).items()}
            for name, start in starts.items()
            if start
        }


@dataclass(frozen=True)
class At:
    """Where and when a source or a boundary function is evaluated. Its arrays are JAX's."""

    x: Array
    y: Array
    z: Array
    t: Array
    dt: Array
    grid: Grid
    periodic: tuple[bool, ...]
    physics: Physics
    memory: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    fields: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    means: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    transforms: Any = None
    ways: Any = None  # along each axis, -1 in the mirror image behind a wall

    def gradient(self, q: Array) -> list[Array]:
        """At cell centres, with None along absent axes. It is one-sided at the sides of the box."""

        def slope(axis: int) -> Array:
            grid, x = self.grid, (self.x, self.y, self.z)[axis]
            to_side = jnp.minimum(x - grid.lower[axis], grid.upper[axis] - x)
            cells = jnp.where((to_side < grid.spacing[axis]) & (not self.periodic[axis]), 1, 2)
            rise = jnp.roll(q, -1, axis) - jnp.roll(q, 1, axis)
            return rise * (self.ways[axis] / (cells * grid.spacing[axis]))

        return [slope(axis) if axis in self.grid.axes else None for axis in range(3)]

    def noise(self, seed: int) -> Array:
        """Values uniform in [-1, 1) that depend on the seed and the point, as in initial data."""
        points = zip((self.x, self.y, self.z), self.grid.lower, self.grid.spacing, strict=False)
        halves = (jnp.floor((x - low) * (2 / width) + 0.5) for x, low, width in points)
        return noise(seed, [half.astype(np.int64) for half in halves])

    def poisson(self, source: Array, isolated: Any = None) -> Array:
        """In `Source.fields`: the potential whose Laplacian is `source`, less its periodic mean.

        `isolated` is one flag or one per axis; by default, the axes that are not periodic.
        """
        if isolated is None:
            isolated = [not wraps for wraps in self.periodic[: self.grid.ndim]]
        flags = tuple(np.ravel(isolated).tolist()) if np.ndim(isolated) else isolated
        return self._transforms().poisson(source, flags)

    def convolve(self, field: Array, multiplier: Callable[..., Array]) -> Array:
        """In `Source.fields`: `field` with each mode times `multiplier(kx, ky, kz)`."""
        return self._transforms().convolve(field, multiplier)

    def _transforms(self) -> Any:
        if self.transforms is None:
            raise ValueError("at.poisson and at.convolve work only in the `fields` of an fs.Source")
        return self.transforms


@contextlib.contextmanager
def calling(what: str) -> Iterator[None]:
    """Say what traced code may not do, where a user's function fails for doing it."""
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{what} is compiled into the step, so it must use jax.numpy in place of numpy or "
            "math, and jnp.where in place of `if`"
        ) from error
    except (TypeError, ValueError) as error:
        error.add_note(
            f"{what} is called with blocks of any size, so it cannot use an array of the whole "
            "grid; work such values out from at.x, at.y and at.z"
            if any(str(cells) in str(error) for cells in PROBE)
            else f"This is in {what}."
        )
        raise


def literals(jaxpr: Any) -> Iterator[bytes]:
    """The plain numbers in traced code."""
    for equation in jaxpr.eqns:
        yield from (np.asarray(v.val).tobytes() for v in equation.invars if isinstance(v, Literal))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from literals(inner)


@dataclass(frozen=True)
class Translator:
    """Between the solver's arrays of three axes and its units, and what users see."""

    grid: Grid
    units: Units
    physics: Physics
    like: Array  # a field

    @property
    def time(self) -> Array:
        """The solver's unit, in which its unit of speed crosses the narrowest cell."""
        return min(self.grid.spacing[axis] for axis in self.grid.axes) / self.units.speed

    def shown(self, array: Array, unit: Array = 1.0) -> Array:
        return squeezed(array, self.grid).astype(float) * unit

    def gas(self, gas: Gas, faces: Array) -> Gas:
        root, speed = self.units
        return Gas(
            rho=self.shown(gas.rho, root * root),
            p=self.shown(gas.p, (root * speed) ** 2),
            v=self.shown(gas.v, speed),
            B=None if faces is None else self.shown(gas.B, root * speed),
            faces=None if faces is None else tuple(self.shown(faces, root * speed)),
            scalars=jax.tree.map(self.shown, gas.scalars),
        )

    def on_grid(self, value: Any, name: str) -> Array:
        """A user's number or array as float64, in the shape of a field."""
        array = jnp.asarray(value, float)
        if array.ndim not in (0, self.grid.ndim):
            raise ValueError(
                f"{name} must be a number, or have a value for each cell; it has {array.ndim} axes"
            )
        return jnp.broadcast_to(
            array.reshape(array.shape + (1,) * (3 - array.ndim)), self.like.shape
        )

    def taken(self, value: Any, name: str, unit: Array = 1.0) -> Array:
        return (self.on_grid(value, name) * (1 / unit)).astype(self.like.dtype)

    def taken_gas(self, gas: Any, who: str) -> Gas:
        """Without its field."""
        if not isinstance(gas, Gas):
            raise TypeError(f"{who} must return an fs.Gas, not {type(gas).__name__}")
        require_complete(gas, self.physics.isothermal, self.physics.scalars)
        root, speed = self.units
        return Gas(
            rho=self.taken(gas.rho, "rho", root * root),
            p=None if self.physics.isothermal else self.taken(gas.p, "p", (root * speed) ** 2),
            v=vector(*(self.taken(v, "v", speed) for v in components(gas.v, "v"))),
            scalars={name: self.taken(gas.scalars[name], name) for name in self.physics.scalars}
            or None,
        )

    def rates(self, given: Any, who: str) -> Rates:
        """In the one structure that `sources.combined` takes. `dt` becomes its inverse."""
        if not isinstance(given, Rates):
            raise TypeError(f"{who} must return an fs.Rates, not {type(given).__name__}")
        physics, (root, speed), scalars = self.physics, self.units, dict(given.scalars or {})
        if physics.isothermal and given.heating is not None:
            raise ValueError(f"{who} heats or cools, but an isothermal gas has no energy to change")
        if not physics.magnetic and given.emf is not None:
            raise ValueError(f"{who} gives an emf, but fs.Euler has no magnetic field")
        if unknown := set(scalars) - set(physics.scalars):
            raise ValueError(
                f"{who} gives a rate for {min(unknown)!r}, which is none of the scalars"
            )

        def one(value: Any, name: str, unit: Array) -> Array:
            absent = value is None or (isinstance(value, int | float) and value == 0)
            return None if absent else self.taken(value, name, unit)

        def three(values: Any, name: str, unit: Array) -> tuple[Array, ...]:
            return tuple(one(value, name, unit) for value in components(values, name))

        density, per_time = root * root, 1 / self.time
        pressure = density * speed * speed
        inverse = None if given.dt is None else 1 / jnp.abs(jnp.asarray(given.dt, float))
        return Rates(
            acceleration=three(given.acceleration, "acceleration", speed * per_time),
            gravity=three(given.gravity, "gravity", speed * per_time),
            heating=one(given.heating, "heating", pressure * per_time),
            mass=one(given.mass, "mass", density * per_time),
            momentum=three(given.momentum, "momentum", density * speed * per_time),
            scalars={n: one(scalars.get(n), n, density * per_time) for n in physics.scalars},
            momentum_flux=tuple(
                three(flux, f"the momentum flux along {axis}", pressure)
                for axis, flux in zip(
                    AXES, components(given.momentum_flux, "momentum_flux"), strict=True
                )
            ),
            energy_flux=three(given.energy_flux, "energy_flux", pressure * speed),
            emf=three(given.emf, "emf", root * speed * speed),
            dt=one(inverse, "dt", per_time),
        )
