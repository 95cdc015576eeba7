"""`fs.spectrum`."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidshard.analysis.cells import Cells, Compute, cells_of
from fluidshard.fields import relative, slabs, slices
from fluidshard.grid import AXES, Grid
from fluidshard.io.quantities import Region, quantity
from fluidshard.io.statistics import Spectrum
from fluidshard.parallel.backend import Backend
from fluidshard.parallel.fft import Transform, signed
from fluidshard.parallel.layout import Layout

_MOST_SHELLS = 10**7


class Signal(NamedTuple):
    """What a spectrum is taken of: it sums the squares of the components."""

    name: str
    label: str
    components: Sequence[Compute]
    decomposed: bool = False  # into solenoidal and compressive parts


def _halved(vector: str, weighted: bool = False) -> list[Compute]:
    """Components whose squares add up to an energy."""

    def component(axis: str, region: Region) -> np.ndarray:
        return np.asarray(region[vector + axis] * np.sqrt((region["rho"] if weighted else 1) / 2))

    return [functools.partial(component, axis) for axis in AXES]


_VECTORS = (
    Signal("kinetic", r"kinetic energy $\rho v^2/2$", _halved("v", weighted=True), True),
    Signal("velocity", "specific kinetic energy $v^2/2$", _halved("v"), True),
    Signal("magnetic", "magnetic energy $B^2/2$", _halved("B")),
)


def signal(field: str, variables: Sequence[str]) -> Signal:
    key = str(field).strip().lower()
    for vector in _VECTORS:
        if vector.name == {"v": "velocity"}.get(key, key):
            return vector
    try:
        scalar = quantity(field, variables)
    except ValueError as error:
        raise ValueError(f"{error}, {', '.join(vector.name for vector in _VECTORS)}") from None
    return Signal(scalar.name, scalar.label, [scalar.compute])


def spectrum(data: Any, field: str = "kinetic", *, parallel: Backend | None = None) -> Spectrum:
    """The power in shells of wavenumber, with the box taken to be periodic.

    Args:
        data: A state, a snapshot, a checkpoint, or a run or its path, of which the latest time is
            taken. If a state is spread over processes, all must call this, and all get the result.
        field: kinetic (of √rho v), velocity or magnetic, whose spectra integrate to the mean of
            rho v²/2, v²/2 and B²/2; or any field of `plot` or passive scalar, which gives the mean
            of its square.
        parallel: A backend to spread a file over. By default this process works alone.
    """
    cells = cells_of(data, parallel)
    what = signal(field, cells.source.names)
    domain, grid = cells.domain, cells.domain.grid
    width, count = shells(grid)
    transform, program = _transform(domain.backend, domain.layout)
    components = [_modes(cells, compute, what.name, program) for compute in what.components]
    sums = np.zeros((3, count))
    for block, *modes in zip(domain.blocks, *components, strict=True):
        held = [range(stop - start) for start, stop in transform.runs()[block]]
        box, indices = [held[axis] for axis in transform.order], transform.indices(block, np)
        for slab in map(slices, slabs(box) if all(box) else ()):
            there = [
                i[*(s if n > 1 else slice(1) for s, n in zip(slab, i.shape, strict=True))]
                for i in indices
            ]
            sums += _shell_sums(grid, transform.halved, there, [m[slab] for m in modes], what)
    number, power, compressive = np.sum(domain.collect([sums]), 0)
    power, compressive = power / width, compressive / width
    parts = (np.maximum(power - compressive, 0), compressive) if what.decomposed else (None, None)
    k, number = width * np.arange(count), number.round().astype(int)
    nyquist = math.pi / max(grid.spacing[axis] for axis in grid.axes)
    return Spectrum(what.name, what.label, k, power, number, nyquist, *parts, **cells.stamp)


def shells(grid: Grid) -> tuple[float, int]:
    """Their width, which is the least wavenumber in the box, and their number."""
    width = 2 * math.pi / max(grid.upper[axis] - grid.lower[axis] for axis in grid.axes)
    corner = _wavenumbers(grid, [n // 2 for n in grid.shape])
    if (count := int(_shell(sum(k * k for k in corner))) + 1) > _MOST_SHELLS:
        raise ValueError(
            f"a spectrum of this grid would have {count} shells, as its longest side is so many "
            "times its narrowest cell"
        )
    return width, count


def _wavenumbers(grid: Grid, indices: Sequence[Any]) -> list[Any]:
    """Along the axes that vary, in units of the least."""
    sides = {axis: grid.upper[axis] - grid.lower[axis] for axis in grid.axes}
    longest = max(sides.values())
    return [signed(indices[a], grid.shape[a]) * (longest / side) for a, side in sides.items()]


def _shell(square: Any) -> Any:
    """A mode on the border of two goes to the outer one, whatever the round-off."""
    return (np.sqrt(square) + (0.5 + 1e-7)).astype(int)


def _shell_sums(
    grid: Grid, halved: Any, indices: Sequence[Any], modes: Sequence[np.ndarray], what: Signal
) -> np.ndarray:
    """For each shell: the number of modes, their power, and its compressive part."""
    modes, k = [m / grid.size for m in modes], _wavenumbers(grid, indices)
    square = np.broadcast_to(sum(c * c for c in k), modes[0].shape)
    # A mode stands for its mirror image too, unless that is held as well.
    twice = 2 * indices[halved] % grid.shape[halved] != 0
    rows = [1.0 + twice, (1.0 + twice) * sum(_squared(m) for m in modes), 0.0]
    if what.decomposed:
        along, mirrored = (
            _squared(sum(c * modes[axis] for c, axis in zip(vector, grid.axes, strict=True)))
            for vector in (k, _wavenumbers(grid, [-index for index in indices]))
        )
        rows[2] = (along + twice * mirrored) / np.where(square > 0, square, 1)
    shell, count = _shell(square).ravel(), shells(grid)[1]
    weights = (np.broadcast_to(row, square.shape).ravel() for row in rows)
    return np.array([np.bincount(shell, row, count) for row in weights])


def _squared(modes: Any) -> Any:
    return modes.real**2 + modes.imag**2


def _modes(cells: Cells, compute: Compute, name: str, program: Any) -> list[np.ndarray]:
    """Those of each of this process's blocks."""
    domain, layout, parts = cells.domain, cells.domain.layout, cells.parts(compute)
    pieces = {block: np.zeros(layout.capacity) for block in domain.blocks}
    with domain.together():
        for block, slab, values in parts:
            if not np.isfinite(values).all():
                raise ValueError(f"{name} is not finite everywhere, so it has no spectrum")
            pieces[block][slices(relative(slab, layout.box(block)))] = values
    modes = program(domain.backend.assemble(layout, list(pieces.values())))
    return [np.asarray(piece) for piece in domain.backend.pieces(layout, modes)]


@functools.lru_cache(maxsize=16)
def _transform(backend: Backend, layout: Layout) -> tuple[Transform, Any]:
    blockwise = backend.blockwise()
    transform = Transform(blockwise, layout, layout.cells)
    mapped = blockwise.map(layout, lambda _, block: (None, transform.modes(block)))
    return transform, jax.jit(lambda array: mapped(None, array)[1])
