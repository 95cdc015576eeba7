"""Lays blocks out for the fused CPU kernel, cuts them into tiles, and calls it from JAX."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.stencil.cpu import builder, memory
from fluidshard.stencil.cpu.kernel import Kernel
from fluidshard.stencil.cpu.schedule import Schedule
from fluidshard.stencil.graph import Stencil
from fluidshard.stencil.passes import Box, hull
from fluidshard.stencil.program import Copy, Frame

_CACHE_BYTES = 2560 << 10  # for the rings of one thread
_ROW_BYTES = 8192  # at most
_WORK_PER_THREAD = 40_000  # vector operations that repay waking a thread
_VALUES_PER_THREAD = 10_000  # the same, for copying halos


class CpuProgram:
    """Fused kernels for blocks of up to `capacity` cells, with room for `halo` around them."""

    in_place = True

    def __init__(
        self,
        stencils: Sequence[Stencil],
        capacity: Sequence[int],
        halo: Box,
        threads: int,
        lanes: int | None = None,
    ) -> None:
        self.dtype, self.capacity = stencils[0].dtype, tuple(capacity)
        self.lanes = lanes or builder.vector_bytes() // self.dtype.itemsize
        order = _storage_order(self.capacity, self.lanes)
        self.cells = tuple(capacity[axis] for axis in order)
        self.schedules = [
            Schedule(s.transposed(order), self.lanes, self.cells[2]) for s in stencils
        ]
        work = max(schedule.cost(self.cells) for schedule in self.schedules)
        self.threads = max(1, min(threads, work // _WORK_PER_THREAD))
        self.overrun = max(schedule.overrun for schedule in self.schedules)

        stored = Box(*(tuple(corner[axis] for axis in order) for corner in halo))
        outputs = [Box(high=extra) for s in self.schedules for extra in s.stencil.extras]
        room = hull([stored, *outputs, *(schedule.touched() for schedule in self.schedules)])
        origin = [-low for low in room.low]
        # Odd sizes keep the fields, planes and rows off each other's cache sets.
        size = [
            (o + n + high) | 1 for o, n, high in zip(origin, self.cells, room.high, strict=True)
        ]
        # Vectors may run over into the next row, so only the two ends of a block need a margin.
        outer = next((d for d in range(2) if size[d] > 1), 2)
        margin = math.ceil(self.overrun / math.prod(size[outer + 1 :]))
        origin[outer] += margin
        size[outer] += 2 * margin
        by_axis = np.argsort(order)
        self.frame = Frame(order, *(tuple(v[d] for d in by_axis) for v in (origin, size)))
        self.kernel = functools.cache(self._compile)

    def describe(self) -> str:
        threads = f"{self.threads} thread" + "s" * (self.threads > 1)
        return f"fused for {builder.host()[0]}, {self.lanes} lanes, {threads}"

    def positions(self, axis: int) -> np.ndarray:
        return np.arange(-self.overrun, self.capacity[axis] + self.overrun)

    def pack(self, fields: Sequence[jax.Array]) -> jax.Array:
        block, order = memory.empty(self.frame.shape(len(fields)), fields[0]), self.frame.order
        for i, field in enumerate(fields):
            corner = (i, *(self.frame.origin[axis] for axis in order))
            block = lax.dynamic_update_slice(block, field.transpose(order)[None], corner)
        return block

    def unpack(self, block: jax.Array, field: int, shape: Sequence[int]) -> jax.Array:
        values = block[field].transpose(np.argsort(self.frame.order))
        return values[*(slice(o, o + n) for o, n in zip(self.frame.origin, shape, strict=True))]

    def spare(self, block: jax.Array) -> jax.Array:
        return memory.empty(block.shape, block)

    def copy(self, block: jax.Array, copies: tuple[Copy, ...], flags: jax.Array) -> jax.Array:
        if not copies:
            return block
        values = sum(math.prod(self.frame.size) // self.frame.size[copy.axis] for copy in copies)
        threads = max(1, min(self.threads, values // _VALUES_PER_THREAD))
        return _in_place(
            memory.copier(self.frame, self.dtype, copies, self.lanes, threads), flags, block
        )

    def cut(
        self, block: jax.Array, axis: int, starts: jax.Array, depths: tuple[int, ...]
    ) -> Sequence[jax.Array]:
        d, shape = self.frame.dimension(axis), block.shape
        slabs = [jax.ShapeDtypeStruct((*shape[:d], n, *shape[d + 1 :]), self.dtype) for n in depths]
        name = memory.slicer(shape, self.dtype.itemsize, d, depths, inward=False)
        return jax.ffi.ffi_call(name, slabs, vmap_method="sequential")(starts, block)

    def paste(
        self, block: jax.Array, axis: int, starts: jax.Array, slabs: Sequence[jax.Array]
    ) -> jax.Array:
        d = self.frame.dimension(axis)
        depths = tuple(slab.shape[d] for slab in slabs)
        name = memory.slicer(block.shape, self.dtype.itemsize, d, depths, inward=True)
        return _in_place(name, starts, block, *slabs)

    def apply(
        self,
        number: int,
        blocks: Sequence[jax.Array],
        profiles: Sequence[jax.Array],
        scalars: jax.Array,
        extent: jax.Array,
        into: jax.Array | None,
    ) -> tuple[jax.Array | None, jax.Array]:
        kernel, lent = self.kernel(number), [] if into is None else [into]
        extent = jnp.stack([extent[axis] for axis in self.frame.order])
        operands = [extent, scalars, *blocks, *profiles, *lent]
        maxima, _, *output = jax.ffi.ffi_call(
            kernel.name,
            [
                jax.ShapeDtypeStruct((kernel.tasks, len(kernel.stencil.maxima)), self.dtype),
                jax.ShapeDtypeStruct((kernel.threads, kernel.scratch_bytes), np.uint8),
                *(jax.ShapeDtypeStruct(block.shape, block.dtype) for block in lent),
            ],
            input_output_aliases={len(operands) - 1: 2} if lent else {},
            vmap_method="sequential",
        )(*operands)
        return output[0] if output else None, maxima.max(0)

    def _compile(self, number: int) -> Kernel:
        schedule = self.schedules[number]
        tile = _tile(schedule, self.cells, self.threads)
        tiles = tuple(math.ceil(n / t) for n, t in zip(self.cells, tile, strict=True))
        origin = tuple(self.frame.origin[axis] for axis in self.frame.order)
        shape = self.frame.shape(1)[1:]
        return Kernel(schedule, shape, origin, tile, tiles, self.threads, self.overrun)


def _in_place(name: str, control: jax.Array, block: jax.Array, *others: jax.Array) -> jax.Array:
    shape = jax.ShapeDtypeStruct(block.shape, block.dtype)
    call = jax.ffi.ffi_call(name, shape, input_output_aliases={1: 0}, vmap_method="sequential")
    return call(control, block, *others)


def _storage_order(cells: tuple[int, ...], lanes: int) -> tuple[int, ...]:
    """Run vectors along an axis that fills them, and planes across the longer of the others."""

    def filled(axis: int) -> float:
        natural = 1.1 if all(n == 1 for n in cells[axis + 1 :]) else 1
        return natural * cells[axis] / (cells[axis] + 2 * lanes)

    inner = max((2, 1, 0), key=filled)
    outer, middle = (axis for axis in range(3) if axis != inner)
    if cells[outer] < min(cells[middle], 16):
        outer, middle = middle, outer
    return outer, middle, inner


def _tile(schedule: Schedule, cells: tuple[int, ...], threads: int) -> tuple[int, ...]:
    """The tile that gives the busiest thread the least work, among those that fit in cache."""

    def cuts(n: int, counts: Sequence[int], multiple: int = 1) -> list[int]:
        return sorted({min(n, multiple * math.ceil(n / k / multiple)) for k in counts})

    def time(tile: tuple[int, ...]) -> int:
        tasks = math.prod(math.ceil(n / t) for n, t in zip(cells, tile, strict=True))
        return math.ceil(tasks / threads) * schedule.cost(tile)

    fewest = math.ceil(cells[2] * schedule.stencil.dtype.itemsize / _ROW_BYTES)
    sections = []
    for width in cuts(cells[2], [*range(fewest, fewest + 4), 4 * fewest], schedule.lanes):
        low, high = (schedule.storage((1, height, width)).size for height in (1, 2))
        tallest = max(4, 1 + (_CACHE_BYTES - low) // max(1, high - low))
        least = math.ceil(cells[1] / tallest)
        sections += [(height, width) for height in cuts(cells[1], range(least, least + 3))]
    depths = cuts(cells[0], [k for k in range(1, threads + 1) if threads % k == 0])
    return min(((d, *s) for d, s in itertools.product(depths, sections)), key=time)
