"""One block on this process, whatever other processes there are."""

from collections.abc import Sequence
from typing import Any

import jax

from fluidshard.parallel.backend import Backend, BlockFunction
from fluidshard.parallel.layout import Layout


class Single(Backend):
    """For work on files, which a process may do without the others."""

    def identity(self) -> tuple[Any, ...]:
        return ()

    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        return Layout.balanced(cells, periodic, (1, 1, 1))

    def devices(self, layout: Layout) -> dict[int, Any]:
        return {0: jax.local_devices()[0]}

    def assemble(self, layout: Layout, pieces: Sequence[Any]) -> jax.Array:
        array: jax.Array = jax.device_put(pieces[0])
        return array

    def pieces(self, layout: Layout, array: jax.Array) -> list[jax.Array]:
        return [array]

    def map(self, layout: Layout, function: BlockFunction) -> BlockFunction:
        return function

    def exchange(
        self, layout: Layout, axis: int, down: jax.Array, up: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return down, up

    def maximum(self, layout: Layout, value: jax.Array) -> jax.Array:
        return value

    def total(self, layout: Layout, value: jax.Array) -> jax.Array:
        return value

    def share(self, value: Any) -> list[Any]:
        return [value]
