"""What the programs of fused kernels share: blocks with room for a halo, updated in place."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.stencil.graph import Results, Stencil, moved
from fluidshard.stencil.passes import Box, hull
from fluidshard.stencil.program import Frame, window


class FusedProgram:
    """For blocks of up to `capacity` cells. `stencils`, `halo` and `cells` are in storage order."""

    in_place = True
    frame: Frame
    overrun: int  # cells by which a profile may be read outside the block

    def __init__(
        self, stencils: Sequence[Stencil], capacity: Sequence[int], halo: Box, lanes: int
    ) -> None:
        self.dtype, self.capacity = stencils[0].dtype, tuple(capacity)
        self.order = _storage_order(self.capacity, lanes)
        self.stencils = [stencil.transposed(self.order) for stencil in stencils]
        self.cells, self.halo = self.stored(capacity), Box(*map(self.stored, halo))

    def stored(self, by_axis: Any) -> tuple[Any, ...]:
        return tuple(by_axis[axis] for axis in self.order)

    def span(self, stencil: Stencil) -> tuple[int, ...]:
        """The most cells that a stencil is applied to."""
        return tuple(window(stencil, self.halo, self.cells)[1].tolist())

    def window(self, stencil: Stencil, extent: jax.Array) -> jax.Array:
        return jnp.concatenate(window(stencil, self.halo, jnp.stack(self.stored(extent))))

    def room(self, touched: Iterable[Box]) -> Box:
        """What a block needs around its cells, if each stencil touches so much around its own."""
        boxes = [self.halo]
        for stencil, box in zip(self.stencils, touched, strict=True):
            box = hull([box, *(Box(high=extra) for extra in stencil.extras)])
            boxes.append(Box(*map(moved, box, self.halo)) if stencil.ghosts else box)
        return hull(boxes)

    def lay_out(self, origin: Sequence[int], size: Sequence[int]) -> None:
        by_axis = np.argsort(self.order)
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


def results(stencil: Stencil, blocks: Sequence[jax.Array], partial: jax.Array) -> Results:
    """`partial` has a column for each reduction, and a row for each share of the cells."""
    count = len(stencil.maxima)
    return Results(list(blocks), partial[:, :count].max(0), partial[:, count:].sum(0))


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
