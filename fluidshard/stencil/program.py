"""What a target offers: stencils and halo copies, on blocks laid out as it likes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.stencil.graph import Results, Stencil
from fluidshard.stencil.passes import Box


@dataclass(frozen=True)
class Frame:
    """Where cells lie in a block, an array `[field, ., ., .]` with room for halos.

    Dimension `1 + d` of the block holds axis `order[d]`. The other attributes are by axis: cell
    `i` is at index `(origin + i) % size`.
    """

    order: tuple[int, ...]
    origin: tuple[int, ...]
    size: tuple[int, ...]

    def dimension(self, axis: int) -> int:
        return 1 + self.order.index(axis)

    def index(self, axis: int, cell: int) -> int:
        return (self.origin[axis] + cell) % self.size[axis]

    def shape(self, fields: int) -> tuple[int, ...]:
        return (fields, *(self.size[axis] for axis in self.order))


class Copy(NamedTuple):
    """Copy one plane of one field onto another, if the run-time flag number `flag` is set."""

    field: int
    axis: int
    to: int
    source: int
    change: tuple[str, ...]  # operations of the graph on the way, such as "neg"
    flag: int


Send = Callable[..., Sequence[jax.Array]]


def changed(apply: Callable[..., Any], copy: Copy, value: Any, about: Any = None) -> Any:
    """A value after a copy's change; or its derivative, given the value that it is `about`."""
    for op in copy.change:
        if about is None or op == "neg":
            value = apply(op, value)
        else:
            assert op == "abs"
            value = apply("mul", value, apply("sign", about))
        about = None if about is None else apply(op, about)
    return value


def window(stencil: Stencil, halo: Box, extent: Any) -> tuple[Any, Any]:
    """The first cell that a stencil is applied to, and how many, along each axis.

    They are the valid cells, those and the halo, or a side's ghosts; and none if `extent` is zero.
    """
    xp = jnp if isinstance(extent, jax.Array) else np
    extent = xp.asarray(extent, np.int32)
    if stencil.ghosts is None:
        return np.zeros(3, np.int32), extent
    (axis, side), (low, high) = stencil.ghosts, np.array(halo, np.int32)
    along = np.arange(3) == axis
    size = xp.where(along, high if side else -low, extent + high - low)
    return xp.where(along & bool(side), extent, low), size * (extent[0] > 0)


def along(profile: jax.Array, axis: int) -> jax.Array:
    return profile.reshape([-1 if a == axis else 1 for a in range(3)])


def with_tables(stencil: Stencil, scalars: jax.Array) -> jax.Array:
    return jnp.append(scalars, np.array(stencil.tables)) if stencil.tables else scalars


class Program(Protocol):
    """Runs stencils on one kind of device and one size of block."""

    frame: Frame
    reach: Box  # the halo that blocks have room for
    in_place: bool  # whether `apply` fills the block that it is lent, and nothing else
    on_host: bool  # whether `unpack` takes a NumPy view of a block, and gives one
    rounds: int  # of work to queue before looking at a result, which stalls a GPU

    def describe(self) -> str:
        """A line for people."""

    def temporary_bytes(self, fields: int) -> int:
        """The memory that `apply` needs beside its blocks, which have so many fields."""

    def positions(self, axis: int) -> np.ndarray:
        """The cell of each entry of a profile along `axis`."""

    def pack(self, fields: Sequence[jax.Array]) -> jax.Array:
        """A block that holds `fields`, each `[x, y, z]`, from cell 0 onwards."""

    def unpack(self, block: jax.Array, field: int, shape: Sequence[int]) -> jax.Array:
        """One field of a block, from cell 0 onwards."""

    def views(
        self, blocks: Sequence[jax.Array], profiles: Sequence[jax.Array], axes: Sequence[int]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """Whole blocks and profiles along `axes`, as a stencil's function takes them."""

    def block_of(self, fields: Sequence[jax.Array]) -> jax.Array:
        """A block from arrays like those that `views` gives."""

    def spare(self, block: jax.Array, fields: int | None = None) -> jax.Array:
        """Another block like this one, or with so many fields, with undefined contents."""

    def copy(
        self,
        block: jax.Array,
        copies: tuple[Copy, ...],
        flags: jax.Array,
        about: jax.Array | None = None,
        back: bool = False,
    ) -> jax.Array:
        """Make the copies, axis by axis. Along one axis, no plane is both read and written.

        For derivatives, the changes are taken `about` another block, and `back` is the transpose.
        """

    def relay(
        self, block: jax.Array, axis: int, ends: Any, depths: tuple[int, ...], send: Send
    ) -> jax.Array:
        """Cut slabs out at `ends[0]`, and paste in at `ends[1]` what `send` gives for them."""
        return self.paste(block, axis, ends[1], send(*self.cut(block, axis, ends[0], depths)))

    def cut(
        self, block: jax.Array, axis: int, starts: jax.Array, depths: tuple[int, ...]
    ) -> Sequence[jax.Array]:
        """Slabs of every field, so many planes deep, from these indices along an axis."""

    def paste(
        self, block: jax.Array, axis: int, starts: jax.Array, slabs: Sequence[jax.Array]
    ) -> jax.Array:
        """The inverse of `cut`, but for the slabs whose start is negative."""

    def apply(
        self,
        stencil: Stencil,
        blocks: Sequence[jax.Array],
        profiles: Sequence[jax.Array],
        scalars: jax.Array,
        extent: jax.Array,
        into: Sequence[jax.Array] = (),
    ) -> Results:
        """Run a stencil in its `window`, and write its outputs over the blocks `into`.

        It need not be one of those that the program was made for, if it reaches no further.
        """
