"""The values of a quantity in this process's cells, from a state or from a file."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from fluidshard.domain import Domain
from fluidshard.fields import Box, overlap, relative, slabs, slices, squeezed
from fluidshard.grid import Grid
from fluidshard.host import HostState
from fluidshard.io import directory
from fluidshard.io.quantities import Index, Region, Source, variable_names, variables
from fluidshard.io.reader import Snapshot, Stored
from fluidshard.parallel.backend import Backend
from fluidshard.parallel.layout import Layout
from fluidshard.parallel.single import Single
from fluidshard.physics.equations import Physics
from fluidshard.state import State

Compute = Callable[[Region], np.ndarray]
Part = tuple[int, Box, np.ndarray]  # a block, a slab of it, and the values there
_FILE_SLAB = 2_000_000  # cells that are read from a file at a time


def cells_of(data: Any, parallel: Backend | None) -> "Cells":
    if isinstance(data, str | os.PathLike):
        data = directory.open(data)
    if isinstance(data, directory.Run):
        data = data.latest()
    if isinstance(data, Stored):
        if not isinstance(parallel, Backend | None):
            raise TypeError(f"parallel must be a backend such as fs.MPI(), not {parallel!r}")
        return _FileCells(data, parallel or Single())
    if not isinstance(data, State | HostState):
        raise TypeError(
            f"statistics are taken of a state or of stored output, not of {type(data).__name__}"
        )
    if parallel is not None:
        raise ValueError("parallel= is for files; a state stays on the backend of its model")
    return _StateCells(data.host() if isinstance(data, State) else data)


def placeholder(grid: Grid, physics: Physics) -> Source:
    """A source with the variables of some equations, whose values are not to be read."""
    names, read = variable_names(physics), lambda *_: np.empty(0)
    return Source(grid, (False,) * 3, 0.0, float(physics.index), names, read)


def read_in_neighbours(source: Source, compute: Compute) -> list[str]:
    """The variables that a quantity takes from the cells around. It fails if any is missing."""
    grid, names = Grid([3 if n > 1 else 1 for n in source.grid.cells]), set()
    middle = tuple(slice(n // 2, n // 2 + 1) for n in grid.cells)

    def read(name: str, index: Index) -> np.ndarray:
        names.update([name] * (index != middle))
        return np.ones(grid.cells)[index]

    compute(Region(dataclasses.replace(source, grid=grid, read=read), middle))
    return sorted(names)


class Cells:
    """Every process of the domain makes the same calls."""

    def __init__(self, domain: Domain, source: Source, step: int) -> None:
        self.domain, self.source, self.step = domain, source, step
        self.boxes = {b: box for b in domain.blocks if all(box := domain.layout.box(b))}

    @property
    def stamp(self) -> dict[str, Any]:
        """What every result says about its origin."""
        return {"time": self.source.time, "step": self.step, "process": self.domain.backend.process}

    def parts(self, compute: Compute) -> Iterator[Part]:
        """Float64 values, with three axes last. Any messages are sent before this returns."""
        regions = self._regions(read_in_neighbours(self.source, compute))

        def values(slab: Box, region: Region) -> np.ndarray:
            with np.errstate(all="ignore"):
                array = compute(region)
            return array.reshape(*array.shape[: -self.source.grid.ndim], *map(len, slab))

        return ((block, slab, values(slab, region)) for block, slab, region in regions)

    def _regions(self, wider: Sequence[str]) -> Iterator[tuple[int, Box, Region]]:
        """The slabs of the blocks, in which the variables `wider` can be read one cell outside."""
        raise NotImplementedError


class _FileCells(Cells):
    def __init__(self, file: Stored, backend: Backend) -> None:
        layout = backend.layout(file.grid.shape, file.periodic)
        super().__init__(Domain(file.grid, backend, layout, frozenset()), file.source(), file.step)
        self.slowest = file.grid.axes[-1 if isinstance(file, Snapshot) else 0]

    def _regions(self, wider: Sequence[str]) -> Iterator[tuple[int, Box, Region]]:
        for block, box in self.boxes.items():
            layers = _FILE_SLAB * len(box[self.slowest]) // math.prod(map(len, box))
            for slab in slabs(box, self.slowest, max(1, layers)):
                yield block, slab, Region(self.source, slices(slab[: self.source.grid.ndim]))


class _StateCells(Cells):
    def __init__(self, host: HostState) -> None:
        source = dataclasses.replace(placeholder(host.domain.grid, host.physics), time=host.time)
        super().__init__(host.domain, source, host.step)
        self._variables = functools.lru_cache(2)(lambda box: variables(host.gas(box)))

    def _regions(self, wider: Sequence[str]) -> Iterator[tuple[int, Box, Region]]:
        halos = [self._halos(wider, axis) for axis in self.domain.grid.axes if wider]

        def regions(block: int, box: Box) -> Iterator[tuple[int, Box, Region]]:
            planes = [plane for halo in halos for plane in halo[block]]
            source, outer = self._around(box, wider, planes)
            for slab in slabs(box):
                yield block, slab, Region(source, slices(relative(slab, outer)[: source.grid.ndim]))

        return (region for item in self.boxes.items() for region in regions(*item))

    def _around(
        self, box: Box, wider: Sequence[str], planes: Sequence[tuple[Box, np.ndarray]]
    ) -> tuple[Source, Box]:
        """A block and its halo as a source with a grid of its own, and the cells that it spans."""
        whole, outer = self.domain.grid, list(box)
        for axis in whole.axes:
            low, high = box[axis].start - 1, box[axis].stop + 1
            wraps = self.domain.layout.periodic[axis]
            outer[axis] = range(
                *(low, high) if wraps else (max(low, 0), min(high, whole.cells[axis]))
            )
        cells = [len(r) for r in outer[: whole.ndim]]
        grid = Grid(cells, upper=np.multiply(cells, whole.spacing))

        def read(name: str, index: Index) -> np.ndarray:
            wanted = [r[i] for r, i in zip(outer, (*index, slice(1), slice(1)), strict=False)]
            values, own = np.empty([len(r) for r in wanted]), tuple(overlap(box, wanted))
            values[slices(relative(own, wanted))] = self._variables(own)[name]
            for where, plane in planes:
                if all(part := overlap(where, wanted)):
                    known = plane[wider.index(name)][slices(relative(part, where))]
                    values[slices(relative(part, wanted))] = known
            return np.asarray(squeezed(values, grid))

        return dataclasses.replace(self.source, grid=grid, read=read), outer

    def _halos(self, names: Sequence[str], axis: int) -> dict[int, list[tuple[Box, np.ndarray]]]:
        """For each block, the plane on either side: where it lies, and its variables."""
        domain, layout = self.domain, self.domain.layout

        def plane(box: Box, cell: int) -> tuple[range, ...]:
            return (*box[:axis], range(cell, cell + 1), *box[axis + 1 :])

        shape = [2, len(names), *(1 if a == axis else n for a, n in enumerate(layout.capacity))]
        sent = {block: np.zeros(shape) for block in domain.blocks}
        for block, box in self.boxes.items():
            for side, cell in enumerate((box[axis][0], box[axis][-1])):
                for number, name in enumerate(names):
                    values = self._variables(plane(box, cell))[name]
                    sent[block][side, number][tuple(map(slice, values.shape))] = values
        received = sent
        # Blocks with no cells pass on what they get, which takes a turn for each.
        empty = np.count_nonzero(np.diff(layout.cuts[axis]) == 0)
        for _ in range(1 + empty if layout.split[axis] > 1 else 0):
            pieces = [sent[b] if b in self.boxes else received[b] for b in domain.blocks]
            domain.backend.share(None)  # a process that has left is noticed here, not waited for
            array = _exchange(domain.backend, layout, axis)(domain.backend.assemble(layout, pieces))
            arrived = map(np.asarray, domain.backend.pieces(layout, array))
            received = dict(zip(domain.blocks, arrived, strict=True))
        return {
            block: [
                (plane(box, cell), values)
                for cell, values in zip(
                    (box[axis].stop, box[axis].start - 1), received[block], strict=True
                )
            ]
            for block, box in self.boxes.items()
        }


@functools.lru_cache(maxsize=64)
def _exchange(backend: Backend, layout: Layout, axis: int) -> Any:
    blockwise = backend.blockwise()

    def swap(_: None, planes: jax.Array) -> tuple[None, jax.Array]:
        return None, jax.numpy.stack(blockwise.exchange(layout, axis, planes[0], planes[1]))

    return jax.jit(lambda planes: blockwise.map(layout, swap)(None, planes)[1])
