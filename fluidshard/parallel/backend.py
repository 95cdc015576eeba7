"""The protocol that every parallel backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fluidshard.parallel.layout import Layout

BlockFunction = Callable[[Any, Any], tuple[Any, Any]]


class Backend(ABC):
    """Holds blocks, runs a function on each, and lets that function talk to its neighbours.

    A *distributed array* holds one equally shaped piece for each block, joined along the first
    axis.
    """

    process = 0  # this one's number; number 0 does the talking
    processes = 1
    fusable = True

    def identity(self) -> tuple[Any, ...]:
        """Backends of one class with equal identities share compiled steps, and states."""
        return (id(self),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Backend) and (type(self), self.identity()) == (
            type(other),
            other.identity(),
        )

    def __hash__(self) -> int:
        return hash(self.identity())

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @abstractmethod
    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        """Cut a grid of three axes into blocks."""

    @abstractmethod
    def devices(self, layout: Layout) -> dict[int, Any]:
        """The blocks that this process holds, in order, each with its JAX device."""

    @abstractmethod
    def assemble(self, layout: Layout, pieces: Sequence[Any]) -> jax.Array:
        """A distributed array from the pieces of this process's blocks."""

    @abstractmethod
    def pieces(self, layout: Layout, array: jax.Array) -> list[jax.Array]:
        """The inverse of `assemble`."""

    @abstractmethod
    def map(self, layout: Layout, function: BlockFunction) -> BlockFunction:
        """Lift `function(common, own) -> (common, own)` from one block to all, under `jit`.

        `common` is a pytree that is the same on every block, and `own` a pytree of pieces.
        """

    @abstractmethod
    def exchange(
        self, layout: Layout, axis: int, down: jax.Array, up: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Inside `map`: send to both neighbours along `axis`; return what came down, and up.

        Where there is no neighbour, any values will do.
        """

    @abstractmethod
    def maximum(self, layout: Layout, value: jax.Array) -> jax.Array:
        """Inside `map`: the largest on any block of each element of a small float64 array."""

    @abstractmethod
    def total(self, layout: Layout, value: jax.Array) -> jax.Array:
        """Inside `map`: the sum over the blocks of each element of a small float64 array."""

    def all_to_all(self, layout: Layout, axes: tuple[int, ...], parts: jax.Array) -> jax.Array:
        """Inside `by_block`: send `parts[i]` to block `i` of a group; return what each sent here.

        A group is the blocks whose positions differ only along `axes`, in order.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs a method all_to_all for an FFT over several blocks"
        )

    @abstractmethod
    def share(self, value: Any) -> list[Any]:
        """Outside `jit`: every process's `value`, which may be anything that pickles."""

    def write(
        self,
        path: Path,
        offset: int,
        shape: Sequence[int],
        slabs: Iterable[tuple[Sequence[int], Any]],
    ) -> None:
        """Outside `jit`: write this process's part of an array that lies at `offset` in a file.

        Each slab is its corner's index and its values. All processes call this together.
        """
        with open(path, "r+b", buffering=0) as file:
            for corner, values in slabs:
                # Past the last axis that the slab does not span, values lie end to end.
                last = max((d for d, n in enumerate(shape) if values.shape[d] < n), default=0)
                for index in np.ndindex(values.shape[:last]):
                    first = np.add(corner, index + (0,) * (len(shape) - last))
                    file.seek(offset + values.itemsize * int(np.ravel_multi_index(first, shape)))
                    data = values[index].data.cast("B")
                    while data:
                        data = data[file.write(data) :]

    # A backend that steps other blocks than those it stores overrides these five.

    def stepping(self, layout: Layout) -> Layout:
        """The blocks that a mapped function sees."""
        return layout

    def to_stepping(self, layout: Layout, array: jax.Array) -> jax.Array:
        """A stored field, as `map` is to be given it."""
        return array

    def from_stepping(self, layout: Layout, array: jax.Array, extra: Sequence[int]) -> jax.Array:
        """The inverse, for a field with `extra` values past its last cell."""
        return array

    def by_block(
        self, layout: Layout, function: Callable[..., jax.Array], *arrays: Any
    ) -> jax.Array:
        """Inside `map`: apply a function to each stored block's part of arrays of three axes."""
        return function(*arrays)

    def blockwise(self) -> "Backend":
        """A backend with the same distributed arrays, whose `map` sees the stored blocks."""
        return self
