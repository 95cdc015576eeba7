"""Checks the choices that make a `Model`, and puts each in one canonical form."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from fluidshard import closures
from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid
from fluidshard.hooks import label
from fluidshard.physics import boundaries, integrators, reconstruction, riemann
from fluidshard.physics.boundaries import Boundary, periodic
from fluidshard.physics.equations import Conserved, Physics, number

Sides = tuple[tuple[Boundary, ...], ...]  # lower and upper, for each of the three axes


def _named(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


NAMED = {
    "riemann": _named(riemann, "rusanov hll hllc hlld"),
    "reconstruction": _named(reconstruction, "constant plm ppm weno_z"),
    "limiter": _named(reconstruction, "minmod van_leer monotonized_central superbee"),
    "integrator": _named(integrators, "vl2 rk2 rk3"),
    "boundary": _named(boundaries, "periodic outflow diode reflecting threaded_wall"),
    "kernel": {name: name for name in ("auto", "fused", "xla")},
}


def choice(what: str, value: Any, kind: Any) -> Any:
    """`value` itself if it is of the right `kind`, or the built-in choice that it names."""
    known = NAMED[what]
    if isinstance(value, str):
        if (name := value.strip().lower().replace("-", "_").replace(" ", "_")) in known:
            return known[name]
    elif isinstance(value, kind) and not isinstance(value, type):
        try:
            hash(value)
        except TypeError:
            raise TypeError(
                f"{what} must be hashable, as compiled steps are looked up by it; "
                "wrap it in a plain function"
            ) from None
        return value
    raise ValueError(f"unknown {what} {value!r}; the built-in ones are {', '.join(known)}")


def precision(dtype: Any) -> str:
    name = dtype.strip().lower() if isinstance(dtype, str) else np.dtype(dtype).name
    name = {"single": "float32", "double": "float64"}.get(name, name)
    if name not in ("float32", "float64"):
        raise ValueError(f'dtype must be "float64" or "float32", not {dtype!r}')
    return name


def courant_number(cfl: Any, grid: Grid) -> Any:
    value, dimensions = number(cfl, "cfl"), len(grid.axes)
    if isinstance(value, np.ndarray) and not 0 < value <= 1 / dimensions:
        limit = ("1", "1/2", "1/3")[dimensions - 1]
        raise ValueError(
            f"cfl must be above 0, and in {dimensions}D it is unstable above {limit}; got {cfl}"
        )
    return value


def function_of_gas(given: Any, what: str, form: str = "f(gas, at)") -> Any:
    """A user's function as a pytree, whose arrays and floats are traced and the rest fixed."""
    if isinstance(given, type) or not callable(given):
        made = f"; make one, as in {given.__name__}(...)" if isinstance(given, type) else ""
        raise TypeError(f"{what} is a function {form} or an equinox module, not {given!r}{made}")

    def traced(leaf: Any) -> Any:
        if eqx.is_array(leaf) and getattr(leaf.dtype, "kind", "?") not in "biufV":
            raise TypeError(f"{what} can hold only real arrays, not one of {leaf.dtype}")
        return np.array(leaf) if isinstance(leaf, float) else leaf

    given = jax.tree.map(closures.opened, given)
    if type(given) is functools.partial:
        given = jax.tree_util.Partial(given.func, *given.args, **given.keywords)
    elif jax.tree_util.all_leaves([given]):
        given = jax.tree_util.Partial(given)
    tree = jax.tree.map(traced, given)
    try:
        hash((getattr(tree, "func", None), *eqx.filter(jax.tree.leaves(tree), eqx.is_array, True)))
    except TypeError:
        raise TypeError(f"{what} must be hashable; make it an equinox module") from None
    return tree


def sources(given: Any) -> tuple[Any, ...]:
    several = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return tuple(function_of_gas(source, "a source") for source in several)


def _boundary(given: Any) -> Boundary:
    if isinstance(given, Boundary):
        return given
    if callable(given):
        function = function_of_gas(given, "a boundary")
        return replace(boundaries.outflow, name=f"function {label(function)}", function=function)
    rule: Boundary = choice("boundary", given, Boundary)
    return rule


def sides(given: Any, grid: Grid) -> Sides:
    if isinstance(given, tuple) and len(given) == 3 and all(isinstance(g, tuple) for g in given):
        given = {AXES[axis]: given[axis] for axis in grid.axes}  # another model's
    if not isinstance(given, Mapping):
        if isinstance(given, tuple | list):
            raise TypeError(
                f"boundaries={given!r} could mean axes or sides; name the axes, as in "
                '{"x": fs.outflow, "y": (fs.reflecting, fs.outflow)}'
            )
        given = {AXES[axis]: given for axis in grid.axes}
    result: dict[int, tuple[Boundary, Boundary]] = {}
    for key, rules in given.items():
        name, names = str(key).strip().lower(), list(AXES[: grid.ndim])
        if name not in names:
            raise ValueError(f"boundaries names axis {key!r}, but this grid's axes are {names}")
        if (axis := names.index(name)) in result:
            raise ValueError(f"boundaries names axis {name} twice")
        pair = rules if isinstance(rules, tuple | list) else (rules, rules)
        if len(pair) != 2:
            raise ValueError(f"axis {name} takes one boundary, or (lower, upper); got {rules!r}")
        lower, upper = map(_boundary, pair)
        if (lower.image is None) != (upper.image is None):
            raise ValueError(f"axis {name} must be periodic on both sides or neither; got {rules}")
        if axis not in grid.axes and any(b.mirror or b.function for b in (lower, upper)):
            raise ValueError(f"axis {name} has one cell, so it can have no wall or function")
        result[axis] = (lower, upper) if axis in grid.axes else (periodic, periodic)
    return tuple(result.get(axis, (periodic, periodic)) for axis in range(3))


@functools.lru_cache(maxsize=64)
def check_solver(solver: Any, structure: Any) -> None:
    """Trace a Riemann solver once, so that one that does not fit the physics fails at once."""
    scalar, field, vector = (jax.ShapeDtypeStruct(s, float) for s in ((), (2,) * 3, (3, 2, 2, 2)))
    physics: Physics = jax.tree.unflatten(structure, [scalar] * structure.num_leaves)
    B = vector if physics.magnetic else None
    gas = Gas(rho=field, p=field, v=vector, B=B)
    flux = jax.eval_shape(lambda *args: solver(*args), gas, gas, physics)
    shapes = functools.partial(jax.tree.map, lambda array: array.shape)
    energy = None if physics.isothermal else field
    if shapes(flux) != shapes(Conserved(rho=field, momentum=vector, energy=energy, B=B)):
        raise TypeError(
            "a Riemann solver must return an fs.Conserved shaped like physics.flux(left), "
            f"but for arrays of shape {field.shape} it gave {shapes(flux)}"
        )
