"""One global array, whose rolls XLA's partitioner turns into messages."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from fluidshard.parallel.backend import BlockFunction
from fluidshard.parallel.layout import Layout
from fluidshard.parallel.mesh import MESH_AXES, STACKED, MeshBackend
from fluidshard.parallel.shard_map import ShardMap

_HALO_ROOM = 8  # cells at the end of a sharded axis, for the halos of both its sides
_GLOBAL = PartitionSpec(*MESH_AXES)


class AutoShard(MeshBackend):
    """One global array under `jit`. It never fuses, so it is the slow backend and the plain one."""

    fusable = False

    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        """Shards that lie end to end in the global array, so that only the last ones are short."""
        split, capacity = self.choose_split(cells, periodic), []
        for n, parts, wraps in zip(cells, split, periodic, strict=True):
            size = n // parts
            if parts > 1 and (n % parts or not wraps):
                size = math.ceil((n + _HALO_ROOM) / parts)
                while n % size == 0:  # the last face must be in the shard of the last cell
                    size += 1
            capacity.append(size)
        cuts = tuple(
            tuple(min(i * size, n) for i in range(parts + 1))
            for n, parts, size in zip(cells, split, capacity, strict=True)
        )
        return Layout(cuts, tuple(periodic), tuple(capacity))

    def stepping(self, layout: Layout) -> Layout:
        capacity = tuple(n * parts for n, parts in zip(layout.capacity, layout.split, strict=True))
        full = tuple(parts > 1 for parts in layout.split)
        return Layout(tuple((0, n) for n in layout.cells), layout.periodic, capacity, full)

    def to_stepping(self, layout: Layout, array: jax.Array) -> jax.Array:
        index = tuple(
            slice(n if parts > 1 else None)
            for n, parts in zip(layout.capacity, layout.split, strict=True)
        )
        return self._by_shard(layout, lambda piece: piece[index], STACKED, _GLOBAL, array)

    def from_stepping(self, layout: Layout, array: jax.Array, extra: Sequence[int]) -> jax.Array:
        def with_last_face(piece: jax.Array) -> jax.Array:
            for axis, n in enumerate(layout.split):
                if extra[axis] and n > 1:
                    pairs = [((i + 1) % n, i) for i in range(n)]
                    face = lax.ppermute(
                        lax.slice_in_dim(piece, 0, 1, axis=axis), MESH_AXES[axis], pairs
                    )
                    piece = jnp.concatenate([piece, face], axis)
            return piece

        return self._by_shard(layout, with_last_face, _GLOBAL, STACKED, array)

    def map(self, layout: Layout, function: BlockFunction) -> BlockFunction:
        if layout.count == 1:
            return function

        def constrain(array: jax.Array) -> jax.Array:
            spec = PartitionSpec(*[None] * (array.ndim - 3), *MESH_AXES)
            sharding = NamedSharding(
                self.mesh(layout), spec if array.ndim >= 3 else PartitionSpec()
            )
            return lax.with_sharding_constraint(array, sharding)

        def sharded(common: Any, own: Any) -> Any:
            common, own = function(common, jax.tree.map(constrain, own))
            whole = NamedSharding(self.mesh(layout), PartitionSpec())
            return lax.with_sharding_constraint(common, whole), jax.tree.map(constrain, own)

        return sharded

    def exchange(
        self, layout: Layout, axis: int, down: jax.Array, up: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return down, up  # the one block is its own neighbour

    def maximum(self, layout: Layout, value: jax.Array) -> jax.Array:
        return value

    def total(self, layout: Layout, value: jax.Array) -> jax.Array:
        return value

    def by_block(
        self, layout: Layout, function: Callable[..., jax.Array], *arrays: Any
    ) -> jax.Array:
        if layout.count == 1:
            return function(*arrays)
        mesh = self.mesh(layout)
        result: jax.Array = jax.shard_map(
            function, mesh=mesh, in_specs=_GLOBAL, out_specs=_GLOBAL, check_vma=False
        )(*arrays)
        return result

    def blockwise(self) -> ShardMap:
        return ShardMap(self.all)

    def _by_shard(self, layout: Layout, function: Any, given: Any, made: Any, array: Any) -> Any:
        if layout.count == 1:
            return array
        return jax.shard_map(function, mesh=self.mesh(layout), in_specs=given, out_specs=made)(
            array
        )
