"""Filling a block's halo: from its neighbours, then by the rules of the box's sides."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.domain import Setup
from fluidshard.grid import AXES
from fluidshard.parallel.layout import Layout
from fluidshard.physics.equations import Field
from fluidshard.stencil.passes import Box, hull
from fluidshard.stencil.program import Copy, Program

_POINTS = {"lower": 0, "centre": 0.5, "upper": 1}
_NEVER = -1.2345678e300


class Place(NamedTuple):
    """What sets one block apart from the others. It is data, so that all share one program."""

    extent: Any  # valid cells along each axis
    sides: Any  # whether it touches the lower and upper side of each axis
    profiles: list[Any]
    tables: Any = None  # for FFTs


def place_of(
    setup: Setup, program: Program, layout: Layout, kinds: Sequence[str], block: int
) -> Place:
    grid, box = setup.domain.grid, layout.box(block)
    narrowest = min(grid.spacing[axis] for axis in grid.axes)

    def profiles(axis: int) -> dict[str, np.ndarray]:
        """A ghost has the coordinates of the cell that it repeats or mirrors."""
        cells, n = program.positions(axis) + box[axis].start, grid.cells[axis]
        lower, upper = setup.boundaries[axis]
        cells = cells % n if layout.periodic[axis] else cells
        behind = ((cells < 0) & lower.mirror) | ((cells >= n) & upper.mirror)
        images = np.where(behind, np.where(cells < 0, -1, 2 * n - 1) - cells, cells)
        return {
            "inverse width": np.full(len(cells), narrowest / grid.spacing[axis]),
            **{kind: grid.position(axis, images + part) for kind, part in _POINTS.items()},
            "way": 1 - 2.0 * behind,
            "outside": 1.0 * ((cells < 0) | (cells > n)),
        }

    pairs = zip(layout.position(block), layout.split, strict=True)
    sides = np.array([flag for i, n in pairs for flag in (i == 0, i == n - 1)], np.int32)
    along = [profiles(axis) for axis in grid.axes]
    extent = np.array([len(cells) for cells in box], np.int32)
    return Place(extent, sides, [each[kind] for kind in kinds for each in along])


def after(value: Any, done: Any) -> Any:
    """`value`, once `done` has been computed.

    XLA orders calls by their data alone, and every rank must send its messages in one order.
    """
    return value + (done[(0,) * done.ndim].astype(float) == _NEVER)


class Halo:
    """Fills the cells that one stage reads, which are `boxes`, field by field.

    Fields that are not those of the `gas` are scalars at cell centres.
    """

    def __init__(
        self, setup: Setup, program: Program, layout: Layout, boxes: Sequence[Box], gas: bool
    ) -> None:
        self.setup, self.program, self.layout, self.boxes = setup, program, layout, boxes
        self.box = hull(boxes)
        self.fields = setup.scheme.fields if gas else (Field("", 0, 0),) * len(boxes)
        self.extras = [setup.domain.extra(field) for field in self.fields]
        reached = [axis for axis in range(3) if self.box.low[axis] or self.box.high[axis]]
        self.cut = [axis for axis in reached if layout.split[axis] > 1]
        for axis in self.cut:
            thinnest = int(np.diff(layout.cuts[axis]).min())
            depth = max(
                max(-box.low[axis], box.high[axis] - extra[axis])
                for box, extra in zip(boxes, self.extras, strict=True)
            )
            if thinnest < depth:
                raise ValueError(
                    f"{layout.cells[axis]} cells in {layout.split[axis]} blocks along {AXES[axis]} "
                    f"leave a block {thinnest} thick, but the methods reach {depth} cells; use "
                    "fewer devices or ranks, another split, or more cells"
                )
        self.copies = tuple(
            copy
            for axis in setup.scheme.axes
            if axis not in self.cut or not layout.periodic[axis]
            for field in range(len(boxes))
            for copy in self._copies(field, axis)
        )
        sides = [rule for pair in setup.boundaries for rule in pair]
        self.at_walls = tuple(copy for copy in self.copies if sides[copy.flag].mirror)

    def fill(self, block: jax.Array, place: Place) -> jax.Array:
        """Every message and copy spans the halos of the other axes, which fills the corners."""
        with jax.named_scope("fill_halo"):  # for profiles
            for axis in self.cut:
                block = self._exchange(block, axis, place)
            return self.program.copy(block, self.copies, place.sides)

    def message_bytes(self) -> list[int]:
        """The size of each message that a block with all its neighbours sends."""
        frame, item = self.program.frame, np.dtype(self.setup.scheme.dtype).itemsize
        return [
            item * math.prod(frame.shape(len(self.boxes))) // frame.size[axis] * abs(corner[axis])
            for axis in self.cut
            for corner in self.box
        ]

    def _copies(self, number: int, axis: int) -> Iterator[Copy]:
        field, box, cells = self.fields[number], self.boxes[number], self.layout.cells
        rules, n, frame = self.setup.boundaries[axis], cells[axis], self.program.frame
        middle = 1 - self.extras[number][axis]  # in half cells, from a cell's lower face
        for side, ghosts in enumerate((range(box.low[axis], 0), range(n, n + box.high[axis]))):
            start = self.layout.cuts[axis][-2] if side else 0  # of the block on this side
            for ghost in ghosts:
                point, change = 2 * ghost + middle, tuple[str, ...]()
                if self.layout.periodic[axis]:
                    point %= 2 * n
                while not 0 <= point <= 2 * n:  # more than once only on an axis of few cells
                    rule = rules[point > 0]
                    assert rule.image is not None
                    change = rule.change(field, axis, int(point > 0)) + change
                    point = rule.image(-point) if point < 0 else 2 * n - rule.image(point - 2 * n)
                to, source = ghost - start, point // 2 - start
                if frame.index(axis, to) != frame.index(axis, source):
                    yield Copy(number, axis, to, source, change, 2 * axis + side)

    def _exchange(self, block: jax.Array, axis: int, place: Place) -> jax.Array:
        frame, backend = self.program.frame, self.setup.domain.backend
        below, above = max(1, -self.box.low[axis]), max(1, self.box.high[axis])
        first = frame.origin[axis]
        end = first + place.extent[axis]
        sources = jnp.int32([first, end - below])
        if not self.layout.periodic[axis]:
            # The face on the box's upper side is state, which no one else holds.
            end = jnp.where(place.sides[2 * axis + 1] != 0, -1, end)
        ends = sources, jnp.int32([end, frame.index(axis, -below)])
        send = functools.partial(backend.exchange, self.layout, axis)
        return self.program.relay(block, axis, ends, (above, below), send)
