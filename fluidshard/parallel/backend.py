"""The protocol that every parallel backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import jax

from fluidshard.parallel.layout import Layout

BlockFunction = Callable[[Any, Any], tuple[Any, Any]]


class Backend(ABC):
    """Holds blocks, runs a function on each, and lets that function talk to its neighbours.

    A *distributed array* holds one equally shaped piece for each block, joined along the first
    axis. Backends must be hashable, and equal when they behave alike: they are keys of the cache
    of compiled steps.
    """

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
        """Inside `map`: the largest value on any block."""

    @abstractmethod
    def share(self, value: Any) -> list[Any]:
        """Outside `jit`: every process's `value`, which may be anything that pickles."""
