"""Lays blocks out for the fused CPU kernel, cuts them into tiles, and calls it from JAX."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from fluidshard.stencil.cpu import machine, memory
from fluidshard.stencil.cpu.kernel import Kernel
from fluidshard.stencil.cpu.schedule import Schedule
from fluidshard.stencil.fused import FusedProgram
from fluidshard.stencil.graph import Stencil
from fluidshard.stencil.passes import Box
from fluidshard.stencil.program import Copy

_CACHE_BYTES = 2560 << 10  # for the rings of one thread
_USUAL_NODES = 1000
_ALIGNED_ROW = 8  # vectors; a shorter row is not worth padding
_ROW_BYTES = 8192  # at most
_WORK_PER_THREAD = 40_000  # vector operations that repay waking a thread
_VALUES_PER_THREAD = 10_000  # the same, for copying halos


class CpuProgram(FusedProgram):
    """Vector kernels that sweep tiles, on up to `threads` threads."""

    on_host, rounds = True, 1

    def __init__(
        self,
        stencils: Sequence[Stencil],
        capacity: Sequence[int],
        halo: Box,
        threads: int,
        lanes: int | None = None,
        slack: bool = False,
    ) -> None:
        self.lanes = lanes or machine.vector_bytes() // stencils[0].dtype.itemsize
        super().__init__(stencils, capacity, halo, self.lanes, slack)
        self.schedule = functools.cache(lambda s: Schedule(s, self.lanes, self.span(s)[2]))
        schedules = [self.schedule(self.turned(stencil)) for stencil in self.stencils]
        self.most_threads = threads
        self.threads = max(map(self._threads, schedules))
        room = self.room(schedule.touched() for schedule in schedules)
        self.overrun = max(schedule.overrun for schedule in schedules)
        self.overrun += 2 * int(np.abs(halo).max() + self.slack.max())
        origin = [-low for low in room.low]
        # Odd sizes keep the fields, planes and rows off each other's cache sets.
        size = [
            (o + n + high) | 1 for o, n, high in zip(origin, self.cells, room.high, strict=True)
        ]
        if self.cells[2] >= _ALIGNED_ROW * self.lanes:
            # In the stage that does the most, vectors then fall on cache lines.
            busiest = max(schedules, key=lambda schedule: schedule.cost(self.cells))
            origin[2] += -(origin[2] + busiest.phase) % self.lanes
            vectors = math.ceil((origin[2] + self.cells[2] + room.high[2]) / self.lanes)
            size[2] = self.lanes * (vectors | 1)
        # Vectors may run over into the next row, so only the two ends of a block need a margin.
        outer = next((d for d in range(2) if size[d] > 1), 2)
        margin = 1 + math.ceil((self.overrun + self.lanes) / math.prod(size[outer + 1 :]))
        margin += slack
        origin[outer] += margin
        size[outer] += 2 * margin
        self.lay_out(origin, size)
        self.kernel = functools.cache(self._compile)

    def describe(self) -> str:
        threads = f"{self.threads} thread" + "s" * (self.threads > 1)
        return f"fused for {machine.host()[0]}, {self.lanes} lanes, {threads}"

    def temporary_bytes(self, fields: int) -> int:
        return 0  # but for the rings, which fit in cache

    def pack(self, fields: Sequence[jax.Array]) -> jax.Array:
        block = self.spare(fields[0], len(fields))
        for i, field in enumerate(fields):
            corner = (i, *self.stored(self.frame.origin))
            block = lax.dynamic_update_slice(block, field.transpose(self.order)[None], corner)
        return block

    def spare(self, block: jax.Array, fields: int | None = None) -> jax.Array:
        return memory.empty(self.frame.shape(fields or len(block)), lax.stop_gradient(block))

    def copy(
        self,
        block: jax.Array,
        copies: tuple[Copy, ...],
        flags: jax.Array,
        about: jax.Array | None = None,
        back: bool = False,
    ) -> jax.Array:
        if not copies:
            return block
        values = sum(math.prod(self.frame.size) // self.frame.size[copy.axis] for copy in copies)
        threads = max(1, min(self.threads, values // _VALUES_PER_THREAD))
        others = [] if about is None else [about]
        name = memory.copier(self.frame, self.dtype, copies, self.lanes, threads, len(others), back)
        return _in_place(name, flags, block, *others)

    def cut(
        self, block: jax.Array, axis: int, starts: jax.Array, depths: tuple[int, ...]
    ) -> Sequence[jax.Array]:
        d, slabs = self.frame.dimension(axis), self.slabs(block, axis, depths)
        name = memory.slicer(block.shape, self.dtype.itemsize, d, depths, inward=False)
        return jax.ffi.ffi_call(name, slabs, vmap_method="sequential")(starts, block)

    def paste(
        self, block: jax.Array, axis: int, starts: jax.Array, slabs: Sequence[jax.Array]
    ) -> jax.Array:
        d = self.frame.dimension(axis)
        depths = tuple(slab.shape[d] for slab in slabs)
        name = memory.slicer(block.shape, self.dtype.itemsize, d, depths, inward=True)
        return _in_place(name, starts, block, *slabs)

    def run_kernels(
        self, stencil: Stencil, inputs: Sequence[jax.Array], into: Sequence[jax.Array]
    ) -> tuple[Sequence[jax.Array], jax.Array]:
        kernel = self.kernel(stencil)
        partial, _, *outputs = jax.ffi.ffi_call(
            kernel.name,
            [
                jax.ShapeDtypeStruct((kernel.tasks, len(stencil.reductions)), float),
                jax.ShapeDtypeStruct((kernel.threads, kernel.scratch_bytes), np.uint8),
                *(jax.ShapeDtypeStruct(block.shape, block.dtype) for block in into),
            ],
            input_output_aliases={len(inputs) + i: 2 + i for i in range(len(into))},
            vmap_method="sequential",
        )(*inputs, *into)
        return outputs, partial

    def _threads(self, schedule: Schedule) -> int:
        work = schedule.cost(self.span(schedule.stencil))
        return max(1, min(self.most_threads, work // _WORK_PER_THREAD))

    def _compile(self, stencil: Stencil) -> Kernel:
        schedule = self.schedule(stencil)
        self.require_room(stencil, schedule.touched(), 2 * self.lanes)
        span = self.span(schedule.stencil)
        threads = self._threads(schedule) if schedule.stencil.ghosts else self.threads
        tile = _tile(schedule, span, threads)
        tiles = tuple(math.ceil(n / t) for n, t in zip(span, tile, strict=True))
        origin, shape = self.stored(self.frame.origin), self.frame.shape(1)[1:]
        return Kernel(schedule, shape, origin, tile, tiles, threads, self.overrun)


def _in_place(name: str, control: jax.Array, block: jax.Array, *others: jax.Array) -> jax.Array:
    shape = jax.ShapeDtypeStruct(block.shape, block.dtype)
    call = jax.ffi.ffi_call(name, shape, input_output_aliases={1: 0}, vmap_method="sequential")
    return call(control, block, *others)


def _tile(schedule: Schedule, cells: tuple[int, ...], threads: int) -> tuple[int, ...]:
    """The tile that gives the busiest thread the least work, among those that fit in cache."""

    def cuts(n: int, counts: Sequence[int], multiple: int = 1) -> list[int]:
        return sorted({min(n, multiple * math.ceil(n / k / multiple)) for k in counts})

    def time(tile: tuple[int, ...]) -> int:
        tasks = math.prod(math.ceil(n / t) for n, t in zip(cells, tile, strict=True))
        return math.ceil(tasks / threads) * schedule.cost(tile)

    fewest = math.ceil(cells[2] * schedule.stencil.dtype.itemsize / _ROW_BYTES)
    # A long stencil has more rows to keep, and more time to fetch them.
    sections, room = [], _CACHE_BYTES * max(1, len(schedule.stencil.nodes) // _USUAL_NODES)
    for width in cuts(cells[2], [*range(fewest, fewest + 4), 4 * fewest], schedule.lanes):
        low, high = (schedule.storage((1, height, width)).size for height in (1, 2))
        tallest = max(4, 1 + (room - low) // max(1, high - low))
        least = math.ceil(cells[1] / tallest)
        sections += [(height, width) for height in cuts(cells[1], range(least, least + 3))]
    depths = cuts(cells[0], [k for k in range(1, threads + 1) if threads % k == 0])
    return min(((d, *s) for d, s in itertools.product(depths, sections)), key=time)
