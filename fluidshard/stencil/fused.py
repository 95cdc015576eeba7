"""What the programs of fused kernels share: blocks with room for a halo, updated in place."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.stencil.graph import Results, Stencil, moved
from fluidshard.stencil.passes import Box, hull
from fluidshard.stencil.program import Frame, Program, along, window, with_tables
from fluidshard.stencil.xla import in_window


class FusedProgram(Program):
    """For blocks of up to `capacity` cells. `halo` and `cells` are in storage order.

    With `slack`, its blocks also serve the adjoints of its stencils, which stray further.
    """

    in_place = True
    frame: Frame
    overrun: int  # cells by which a profile may be read outside the block

    def __init__(
        self,
        stencils: Sequence[Stencil],
        capacity: Sequence[int],
        halo: Box,
        lanes: int,
        slack: bool,
    ) -> None:
        self.dtype, self.capacity = stencils[0].dtype, tuple(capacity)
        self.order = _storage_order(self.capacity, lanes)
        self.stencils = [stencil for stencil in stencils if not stencil.opaque]
        self.turned = functools.cache(lambda stencil: stencil.transposed(self.order))
        self.reach = halo
        self.cells, self.halo = self.stored(capacity), Box(*map(self.stored, halo))
        self.slack = slack * np.subtract(self.halo.high, self.halo.low)

    def stored(self, by_axis: Any) -> tuple[Any, ...]:
        return tuple(by_axis[axis] for axis in self.order)

    def span(self, stencil: Stencil) -> tuple[int, ...]:
        """The most cells that a stencil is applied to."""
        return tuple(window(stencil, self.halo, self.cells)[1].tolist())

    def apply(
        self,
        stencil: Stencil,
        blocks: Sequence[jax.Array],
        profiles: Sequence[jax.Array],
        scalars: jax.Array,
        extent: jax.Array,
        into: Sequence[jax.Array] = (),
    ) -> Results:
        if stencil.opaque:
            results = stencil.function(*self.views(blocks, profiles, stencil.profiles), scalars)
            return in_window(self, stencil, self.reach, results, extent, into)
        stencil, count = self.turned(stencil), len(stencil.maxima)
        where = jnp.concatenate(window(stencil, self.halo, jnp.stack(self.stored(extent))))
        made, partial = self.run_kernels(
            stencil, [where, with_tables(stencil, scalars), *blocks, *profiles], into
        )
        return Results(list(made), partial[:, :count].max(0), partial[:, count:].sum(0))

    def run_kernels(
        self, stencil: Stencil, inputs: Sequence[jax.Array], into: Sequence[jax.Array]
    ) -> tuple[Sequence[jax.Array], jax.Array]:
        """The output blocks, and a row of reductions for each share of the cells."""
        raise NotImplementedError

    def views(
        self, blocks: Sequence[jax.Array], profiles: Sequence[jax.Array], axes: Sequence[int]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        def framed(profile: jax.Array, axis: int) -> jax.Array:
            entries = np.arange(self.frame.size[axis]) + self.overrun - self.frame.origin[axis]
            return along(jnp.asarray(profile).take(entries, mode="clip"), axis)

        turned = [block.transpose(0, *(1 + np.argsort(self.order))) for block in blocks]
        return turned, list(map(framed, profiles, axes))

    def block_of(self, fields: Sequence[jax.Array]) -> jax.Array:
        whole = (jnp.broadcast_to(field, self.frame.size).astype(self.dtype) for field in fields)
        return jnp.stack([field.transpose(self.order) for field in whole])

    def require_room(self, stencil: Stencil, touched: Box, more: int = 0) -> None:
        """The wrong row for a value that no one needs is harmless; leaving a block is not."""
        origin, size = self.stored(self.frame.origin), self.stored(self.frame.size)
        touched = self._around_cells(stencil, touched)
        strides = [size[1] * size[2], size[2], 1]
        first = np.dot(np.add(origin, touched.low), strides) - more
        last = np.dot(np.add(origin, touched.high) + self.cells - 1, strides) + more
        if first < 0 or last >= size[0] * strides[0]:
            raise RuntimeError('these methods reach too far to be fused; use kernel="xla"')

    def room(self, touched: Iterable[Box]) -> Box:
        """What a block needs around its cells, if each stencil touches so much around its own."""
        boxes = [self.halo]
        for stencil, box in zip(map(self.turned, self.stencils), touched, strict=True):
            box = hull([box, *(Box(high=extra) for extra in stencil.extras)])
            boxes.append(self._around_cells(stencil, box))
        return hull(boxes)

    def _around_cells(self, stencil: Stencil, box: Box) -> Box:
        return Box(*map(moved, box, self.halo)) if stencil.ghosts else box

    def lay_out(self, origin: Sequence[int], size: Sequence[int]) -> None:
        by_axis = np.argsort(self.order).tolist()
        self.frame = Frame(self.order, *(tuple(v[d] for d in by_axis) for v in (origin, size)))

    def positions(self, axis: int) -> np.ndarray:
        return np.arange(-self.overrun, self.capacity[axis] + self.overrun)

    def unpack(self, block: jax.Array, field: int, shape: Sequence[int]) -> jax.Array:
        values = block[field].transpose(np.argsort(self.order))
        return values[*(slice(o, o + n) for o, n in zip(self.frame.origin, shape, strict=True))]

    def slabs(self, block: jax.Array, axis: int, depths: Sequence[int]) -> list[Any]:
        """The shapes of what `cut` gives."""
        d, shape = self.frame.dimension(axis), block.shape
        return [jax.ShapeDtypeStruct((*shape[:d], n, *shape[d + 1 :]), self.dtype) for n in depths]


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
