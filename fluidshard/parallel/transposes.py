"""Transposes: all-to-all messages that make some axes whole, by cutting others instead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.parallel.backend import Backend
from fluidshard.parallel.layout import Layout

Owners = tuple[int, ...]  # axes of the array of blocks, the slowest first


@dataclass(frozen=True)
class Spread:
    """How one axis of an array lies on the blocks. Each holds a run of it, and then padding."""

    cuts: tuple[int, ...]  # as in a layout
    room: int  # on each block
    owners: Owners = ()
    shares: tuple[tuple[int, int], ...] = ()  # the parts and the room of each further cut

    @classmethod
    def whole(cls, length: int) -> "Spread":
        return cls((0, length), length)

    @classmethod
    def of(cls, layout: Layout) -> tuple["Spread", ...]:
        """Those of a layout's cells."""
        pairs = enumerate(zip(layout.cuts, layout.capacity, strict=True))
        return tuple(cls(cuts, room, (axis,) * (len(cuts) > 2)) for axis, (cuts, room) in pairs)

    @property
    def length(self) -> int:
        return self.cuts[-1]

    def shared(self, owners: Owners, split: Sequence[int]) -> "Spread":
        """With each block's room cut again, among `owners`."""
        parts = math.prod(split[owner] for owner in owners)
        room = math.ceil(self.room / parts)
        return Spread(self.cuts, room, self.owners + owners, (*self.shares, (parts, room)))

    def runs(self) -> np.ndarray:
        """The start and the stop of each run, in the owners' order."""
        runs = np.array([self.cuts[:-1], self.cuts[1:]]).T
        for parts, room in self.shares:
            ends = np.minimum(runs[:, :1] + room * np.arange(parts + 1), runs[:, 1:])
            runs = np.stack([ends[:, :-1], ends[:, 1:]], -1).reshape(-1, 2)
        return runs

    def runs_by_block(self, split: Sequence[int]) -> np.ndarray:
        positions, number = np.indices(split).reshape(3, -1), np.zeros(math.prod(split), int)
        for owner in self.owners:
            number = number * split[owner] + positions[owner]
        return self.runs()[number]

    def packed(self, array: jax.Array, axis: int) -> jax.Array:
        """The whole axis, from every block's room laid end to end."""
        if (slots := self._slots()) is None:
            return resized(array, axis, self.length)
        return jnp.take(array, slots, axis, mode="clip")

    def unpacked(self, array: jax.Array, axis: int) -> jax.Array:
        """The inverse, with zeros for padding."""
        size = self.room * len(self.runs())
        if (slots := self._slots()) is None:
            return resized(array, axis, size)
        sources = np.full(size, self.length)
        sources[slots] = np.arange(self.length)
        return jnp.take(array, sources, axis, mode="fill", fill_value=0)

    def _slots(self) -> np.ndarray | None:
        """Where the values lie in the rooms, unless all the padding is at the end."""
        counts = np.diff(self.runs())
        slots = np.flatnonzero(np.arange(self.room) < counts)
        return None if slots[-1] == self.length - 1 else slots


@dataclass(frozen=True)
class Transpose:
    """The owners of the `gathered` axes hand them over, and take on the `scattered` ones."""

    layout: Layout
    before: tuple[Spread, ...]
    gathered: tuple[Owners, ...]  # for each axis of the array
    scattered: tuple[Owners, ...]

    @property
    def after(self) -> tuple[Spread, ...]:
        return tuple(
            Spread.whole(spread.length) if old else spread.shared(new, self.layout.split)
            for spread, old, new in zip(self.before, self.gathered, self.scattered, strict=True)
        )

    @property
    def group(self) -> Owners:
        """The axes along which blocks talk to each other."""
        return tuple(sorted(sum(self.gathered, ())))

    @property
    def message_shape(self) -> tuple[int, ...]:
        """The members of a group, and then the shape of what each sends to each."""
        sides = zip(self.before, self.after, self.gathered, strict=True)
        rooms = [(before if old else after).room for before, after, old in sides]
        return math.prod(self._sizes(self.group)), *rooms

    def forward(self, backend: Backend, array: jax.Array) -> jax.Array:
        for axis, owners in enumerate(self.scattered):
            size = math.prod(self._sizes(owners)) * self.message_shape[axis + 1]
            array = resized(array, axis, size)
        array = self._send(backend, array, self.scattered, self.gathered)
        for axis, spread in enumerate(self.before):
            array = spread.packed(array, axis) if self.gathered[axis] else array
        return array

    def backward(self, backend: Backend, array: jax.Array) -> jax.Array:
        for axis, spread in enumerate(self.before):
            array = spread.unpacked(array, axis) if self.gathered[axis] else array
        array = self._send(backend, array, self.gathered, self.scattered)
        return lax.slice(array, (0, 0, 0), [spread.room for spread in self.before])

    def _send(
        self, backend: Backend, array: jax.Array, cut: Sequence[Owners], joined: Sequence[Owners]
    ) -> jax.Array:
        group, rooms = self.group, self.message_shape[1:]
        shape = [*self._sizes(group), *rooms]

        def order(owners: Sequence[Owners]) -> list[int]:
            """The axes of `shape`, with each room after the owners that share its axis."""
            return [i for a in range(3) for i in (*map(group.index, owners[a]), len(group) + a)]

        parts = array.reshape([shape[i] for i in order(cut)]).transpose(np.argsort(order(cut)))
        parts = backend.all_to_all(self.layout, group, parts.reshape(self.message_shape))
        sizes = [math.prod(self._sizes(o)) * room for o, room in zip(joined, rooms, strict=True)]
        return parts.reshape(shape).transpose(order(joined)).reshape(sizes)

    def _sizes(self, owners: Owners) -> list[int]:
        return [self.layout.split[owner] for owner in owners]


def resized(array: jax.Array, axis: int, size: int) -> jax.Array:
    """Cut short, or padded with zeros."""
    if size <= array.shape[axis]:
        return lax.slice_in_dim(array, 0, size, axis=axis)
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return jnp.pad(array, widths)
