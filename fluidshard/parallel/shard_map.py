"""A block on each JAX device, with halos sent by `ppermute`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fluidshard.parallel.backend import Backend, BlockFunction
from fluidshard.parallel.layout import COMFORTABLE, Layout, choose_split, thinnest

MESH_AXES = ("x", "y", "z")


@dataclass(frozen=True)
class ShardMap(Backend):
    """A block on each device."""

    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        splits = (choose_split(cells, periodic, n) for n in range(jax.device_count(), 0, -1))
        split = next(split for split in splits if thinnest(cells, split) >= COMFORTABLE)
        return Layout.balanced(cells, periodic, split)

    def mesh(self, layout: Layout) -> Mesh:
        return Mesh(np.reshape(jax.devices()[: layout.count], layout.split), MESH_AXES)

    def devices(self, layout: Layout) -> dict[int, Any]:
        return dict(enumerate(self.mesh(layout).devices.flat))

    def assemble(self, layout: Layout, pieces: Sequence[Any]) -> jax.Array:
        placed = jax.device_put(list(pieces), list(self.devices(layout).values()))
        if any(isinstance(piece, jax.core.Tracer) for piece in placed):
            return jnp.concatenate(pieces)
        if layout.count == 1:
            return placed[0]
        shape = (layout.count * len(pieces[0]), *pieces[0].shape[1:])
        sharding = NamedSharding(self.mesh(layout), PartitionSpec(MESH_AXES))
        return jax.make_array_from_single_device_arrays(shape, sharding, placed)

    def pieces(self, layout: Layout, array: jax.Array) -> list[jax.Array]:
        return [array] if layout.count == 1 else jnp.split(array, layout.count)

    def map(self, layout: Layout, function: BlockFunction) -> BlockFunction:
        if layout.count == 1:
            return function
        specs = (PartitionSpec(), PartitionSpec(MESH_AXES))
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

    def share(self, value: Any) -> list[Any]:
        return [value]
