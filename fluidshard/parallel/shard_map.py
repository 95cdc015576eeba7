"""A block on each JAX device, with halos sent by `ppermute`."""

from collections.abc import Sequence

import jax
from jax import lax
from jax.sharding import PartitionSpec

from fluidshard.parallel.backend import BlockFunction
from fluidshard.parallel.layout import Layout
from fluidshard.parallel.mesh import MESH_AXES, STACKED, MeshBackend


class ShardMap(MeshBackend):
    """A block on each JAX device, stepped by the fused kernel, with halos sent by `ppermute`."""

    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        return Layout.balanced(cells, periodic, self.choose_split(cells, periodic))

    def map(self, layout: Layout, function: BlockFunction) -> BlockFunction:
        if layout.count == 1:
            return function
        specs = (PartitionSpec(), STACKED)
        return jax.shard_map(
            function, mesh=self.mesh(layout), in_specs=specs, out_specs=specs, check_vma=False
        )

    def exchange(
        self, layout: Layout, axis: int, down: jax.Array, up: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        n = layout.split[axis]
        pairs = [(i, (i + 1) % n) for i in range(n if layout.periodic[axis] else n - 1)]
        return (
            lax.ppermute(down, MESH_AXES[axis], [pair[::-1] for pair in pairs]),
            lax.ppermute(up, MESH_AXES[axis], pairs),
        )

    def maximum(self, layout: Layout, value: jax.Array) -> jax.Array:
        return value if layout.count == 1 else lax.pmax(value, MESH_AXES)

    def total(self, layout: Layout, value: jax.Array) -> jax.Array:
        return value if layout.count == 1 else lax.psum(value, MESH_AXES)
