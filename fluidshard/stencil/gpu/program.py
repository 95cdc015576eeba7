"""Lays blocks out for the GPU's kernels, and launches those from JAX."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.stencil.fused import FusedProgram
from fluidshard.stencil.gpu import launch, memory
from fluidshard.stencil.gpu.kernel import Kernels
from fluidshard.stencil.gpu.schedule import Schedule
from fluidshard.stencil.graph import Stencil
from fluidshard.stencil.passes import Box, hull, needs
from fluidshard.stencil.program import Copy

_SECTOR, _LINE = 32, 128  # bytes


class GpuProgram(FusedProgram):
    """Kernels with a thread per cell."""

    on_host, rounds = False, 4

    def __init__(
        self, stencils: Sequence[Stencil], capacity: Sequence[int], halo: Box, slack: bool = False
    ) -> None:
        item = stencils[0].dtype.itemsize
        super().__init__(stencils, capacity, halo, _LINE // item, slack)
        self.schedule = functools.cache(lambda stencil: Schedule(stencil, self.span(stencil)))
        self.schedules = [self.schedule(self.turned(stencil)) for stencil in self.stencils]
        room = self.room(schedule.touched() for schedule in self.schedules)
        room = Box(*map(tuple, np.add(room, [-self.slack, self.slack]).tolist()))
        needed = hull(box for stencil in self.stencils for box in needs(stencil))
        self.overrun = 2 * int(np.abs(needed).max() + np.abs(room).max())
        size = (self.cells + np.subtract(room.high, room.low)).tolist()
        # Rows begin on a cache line, or on a sector of one where that would waste too much.
        multiple = (_LINE if size[2] * item > 12 * _LINE else _SECTOR) // item
        size[2] = multiple * math.ceil(size[2] / multiple)
        origin = [-low for low in room.low]
        outer = next((d for d in range(2) if size[d] > 1), 2)
        # Stencils that come later may touch one more cell along every axis: over a plane in all.
        origin[outer] += 2
        size[outer] += 4
        self.lay_out(origin, size)
        self.kernels = functools.cache(self._kernels)

    def describe(self) -> str:
        count = max(len(schedule.kernels) for schedule in self.schedules)
        return f"fused for NVIDIA GPUs, {count} kernel{'s' * (count > 1)} per stage"

    def temporary_bytes(self, fields: int) -> int:
        return max(self.kernels(schedule.stencil).scratch_bytes for schedule in self.schedules)

    def pack(self, fields: Sequence[jax.Array]) -> jax.Array:
        def fit(field: jax.Array) -> jax.Array:
            ends = zip(self.frame.origin, field.shape, self.frame.size, strict=True)
            return jnp.pad(field, [(o, size - o - n) for o, n, size in ends]).transpose(self.order)

        return jnp.stack([fit(field) for field in fields])

    def spare(self, block: jax.Array, fields: int | None = None) -> jax.Array:
        return jnp.zeros_like(block, shape=self.frame.shape(fields or len(block)))

    def copy(
        self,
        block: jax.Array,
        copies: tuple[Copy, ...],
        flags: jax.Array,
        about: jax.Array | None = None,
        back: bool = False,
    ) -> jax.Array:
        others = [] if about is None else [about]
        for axis in sorted({copy.axis for copy in copies}, reverse=back):
            along = tuple(copy for copy in copies if copy.axis == axis)
            kernel = memory.copier(self.frame, self.dtype, along, len(others), back)
            block = self._in_place(kernel, flags, block, *others)
        return block

    def cut(
        self, block: jax.Array, axis: int, starts: jax.Array, depths: tuple[int, ...]
    ) -> Sequence[jax.Array]:
        kernel = memory.slicer(block.shape, self.dtype, self.frame.dimension(axis), depths, False)
        return launch.on_card(kernel, [starts, block], self.slabs(block, axis, depths), {})

    def paste(
        self, block: jax.Array, axis: int, starts: jax.Array, slabs: Sequence[jax.Array]
    ) -> jax.Array:
        d = self.frame.dimension(axis)
        kernel = memory.slicer(block.shape, self.dtype, d, tuple(s.shape[d] for s in slabs), True)
        return self._in_place(kernel, starts, block, *slabs)

    def run_kernels(
        self, stencil: Stencil, inputs: Sequence[jax.Array], into: Sequence[jax.Array]
    ) -> tuple[Sequence[jax.Array], jax.Array]:
        kernels = self.kernels(stencil)
        starts = np.array([start for *_, start in stencil.reductions] or [0.0])
        # Every launch takes the totals over, which keeps the launches in order.
        lent = [jnp.broadcast_to(starts[:, None], (len(starts), kernels.shares)), *into]
        room = jax.ShapeDtypeStruct((max(1, kernels.scratch_bytes // 8),), float)
        for slab in range(kernels.schedule.slabs):
            scratch: list[jax.Array] = []
            for kernel in kernels.launches:
                first = 1 + len(inputs)
                *lent, filled = launch.on_card(
                    kernel,
                    [jnp.array([slab], np.int32), *inputs, *lent, *scratch],
                    [*map(_shape_of, lent), room],
                    {first + i: i for i in range(len(lent) + len(scratch))},
                )
                scratch = [filled]
        return lent[1:], lent[0][: len(stencil.reductions)].T

    def _in_place(self, kernel: launch.Launch, control: Any, block: Any, *others: Any) -> jax.Array:
        return launch.on_card(kernel, [control, block, *others], [_shape_of(block)], {1: 0})[0]

    def _kernels(self, stencil: Stencil) -> Kernels:
        self.require_room(stencil, self.schedule(stencil).touched())
        origin, shape = self.stored(self.frame.origin), self.frame.shape(1)[1:]
        return Kernels(self.schedule(stencil), shape, origin, self.overrun)


def _shape_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)
