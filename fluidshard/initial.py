"""Making a state from initial data, and refusing data that no run could start from."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import numpy as np

from fluidshard import health, memory
from fluidshard.domain import Setup
from fluidshard.fields import Box, Units, cell_mean, cut, relative, scaled_divergence, slabs, slices
from fluidshard.gas import Gas
from fluidshard.grid import AXES
from fluidshard.physics.arrays import Array, namespace, turned, vector
from fluidshard.physics.equations import Physics
from fluidshard.state import State, at_time, distribute, traced
from fluidshard.stencil.graph import HERE

# The div B that round-off can explain, relative to the largest field over the cell's width.
_ROUND_OFF = {False: 1e-9, True: 2e-4}  # by whether the field was given in float32


class Sampler(Protocol):
    single: bool  # whether the field came in float32

    def sample(self, box: Box) -> tuple[Gas, dict[int, Array]]:
        """The gas in a block, and the field that its periodic upper sides must have."""


class _Flaw(NamedTuple):
    """A value of the field that should be zero, and what to say if it is more than round-off."""

    size: Array
    message: str


class _Block(NamedTuple):
    fields: list[Array]
    peaks: Array  # those of `_conserved`, then the largest |B|
    flaws: list[_Flaw]


def initial_state(
    setup: Setup, physics: Physics, sampler: Sampler, start: tuple[float, int] = (0.0, 0)
) -> State:
    """The state that `sampler` describes, at the time and step `start`."""
    domain = setup.domain
    memory.require(setup, memory.at_least(setup))
    boxes = [domain.layout.box(block) for block in domain.blocks]
    with domain.together():
        blocks = [_block(setup, physics, sampler, box) for box in boxes if all(box)]
    if traced(blocks):
        domain.require_one_process("initial data under grad, vmap or jit")
    rows = domain.collect(block[1:] for block in blocks)
    xp = namespace(*(peaks for peaks, _ in rows))
    thinnest, densest, coldest, hottest, coolness, strongest = xp.stack([p for p, _ in rows]).max(0)
    root_density = _middle_root(-thinnest, densest)
    units = Units(root_density, _middle_root(-coldest, hottest) / root_density)
    for size, message in (flaw for _, flaws in rows for flaw in flaws):
        units = _refuse(units, size > _ROUND_OFF[sampler.single] * strongest, message)
    units = _refuse(
        units,
        coolness * np.finfo(setup.scheme.dtype).eps > 0.25,
        f"in places the pressure is so small a part of the energy that {setup.scheme.dtype} "
        "rounds it away" + '; use dtype="float64"' * (setup.scheme.dtype == "float32"),
    )

    fields = {}
    for field in setup.scheme.fields:
        filled, pieces = iter(blocks), []
        for box in boxes:
            values = next(filled).fields.pop(0) if all(box) else np.zeros((1, 1, 1))
            values = (values / units.of(field)).astype(setup.scheme.dtype, copy=False)
            shape = [len(r) + e for r, e in zip(box, domain.extra(field), strict=True)]
            pieces.append(namespace(values).broadcast_to(values, shape))
        fields[field.name] = distribute(domain, field, pieces)
    return at_time(fields, *start, units, physics, domain)


def _block(setup: Setup, physics: Physics, sampler: Sampler, box: Box) -> _Block:
    grid, (gas, wrapped) = setup.domain.grid, sampler.sample(box)
    xp = namespace(*jax.tree.leaves((gas, physics)))
    if xp is np and (fault := min(health.faults(gas, box), default=None)):
        raise ValueError(
            f"in the initial data, {fault.describe(grid)}; density and pressure must be positive, "
            "scalars from 0 to 1, and all values finite"
        )
    faces, flaws, strongest = list(gas.faces or ()), [], 0.0
    if physics.magnetic:
        strongest = xp.stack([xp.maximum(b.max(), -b.min()) for b in faces]).max()
        flaws = list(_settle_faces(setup, faces, wrapped, box))
    if xp is np:
        fields = [np.empty([len(r) for r in box]) for field in physics.fields if not field.on_faces]
        extremes = []
        for slab in slabs(relative(box, box)):
            part = jax.tree.map(
                functools.partial(cut, box=slab, extra=HERE), replace(gas, faces=None)
            )
            sides = [
                cut(b, slab, f.extra(grid.axes))
                for b, f in zip(faces, physics.fields[-3:], strict=False)
            ]
            values, peaks = _conserved(physics, part, sides, grid.axes)
            extremes.append(peaks)
            for field, value in zip(fields, values, strict=False):
                field[slices(slab)] = value
        peaks = np.max(extremes, 0)
    else:
        fields, peaks = _conserved(physics, gas, faces, grid.axes)
    return _Block(fields + faces, xp.append(peaks, strongest), flaws)


def _conserved(
    physics: Physics, gas: Gas, faces: list[Array], axes: tuple[int, ...]
) -> tuple[list[Array], Array]:
    """The fields at cell centres, and the largest of -rho, rho, -p, energy and energy over heat."""
    centred = [cell_mean(b, axis) if axis in axes else b for axis, b in enumerate(faces)]
    gas = replace(gas, v=vector(*gas.v), B=vector(*centred) if faces else None)
    # In the frame of z, x and y are the components that are summed alike.
    u = turned(physics.conserved(turned(gas, 2)), -2)
    energy = gas.p if physics.isothermal else u.energy
    coolness = (energy / gas.p).max() * (physics.index - 1)
    peaks = vector(-gas.rho.min(), gas.rho.max(), -gas.p.min(), energy.max(), coolness)
    return physics.to_fields(replace(u, B=None)), peaks


def _settle_faces(
    setup: Setup, faces: list[Array], wrapped: dict[int, Array], box: Box
) -> Iterator[_Flaw]:
    """Make the field on the box's sides exactly what they demand, and say what that took."""
    grid, xp = setup.domain.grid, namespace(*faces)
    divergence = abs(scaled_divergence(faces, grid))
    message = "B has a divergence on the grid"
    if xp is np:
        index = np.unravel_index(divergence.argmax(), divergence.shape)
        message += (
            f", largest in cell {[r[i] for r, i in zip(box, index, strict=True)][: grid.ndim]}"
        )
    yield _Flaw(divergence.max(), f"{message}; give it as a vector potential, fs.Gas(A=...)")
    for axis in grid.axes:
        for side in range(2):
            if side * (grid.shape[axis] - 1) not in box[axis]:
                continue
            name, end = AXES[axis], np.arange(len(box[axis]) + 1) == side * len(box[axis])
            if (axis, side) in setup.domain.walls:
                wanted = 0.0
                message = (
                    f"B{name} threads the {('lower', 'upper')[side]} {name} wall, but a reflecting "
                    "side is a conductor that no field may cross; use fs.threaded_wall there"
                )
            elif side and axis in wrapped:
                wanted = wrapped[axis]
                message = (
                    f"B{name} differs between the two {name} sides, which are periodic, so B has a "
                    "divergence there; make the field periodic, or choose other boundaries"
                )
            else:
                continue
            yield _Flaw(abs(faces[axis].take(np.flatnonzero(end), axis) - wanted).max(), message)
            end = end.reshape([-1 if a == axis else 1 for a in range(3)])
            faces[axis] = namespace(faces[axis], wanted).where(end, wanted, faces[axis])


def _refuse(value: Any, condition: Array, message: str) -> Any:
    if traced(condition):
        return eqx.error_if(value, condition, message)
    if condition:
        raise ValueError(message)
    return value


def _middle_root(*values: Array) -> Array:
    """A power of two near the square root of the geometric mean of two values."""
    xp = namespace(*values)
    return xp.ldexp(1.0, sum(xp.frexp(value)[1] for value in values) // 4)
