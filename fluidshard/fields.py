"""Arithmetic on stored fields, which have no halos and are one longer if they lie on faces."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from fluidshard.gas import Gas
from fluidshard.grid import Grid
from fluidshard.physics.arrays import Array, namespace
from fluidshard.physics.equations import Conserved, Field, Physics

Box = Sequence[range]  # cells along each of the three axes
_SLAB = 30_000  # cells


class Units(NamedTuple):
    """The powers of two that stored fields are measured in.

    They keep products within float32's range in any system of units, and change no bit.
    """

    root_density: Array
    speed: Array

    def of(self, field: Field) -> Array:
        factors = [self.root_density] * round(2 * field.density) + [self.speed] * field.speed
        return math.prod(factors)


def scaled(array: Array, unit: Array, times: int = 1) -> Array:
    for _ in range(times):
        array = array * unit.astype(array.dtype)
    return array


def gas_of(fields: Sequence[Array], physics: Physics, units: Units, axes: tuple[int, ...]) -> Gas:
    """Stored fields as physical values, one operation at a time so that no bit is in doubt."""
    physics = jax.tree.map(lambda n: n.astype(fields[0].dtype), physics.in_units(units.speed))
    pairs = list(zip(physics.fields, fields, strict=True))
    gas, root_pressure = physics.primitive(at_centres(fields, physics, axes)), math.prod(units)
    return Gas(
        rho=scaled(gas.rho, units.root_density, 2),
        v=scaled(gas.v, units.speed),
        p=scaled(gas.p, root_pressure, 2),
        B=scaled(gas.B, root_pressure) if physics.magnetic else None,
        faces=tuple(scaled(a, root_pressure) for f, a in pairs if f.on_faces) or None,
        scalars=gas.scalars,
    )


def at_centres(fields: Sequence[Array], physics: Physics, axes: tuple[int, ...]) -> Conserved:
    pairs = zip(physics.fields, fields, strict=True)
    return physics.from_fields(
        [cell_mean(a, f.component) if any(f.extra(axes)) else a for f, a in pairs]
    )


def box_of(index: Sequence[slice], grid: Grid) -> Box:
    """The cells that an index into an array of the whole grid picks."""
    return [range(n)[i] for n, i in zip(grid.shape, (*index, slice(1), slice(1)), strict=False)]


def cell_mean(faces: Array, axis: Any) -> Array:
    """The mean of each cell's two faces, from an array that is one longer than the cells."""
    before = (slice(None),) * axis
    return 0.5 * (faces[*before, :-1] + faces[*before, 1:])


def scaled_divergence(faces: Sequence[Array], grid: Grid) -> Array:
    """div B times the narrowest width of a cell."""
    narrowest = min(grid.spacing[axis] for axis in grid.axes)
    xp = namespace(*(faces[axis] for axis in grid.axes))
    return sum(xp.diff(faces[a], axis=a) * (narrowest / grid.spacing[a]) for a in grid.axes)


def cut(whole: Array, box: Sequence[range], extra: Sequence[int]) -> Array:
    """A block's part of an array of the whole grid. Axes of length one broadcast, and stay."""
    sizes = zip(box, extra, whole.shape, strict=True)
    return whole[tuple(slice(r.start, r.stop + e) if n > 1 else slice(None) for r, e, n in sizes)]


def slabs(box: Box, axis: int = 0, least: int = 1) -> Iterator[Box]:
    """A box in slices that stay in cache, and need no temporaries of the box's size."""
    step = max(least, _SLAB * len(box[axis]) // math.prod(map(len, box)))
    for start in range(0, len(box[axis]), step):
        yield (*box[:axis], box[axis][start : start + step], *box[axis + 1 :])


def relative(box: Box, outer: Box) -> Box:
    return [range(r.start - o.start, r.stop - o.start) for r, o in zip(box, outer, strict=True)]


def overlap(box: Box, other: Box) -> Box:
    return [
        range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, other, strict=True)
    ]


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop) for r in box)


def squeezed(array: Array, grid: Grid) -> Array:
    """Without the axes that the grid does not have."""
    return array.reshape(array.shape[: array.ndim - 3 + grid.ndim])


def for_users(gas: Gas, grid: Grid) -> Gas:
    if gas.faces is not None:
        # An axis of one cell has one stored face, but two to the user.
        flat = [a < grid.ndim and a not in grid.axes for a in range(3)]
        faces = tuple(b.repeat(2, a) if flat[a] else b for a, b in enumerate(gas.faces))
        gas = dataclasses.replace(gas, faces=faces)
    result: Gas = jax.tree.map(lambda array: squeezed(array, grid), gas)
    return result
